"""Notices about bundles and imports."""

from pipeline.notices import NoticeTemplate

_UNCHANGED, _UNCHANGED_ZH = " Nothing was imported.", "未导入任何内容。"

NO_SOURCE = NoticeTemplate("import-no-source", "{path} does not exist.", "{path} 不存在。")
NOT_A_SOURCE = NoticeTemplate(
    "import-not-a-source",
    "{path} is neither a bundle, nor an export of DSH's, nor a cold root with a manifest, nor a home with sessions.",
    "{path} 既不是会话包，也不是 DSH 的导出文件、带清单的冷存储目录或含有会话的主目录。",
)
DAMAGED = NoticeTemplate(
    "bundle-damaged",
    "{path} is truncated, damaged or not a bundle: {cause}." + _UNCHANGED,
    "{path} 不完整、已损坏或不是会话包：{cause}。" + _UNCHANGED_ZH,
)
LEADS_OUTSIDE = NoticeTemplate(
    "bundle-leads-outside",
    '{path} names "{name}", which would lead outside the cold root.' + _UNCHANGED,
    "{path} 中的路径“{name}”指向冷存储目录之外。" + _UNCHANGED_ZH,
)
HOLDS_A_LINK = NoticeTemplate(
    "bundle-holds-a-link",
    '{path} holds a link or a special file, "{name}".' + _UNCHANGED,
    "{path} 中含有链接或特殊文件“{name}”。" + _UNCHANGED_ZH,
)
TOO_MANY_FILES = NoticeTemplate(
    "bundle-too-many-files",
    "{path} holds more than the limit of {limit:,} files." + _UNCHANGED,
    "{path} 中的文件数超过了 {limit:,} 个的上限。" + _UNCHANGED_ZH,
)
TOO_LARGE = NoticeTemplate(
    "bundle-too-large",
    "{path} would unpack to {size:size}, past the limit of {limit:size}." + _UNCHANGED,
    "{path} 解包后有 {size:size}，超过了 {limit:size} 的上限。" + _UNCHANGED_ZH,
)
LOGS_TOO_LARGE = NoticeTemplate(
    "bundle-logs-too-large",
    "The logs in {path} decompress to more than the limit of {limit:size}." + _UNCHANGED,
    "{path} 中的日志解压后超过了 {limit:size} 的上限。" + _UNCHANGED_ZH,
    next_step="If you trust the bundle, unzip it and import that directory.",
)
PATH_TOO_DEEP = NoticeTemplate(
    "bundle-path-too-deep",
    '{path} names "{name}", which is deeper than the limit of {limit:,} directories.' + _UNCHANGED,
    "{path} 中的路径“{name}”超过了 {limit:,} 层目录的上限。" + _UNCHANGED_ZH,
)
FILE_UNLISTED = NoticeTemplate(
    "bundle-file-unlisted",
    '{path} holds "{name}", which its manifest does not list.' + _UNCHANGED,
    "{path} 中的“{name}”不在它的清单里。" + _UNCHANGED_ZH,
)
BAD_MAP = NoticeTemplate(
    "import-bad-map",
    '"{text}" is not two directories as OLD=NEW, like /home/old/code=/home/new/code.',
    "“{text}”不是 OLD=NEW 形式的两个文件夹，例如 /home/old/code=/home/new/code。",
)
MAP_UNUSED = NoticeTemplate(
    "import-map-unused", "No session was in or below {old}.", "没有会话位于 {old} 或其子目录中。"
)
NO_SUCH_CWD = NoticeTemplate(
    "import-no-such-cwd",
    "{cwd}, the directory of {number:count:session}, does not exist here, so DSH would fail every turn.",
    "{number:,} 个会话的工作目录 {cwd} 在本机不存在，DSH 将无法继续这些会话。",
    next_step="Create it, or repeat the command with --map OLD=NEW.",
)
MORE_CWDS = NoticeTemplate(
    "import-more-cwds", "Nor do {number:,} more directories.", "另有 {number:,} 个目录也不存在。"
)
SOURCE_UNLISTED = NoticeTemplate(
    "import-source-unlisted",
    "{path} holds sessions that its manifest lacks, and those were not imported.",
    "{path} 中有些会话不在它的清单里，这些会话未被导入。",
    next_step="Run `coldstore verify --repair` in its own home, and import again.",
)
NOT_IMPORTED = NoticeTemplate("not-imported", "Not imported: {id:session}. {cause}.", "未导入 {id:session}：{cause}。")
DIVERGED = NoticeTemplate(
    "import-diverged",
    "Not imported: {id:session} has diverged from the copy that is here, which is left as it is.",
    "未导入 {id:session}：它与本机已有的副本已经分叉，本机的副本保持不变。",
    next_step="To take it anyway, `coldstore delete {id}` and import again.",
)
EXISTING_DAMAGED = NoticeTemplate(
    "import-existing-damaged",
    "Not imported: the cold copy of {id:session} is damaged, and is another version than the incoming one.",
    "未导入 {id:session}：本机的冷存储副本已损坏，且与要导入的不是同一个版本。",
    next_step="Run `coldstore verify --repair`. To take the incoming copy, `coldstore delete {id}` and import again.",
)
LIVE_AND_SHORTER = NoticeTemplate(
    "import-live",
    "Not imported: {id:session} is live here, in a shorter copy.",
    "未导入 {id:session}：本机有一份较短的副本正处于活跃状态。",
    next_step="`coldstore freeze {id} --force --retain-days 0`, and import again.",
)
NOT_BUNDLED = NoticeTemplate(
    "not-bundled", "Not in the bundle: {id:session}. {cause}.", "{id:session} 未写入会话包：{cause}。"
)
BUNDLE_NOT_REPLACED = NoticeTemplate(
    "bundle-not-replaced",
    "The new bundle is incomplete, so it was written to {incomplete_path}. {path} is unchanged.",
    "新的会话包不完整，因此写入了 {incomplete_path}。{path} 保持不变。",
)
NOTHING_TO_BUNDLE = NoticeTemplate(
    "nothing-to-bundle", "There is no session to put in a bundle.", "没有可写入会话包的会话。"
)
