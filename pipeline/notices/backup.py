"""Notices about the backup."""

from pipeline.notices import NoticeTemplate

NOT_SET_UP = NoticeTemplate(
    "backup-not-set-up",
    "No backup repository is named.",
    "尚未指定备份仓库。",
    next_step="`coldstore backup init REPOSITORY` sets one up, and `coldstore backup recover REPOSITORY` reads one.",
)
NAME_A_REPOSITORY = NoticeTemplate(
    "backup-needs-repository",
    "Say where the backup should go: a directory on another disk, or an address like s3:https://host/bucket.",
    "请指定备份位置：另一块磁盘上的文件夹，或形如 s3:https://host/bucket 的地址。",
)
REPOSITORY_INSIDE = NoticeTemplate(
    "backup-inside-root",
    "The repository would lie inside {root}, and be lost with it. Choose another place, best on another disk.",
    "备份仓库位于 {root} 之内，会随它一起丢失。请另选位置，最好在另一块磁盘上。",
)
NO_RESTIC = NoticeTemplate(
    "no-restic",
    "The backup needs the program restic, which is not installed. Get it from https://restic.net, or install it with "
    "winget (restic.restic), Homebrew or apt.",
    "备份需要 restic 程序，但它尚未安装。"
    "请从 https://restic.net 下载，或用 winget（restic.restic）、Homebrew、apt 安装。",
)
NO_PASSWORD = NoticeTemplate(
    "backup-no-password",
    "No password is given for the backup.",
    "没有提供备份的密码。",
    next_step="Name its file with --password-file, or as backupPasswordFile in the policy.",
)
PASSWORD_FILE_GONE = NoticeTemplate(
    "backup-password-file-gone",
    "The backup's password file, {path}, does not exist. Write the password into it again.",
    "备份的密码文件 {path} 不存在。请重新把密码写入该文件。",
)
ENV_FILE_UNREADABLE = NoticeTemplate(
    "backup-env-file",
    "Cannot read the backup's credentials in {path}: {cause}.",
    "无法读取 {path} 中的备份凭据：{cause}。",
)
NEEDS_ITS_PASSWORD = NoticeTemplate(
    "backup-exists",
    "There is a repository at {repository} already, and it needs its own password.",
    "{repository} 已有一个仓库，需要提供它原来的密码。",
    next_step="Give that with --password-file.",
)
ONLY_IN_THIS_SHELL = NoticeTemplate(
    "backup-password-in-shell",
    "The password comes from this shell's environment, which a scheduled sweep does not have.",
    "密码来自当前终端的环境变量，而定时清理读不到它。",
    next_step="Put it in a file, and run this again with --password-file.",
)
WRONG_PASSWORD = NoticeTemplate(
    "backup-wrong-password",
    "The password is wrong for the repository {repository}.",
    "仓库 {repository} 的密码不正确。",
)
LOCKED = NoticeTemplate(
    "backup-locked",
    "The repository {repository} is locked by another program ({cause}).",
    "仓库 {repository} 已被另一个程序锁定（{cause}）。",
    next_step="If none is at work there, run `restic unlock --remove-all`.",
)
UNREACHABLE = NoticeTemplate(
    "backup-unreachable",
    "The repository {repository} cannot be reached ({cause}).",
    "无法连接仓库 {repository}（{cause}）。",
)
TOO_SLOW = NoticeTemplate(
    "backup-too-slow",
    "The repository {repository} cannot be reached, or is very slow: restic was stopped after {minutes:count:minute}.",
    "无法连接仓库 {repository}，或速度过慢：restic 已在 {minutes} 分钟后被终止。",
)
ACCESS_REFUSED = NoticeTemplate(
    "backup-access-refused",
    "The server of the repository {repository} refuses the credentials ({cause}).",
    "仓库 {repository} 所在的服务器拒绝了凭据（{cause}）。",
)
NO_REPOSITORY = NoticeTemplate(
    "backup-no-repository",
    "The repository {repository} cannot be reached: nothing is there, so its disk may not be mounted ({cause}).",
    "找不到仓库 {repository}，它所在的磁盘可能没有挂载（{cause}）。",
)
RESTIC_FAILED = NoticeTemplate(
    "restic-failed", "restic failed on {repository}: {cause}.", "restic 处理 {repository} 时出错：{cause}。"
)
NOT_READ = NoticeTemplate(
    "backup-not-read", "The cold root could not be prepared: {cause}.", "无法准备冷存储目录：{cause}。"
)
KEPT_CHANGING = NoticeTemplate(
    "backup-kept-changing", "Sessions kept moving while it was being made.", "备份过程中不断有会话被移动。"
)
UPLOADING = NoticeTemplate(
    "backup-uploading",
    "Another coldstore run is uploading the backup. Try again when it has finished.",
    "另一个 coldstore 任务正在上传备份。请等它结束后再试。",
    "retry",
)
FAILED = NoticeTemplate(
    "backup-failed",
    "The backup failed, and the next sweep tries again. {cause}",
    "备份失败，下次清理时会重试。{cause}",
    next_step="`coldstore backup run` tries now.",
)
NOTHING_TO_BACK_UP = NoticeTemplate("backup-nothing", "There is no session to back up yet.", "还没有需要备份的会话。")
SNAPSHOTS_HOLD_TEXT = NoticeTemplate(
    "snapshots-hold-text",
    "The backup's earlier snapshots still hold the text of these sessions, until they are forgotten and pruned.",
    "备份中较早的快照仍保存着这些会话的内容，直到这些快照被移除并清理为止。",
    next_step="`coldstore backup forget` removes them.",
)
NO_SNAPSHOT = NoticeTemplate(
    "no-snapshot", "The repository holds no backup of a cold tier.", "仓库中没有冷存储的备份。"
)
NO_SUCH_SNAPSHOT = NoticeTemplate(
    "no-such-snapshot",
    '"{name}" does not name one snapshot. The newest of each home:{choices}',
    "“{name}”无法确定一个快照。各主目录最新的快照：{choices}",
)
WHICH_SNAPSHOT = NoticeTemplate(
    "which-snapshot",
    "The repository holds the backups of several homes. The newest of each:{choices}\n",
    "仓库中有多个主目录的备份。各自最新的快照：{choices}\n",
    next_step="Choose one with --snapshot ID. `coldstore backup list` says more about each.",
)
NO_INTACT_COPY = NoticeTemplate(
    "snapshot-lacks",
    "No snapshot has an intact copy of the latest version of {number:count:session}: {ids}. "
    "An earlier or damaged version was recovered where there is one.",
    "有 {number:,} 个会话的最新版本在所有快照中都没有完好的副本：{ids}。如有较早或受损的版本，已将其恢复。",
)
RECOVERED_DAMAGED = NoticeTemplate(
    "recovered-damaged",
    "The cold tier has {number:count:problem}.",
    "冷存储中有 {number:,} 个问题。",
    "repair",
    "`coldstore verify --repair` repairs what it can, also from earlier snapshots.",
)
POLICY_RECOVERED = NoticeTemplate(
    "policy-recovered",
    "Your policy is back in {path}, in dry run, and without its addresses for notifications.",
    "策略已恢复到 {path}，处于试运行状态，且不含通知地址。",
    next_step="Look it over, then set `dryRun: false`.",
)
POLICY_BESIDE = NoticeTemplate(
    "policy-recovered-beside",
    "This home has a policy, which stays. The backup's is in {path}.",
    "此主目录已有策略，保持不变。备份中的策略已写入 {path}。",
)
REPAIRED = NoticeTemplate(
    "repair-from-backup",
    "Took {sessions:count:session} and {attachments:count:attachment} from the backup.",
    "已从备份中取回 {sessions:,} 个会话和 {attachments:,} 个附件。",
)
NOT_REPAIRED = NoticeTemplate(
    "repair-no-backup", "Nothing could be taken from the backup. {cause}", "无法从备份中取回任何内容。{cause}"
)
NO_LOCAL_SNAPSHOT = NoticeTemplate(
    "backup-no-local-snapshot",
    "The repository holds no snapshot of this home. `coldstore backup list` shows whose it holds.",
    "仓库中没有此主目录的快照。`coldstore backup list` 可列出其中各主目录的备份。",
)
REPOSITORY_NOT_IN_POLICY = NoticeTemplate(
    "backup-not-in-policy",
    "This home's policy does not name the repository that it was recovered from. `coldstore backup init` adds it.",
    "此主目录的策略没有指定恢复时所用的仓库。可用 `coldstore backup init` 添加。",
)
REPOSITORY_DAMAGED = NoticeTemplate(
    "backup-damaged",
    "The repository {repository} is damaged ({cause}).",
    "仓库 {repository} 已损坏（{cause}）。",
    next_step="Run `coldstore backup check --repair`.",
)
REPOSITORY_UNUSABLE = NoticeTemplate(
    "backup-unusable",
    "The repository {repository} cannot be decrypted, because its config or key file is damaged ({cause}).",
    "仓库 {repository} 的配置文件或密钥文件已损坏，无法解密（{cause}）。",
    next_step="Put that file back from another copy, or start a new repository with `coldstore backup init`.",
)
SNAPSHOTS_UNREADABLE = NoticeTemplate(
    "snapshots-unreadable",
    "Damage in the repository may hide sessions in {number:count:snapshot}: {ids}.",
    "仓库损坏，{number:,} 个快照中可能有会话无法列出：{ids}。",
    next_step="`coldstore backup check` names the damage.",
)
LINKED_FILE = NoticeTemplate(
    "backup-linked-file",
    "{path} is a symbolic link, and a snapshot holds only the link. Replace it with the file that it points to.",
    "{path} 是符号链接，快照只会保存链接本身。请将其替换为所指向的文件。",
)
LIVE_SKIPPED = NoticeTemplate(
    "backup-live-skipped", "Live sessions are not backed up. {cause}", "活跃会话未备份。{cause}"
)
STALE_LOGS = NoticeTemplate(
    "recovered-stale-logs",
    "The logs of {number:count:session} were quarantined in the trash: {ids}. "
    "They date from before DSH moved to its SQLite back end, whose database is not in the backup.",
    "有 {number:,} 个会话的日志已另存到回收站：{ids}。它们早于 DSH 改用 SQLite 后端的时间，而该数据库不在备份中。",
)
RESTORE_FIRST = NoticeTemplate(
    "recovered-restore-first",
    "{number:count:session} had a pin or a reminder, which works only while the session is live.",
    "有 {number:,} 个会话曾被置顶或设有提醒，这些只在会话处于活跃状态时生效。",
    next_step="Before you start DSH, run: coldstore restore {ids}",
)
FROM_EARLIER_BACKUPS = NoticeTemplate(
    "recovered-from-earlier-backups",
    "{number:count:session} came from earlier backups, and had left the home without a record of deletion: {ids}.",
    "有 {number:,} 个会话来自较早的备份，它们此前已不在主目录中，且没有删除记录：{ids}。",
    next_step="If that was on purpose, `coldstore delete` them.",
)
STORAGE_FILE_RECOVERED = NoticeTemplate("storage-file-recovered", "DSH's {path} is back.", "已恢复 DSH 的 {path}。")
STORAGE_FILE_NOT_REPLACED = NoticeTemplate(
    "storage-file-not-replaced",
    "{path} was left alone, because it exists or DSH is running. The backup's version is in {copy}.",
    "{path} 已存在或 DSH 正在运行，因此未作改动。备份中的版本已写入 {copy}。",
)
RECOVER_BEFORE_REPAIR = NoticeTemplate(
    "backup-recover-before-repair",
    "The repository was not changed, because it holds {number:count:session} that this home lacks: {ids}.",
    "仓库中有 {number:,} 个此主目录缺少的会话，因此未作改动：{ids}。",
    next_step="Run `coldstore backup recover` first.",
)
COLD_TIER_DAMAGED = NoticeTemplate(
    "backup-cold-tier-damaged",
    "The repository was not changed, because the cold tier has {number:count:problem} that it may be needed for.",
    "冷存储中有 {number:,} 个问题，修复时可能需要仓库中的数据，因此未改动仓库。",
    "repair",
    "Run `coldstore verify --repair` first.",
)
REMOVE_FILES_MANUALLY = NoticeTemplate(
    "backup-remove-files",
    "This restic cannot remove these damaged files from a server: {names}.",
    "当前的 restic 无法从服务器上移除这些受损文件：{names}。",
    next_step="Move them out of the repository's `data` and `snapshots` directories, and run this again.",
)
DAMAGED_FILES_KEPT = NoticeTemplate(
    "backup-damaged-files-kept",
    "The repository's damaged files were moved to {directory}.",
    "仓库中受损的文件已移至 {directory}。",
    next_step="Remove that directory once every home that uses the repository has been checked.",
)
EARLIER_SNAPSHOTS_DAMAGED = NoticeTemplate(
    "backup-earlier-snapshots-damaged",
    "A new backup was made, but earlier snapshots refer to data that this home no longer has.",
    "已创建新的备份，但较早的快照引用了此主目录中已不存在的数据。",
    next_step="`coldstore backup forget --keep-last 1` removes this home's.",
)
SNAPSHOTS_PROTECTED = NoticeTemplate(
    "snapshots-protected",
    "Kept {number:count:snapshot} that may hold the last copy of a session that this home lacks: {ids}.",
    "已保留 {number:,} 个快照，其中可能有此主目录所缺会话的最后一份副本：{ids}。",
    next_step="`coldstore backup recover` brings those back, and `backup forget --force` gives them up.",
)
INTACT_COPY_KEPT = NoticeTemplate(
    "snapshot-keeps-intact-copy",
    "Kept the backup {snapshot}, which has the last intact copy of a damaged live session: {ids}.",
    "已保留备份 {snapshot}，其中有已损坏的活跃会话的最后一份完好副本：{ids}。",
    next_step="`coldstore backup recover --snapshot {snapshot}` quarantines that copy in the trash.",
)
DESTROYED_TEXT_KEPT = NoticeTemplate(
    "snapshots-keep-destroyed-text",
    "Those snapshots still hold the text of a destroyed session.",
    "这些快照中仍保存着已销毁会话的内容。",
)
