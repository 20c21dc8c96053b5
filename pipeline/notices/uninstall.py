"""Notices about `uninstall`."""

from pipeline.notices import NoticeTemplate

STOPPED = NoticeTemplate(
    "uninstall-stopped",
    "Some sessions are still cold, so the schedule and the plugin stay. Do not delete any cold root.",
    "仍有会话留在冷存储中，因此保留了定时任务和插件。请勿删除任何冷存储目录。",
    next_step="Resolve the errors above, and run `coldstore uninstall` again.",
)
TRASH_REMAINS = NoticeTemplate(
    "uninstall-trash-remains",
    "The trash in {root} still holds {number:count:session}.",
    "{root} 的回收站中还有 {number:,} 个会话。",
    next_step="`coldstore trash restore ID` keeps one, and `coldstore trash empty` destroys them.",
)
ATTACHMENTS_REMAIN = NoticeTemplate(
    "uninstall-attachments-remain",
    "{path} holds {number:count:attachment} that DSH's home lacks.",
    "{path} 中有 {number:,} 个附件是 DSH 主目录里没有的。",
    next_step="Move that directory elsewhere to keep them.",
)
WORKSPACES_PENDING = NoticeTemplate(
    "uninstall-workspaces-pending",
    "The workspaces of {number:count:restored session} are not updated yet.",
    "还有 {number:,} 个已恢复的会话尚未放回各自的工作区。",
    next_step="Stop DSH first if it is running.",
)
ROOT_UNREACHABLE = NoticeTemplate(
    "uninstall-root-unreachable",
    "The earlier cold root {root} cannot be reached, so any sessions in it were not restored.",
    "无法访问以前的冷存储目录 {root}，其中若有会话，则未被恢复。",
    next_step="If it still exists, mount it and add --cold with its path.",
)
BACKUP_REMAINS = NoticeTemplate(
    "uninstall-backup-remains",
    "The backup repository is untouched. Keep its password for as long as you keep the backup.",
    "备份仓库保持不变。只要还保留备份，就请保管好它的密码。",
)
