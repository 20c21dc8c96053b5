"""Notices about the cold root as a whole."""

from pipeline.notices import NoticeTemplate

_REPAIR_STEP = "Run `coldstore verify --repair`, which rebuilds it from the cold sessions."

BUSY = NoticeTemplate(
    "busy",
    "Another coldstore run is working on {root}. Try again when it has finished.",
    "另一个 coldstore 任务正在处理 {root}。请等它结束后再试。",
    "retry",
)
ANOTHER_USERS = NoticeTemplate(
    "another-users-home",
    "{path} belongs to the user {user}, who would be locked out by files that we write. Run coldstore as {user}.",
    "{path} 属于用户 {user}，以当前身份写入的文件会让该用户无法使用。请以 {user} 的身份运行 coldstore。",
)
INSIDE_LIVE_ROOT = NoticeTemplate(
    "inside-live-root",
    "{key} {path} is inside the live root, where it would break DSH's session list.",
    "{key} {path} 位于活跃会话目录之内，会破坏 DSH 的会话列表。",
)
OVERLAP = NoticeTemplate(
    "roots-overlap",
    "{key} {path} would overlap {other}. Give it a directory of its own.",
    "{key} {path} 与 {other} 重叠。请为它单独指定一个文件夹。",
)
NOT_MOUNTED = NoticeTemplate(
    "cold-root-not-mounted",
    "{path} is gone, so the cold root's disk may not be mounted. Mount it.",
    "找不到 {path}，冷存储所在的磁盘可能没有挂载。请先挂载。",
    "retry",
    "Or start afresh there with `coldstore init --adopt`.",
)
NO_ROOT = NoticeTemplate(
    "cold-root-absent",
    "The cold root {root} does not exist. Mount its disk.",
    "冷存储目录 {root} 不存在。请挂载它所在的磁盘。",
    "retry",
    "Or create it with `coldstore init`.",
)
ANOTHER_HOMES = NoticeTemplate(
    "another-homes-cold-root",
    "The cold root {root} belongs to {theirs}, not to {ours}.",
    "冷存储目录 {root} 属于 {theirs}，而不是 {ours}。",
    next_step="list, search, show and export can read it, and `coldstore import {root}` copies its sessions here. "
    "Only if that home is gone for good, take it over with `coldstore init --adopt`.",
)
FOREIGN_FILES = NoticeTemplate(
    "cold-root-not-empty",
    "{root} already holds {names}, and coldstore uses the same names. "
    "Give it a directory of its own, like {suggested}.",
    "{root} 中已有 {names}，与 coldstore 使用的名称相同。请为它单独指定一个文件夹，例如 {suggested}。",
)
NEWER_FORMAT = NoticeTemplate(
    "newer-archive-format",
    "{path} is in format {version}, which is newer than this coldstore. Upgrade it.",
    "{path} 的格式版本是 {version}，比当前的 coldstore 更新。请升级 coldstore。",
)
DAMAGED_RECORD = NoticeTemplate(
    "damaged-record", "Cannot read {path}: {cause}.", "无法读取 {path}：{cause}。", "repair", _REPAIR_STEP
)
MANIFEST_LOST = NoticeTemplate(
    "manifest-lost",
    "{path} is missing, but there are cold sessions.",
    "{path} 丢失了，但冷存储中还有会话。",
    "repair",
    _REPAIR_STEP,
)
MANIFEST_STALE = NoticeTemplate(
    "manifest-stale",
    "{path} is older than the cold root's other records, or disagrees with them.",
    "{path} 比冷存储的其他记录更旧，或与它们不一致。",
    "repair",
    _REPAIR_STEP,
)
MANIFEST_NOT_WRITTEN = NoticeTemplate(
    "manifest-not-written", "Cannot write the manifest: {cause}.", "无法写入清单：{cause}。"
)
UNLISTED = NoticeTemplate(
    "cold-sessions-unlisted",
    "The cold root's records are out of date for {number:count:session} on its disk.",
    "冷存储的记录已过时，与磁盘上的 {number:,} 个会话不符。",
    "repair",
    _REPAIR_STEP,
)
LEFT_BEHIND = NoticeTemplate(
    "cold-root-left-behind",
    "{root} also has {number:count:cold session} of this home.",
    "{root} 中还有 {number:,} 个属于此主目录的冷会话。",
    next_step="--cold reaches them.",
)
ROOT_OUT_OF_REACH = NoticeTemplate(
    "former-root-out-of-reach",
    "The earlier cold root {root} cannot be reached. Whatever text it has of these sessions stays there.",
    "无法访问以前的冷存储目录 {root}。其中若有这些会话的内容，仍会留在那里。",
)
COPY_IN_FORMER_ROOT = NoticeTemplate(
    "copy-in-former-root",
    "The earlier cold root {root} has its own copy of {id:session}, which was not destroyed.",
    "以前的冷存储目录 {root} 中另有一份 {id:session} 的副本，它未被销毁。",
    next_step="`delete` and `trash empty` reach it with --cold.",
)
SET_ASIDE = NoticeTemplate(
    "set-aside",
    "Recovery found two different copies of {id:session}, and set one aside in the trash as {name}.",
    "故障恢复时发现 {id:session} 有两份不同的副本，其中一份已另存到回收站，名为 {name}。",
    "trash",
    "`coldstore trash restore {name}` keeps it, and `coldstore trash empty {name}` destroys it.",
)
NOT_CLEARED = NoticeTemplate(
    "staging-not-cleared",
    "{path} is no longer needed, but cannot be removed: {cause}. Remove it by hand.",
    "{path} 已不再需要，但无法删除：{cause}。请手动删除。",
)
KEPT_A_COPY = NoticeTemplate(
    "repair-kept-a-copy", "Kept the old {name} in {folder}.", "原来的 {name} 已保存在 {folder}。"
)
ADOPTED = NoticeTemplate(
    "repair-adopted",
    "Put {number:count:session} back in the manifest: {ids}.",
    "已将 {number:,} 个会话重新记入清单：{ids}。",
)
NOT_ADOPTED = NoticeTemplate("repair-not-adopted", "Could not adopt {name}: {cause}.", "无法收录 {name}：{cause}。")
STRUCK_OFF = NoticeTemplate(
    "repair-struck-off",
    "Took {number:count:session} out of the manifest, as restored or deleted since it was written.",
    "已从清单中移除 {number:,} 个会话：它们在清单写入之后已被恢复或删除。",
)
REINDEXED = NoticeTemplate("repair-reindexed", "Indexed {number:count:session} anew.", "已重新索引 {number:,} 个会话。")
NOT_REINDEXED = NoticeTemplate(
    "repair-not-reindexed",
    "The index was not built, so searches read the logs: {cause}",
    "未能建立索引，搜索将直接读取日志：{cause}",
)
ATTACHMENT_NOT_KEPT = NoticeTemplate(
    "attachment-not-kept",
    "An attachment could not be copied to the cold root: {cause}. DSH still has it, and the next sweep tries again.",
    "有附件未能复制到冷存储：{cause}。DSH 中的原件仍在，下次清理时会重试。",
)
ATTACHMENTS_LOST = NoticeTemplate(
    "attachments-lost",
    "Neither DSH nor the cold root has {number:count:attachment} that stored sessions use.",
    "已存会话用到的 {number:,} 个附件在 DSH 和冷存储中都找不到。",
    next_step="`coldstore verify` names the sessions.",
)
ATTACHMENTS_REPAIRED = NoticeTemplate(
    "repair-attachments", "Took {number:count:attachment} from DSH's own.", "已从 DSH 的原件补回 {number:,} 个附件。"
)
NOT_PUT_BACK = NoticeTemplate(
    "attachment-not-put-back",
    "{id:session} lacks {number:count:attachment}: {cause}. Without an image, DSH fails its every turn.",
    "{id:session} 缺少 {number:,} 个附件：{cause}。缺少图片时，DSH 无法继续该会话。",
)
NO_COPY = NoticeTemplate("attachment-no-copy", "the cold root has no copy", "冷存储中没有副本")
NO_VALID_COPY = NoticeTemplate("attachment-no-sound-copy", "no valid copy was available", "找不到完好的副本")
COPY_DAMAGED = NoticeTemplate("attachment-copy-damaged", "the cold root's copy is damaged", "冷存储中的副本已损坏")
REASON = NoticeTemplate("attachment-not-written", "it could not be written ({cause})", "无法写入（{cause}）")
ONLY_TO_READ = NoticeTemplate(
    "cold-root-only-to-read",
    "The cold root {root} belongs to another home, so nothing is written there.",
    "冷存储目录 {root} 属于另一个主目录，因此不会向其中写入任何内容。",
)
