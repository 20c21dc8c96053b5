"""Notices about finding, restoring, deleting and destroying sessions."""

from pipeline.notices import NoticeTemplate

NO_SUCH_SESSION = NoticeTemplate(
    "no-such-session",
    'No {where} goes by "{name}".',
    "找不到名为“{name}”的{where}。",
    next_step="See `coldstore list` or `trash list`.",
)
WHERE = {
    "session": NoticeTemplate("where-any", "session", "会话"),
    "live session": NoticeTemplate("where-live", "live session", "活跃会话"),
    "cold session": NoticeTemplate("where-cold", "cold session", "冷会话"),
    "item in the trash": NoticeTemplate("where-trash", "item in the trash", "回收站项目"),
}
AMBIGUOUS = NoticeTemplate(
    "ambiguous-name",
    '"{name}" could mean any of {number:,}, so nothing was done:{candidates}',
    "“{name}”可能指以下 {number:,} 个中的任何一个，因此未做任何操作：{candidates}",
)
IN_BOTH_TIERS = NoticeTemplate(
    "name-in-both-tiers",
    '"{name}" is both live and cold.',
    "“{name}”同时存在于活跃会话和冷存储中。",
    next_step="Choose one with --tier live or --tier cold.",
)
NONE_IN_PROJECT = NoticeTemplate(
    "none-in-project", 'No session has its directory in or below "{project}".', "没有会话位于“{project}”或其子目录中。"
)

NOT_COLD = NoticeTemplate("not-cold", "It is not in the cold tier.", "它不在冷存储中。")
LIVE_ALREADY = NoticeTemplate("live-already", "{id:session} is live already.", "{id:session} 已经是活跃会话。")
IN_THE_TRASH = NoticeTemplate(
    "in-the-trash",
    "{id:session} is in the trash.",
    "{id:session} 在回收站中。",
    "trash",
    "`coldstore trash restore` brings it back.",
)
NOT_IN_MANIFEST = NoticeTemplate(
    "not-in-manifest",
    "It is in the cold root, but the manifest lacks it, or has an older copy.",
    "它在冷存储目录中，但清单里没有它，或者记的是较旧的副本。",
    "repair",
    "Run `coldstore verify --repair` first.",
)
NOT_MOVED = NoticeTemplate(
    "not-moved", "{cause}. The stored copy is untouched.", "未能移动：{cause}。已存的副本未被改动。"
)
CHANGED = NoticeTemplate(
    "changed-since-stored",
    "{cause}.",
    "文件与存入时不一致（{cause}）。",
    "force",
    "Use --force to restore it as it is.",
)
DAMAGED = NoticeTemplate("stored-copy-damaged", "{cause}.", "已存的副本无法使用（{cause}）。")
WAITS = NoticeTemplate(
    "waits-for-subagent",
    "It waits for {id:session}, which could not be restored.",
    "它要等 {id:session} 先恢复，而后者未能恢复。",
)
WAITS_FOR_DAMAGED = NoticeTemplate(
    "waits-for-damaged",
    "It waits for {id:session}, which is damaged.",
    "它要等 {id:session} 先恢复，而后者已损坏。",
    "force",
    "--force restores it regardless.",
)
VANISHED = NoticeTemplate("vanished", "It vanished while it was being restored.", "它在恢复过程中消失了。")
MISNAMED = NoticeTemplate(
    "misnamed",
    "Its log is that of {other}, and under this name it would break DSH's list.",
    "它的日志属于 {other}，以这个名字恢复会破坏 DSH 的会话列表。",
)
EXISTS = NoticeTemplate(
    "exists-in-live-root",
    "It already exists in {project}. This copy is untouched.",
    "{project} 中已有这个会话。这份副本未被改动。",
    next_step="See `coldstore doctor`.",
)
TWIN_RESTORED = NoticeTemplate(
    "twin-restored",
    "Another copy with the same id has just been restored. This one is untouched.",
    "刚刚恢复了 id 相同的另一份副本。这一份未被改动。",
)
PLAIN_AMONG_COMPRESSED = NoticeTemplate(
    "plain-among-compressed",
    "Its log is plain and the live root's are compressed; DSH cannot list a mix.",
    "它的日志未压缩，而活跃会话的日志都是压缩的；DSH 无法列出两者混合的目录。",
)
COMPRESSED_AMONG_PLAIN = NoticeTemplate(
    "compressed-among-plain",
    "Its log is compressed and the live root's are plain; DSH cannot list a mix.",
    "它的日志是压缩的，而活跃会话的日志都未压缩；DSH 无法列出两者混合的目录。",
)
BREAKS_THE_LIST = NoticeTemplate(
    "would-break-the-list",
    "It would break DSH's whole list: {cause}.",
    "恢复它会破坏 DSH 的整个会话列表（{cause}）。",
    "force",
    "--force restores it regardless.",
)
AWAITS_DSH = NoticeTemplate(
    "awaits-workspace",
    "DSH is running, so restored sessions may show under Ungrouped. "
    "The next run that finds DSH stopped puts them back in their workspaces.",
    "DSH 正在运行，恢复的会话可能显示在“未分组”下。DSH 停止后的下一次运行会把它们放回工作区。",
)
WORKSPACES_NOT_UPDATED = NoticeTemplate(
    "workspaces-not-updated",
    "{path} cannot be updated, so restored sessions may show under Ungrouped. The next run tries again.",
    "无法更新 {path}，恢复的会话可能显示在“未分组”下。下一次运行会再试。",
)

IS_OPEN = NoticeTemplate("is-open", "{id:session} is open in DSH.", "{id:session} 正在 DSH 中打开。")
IS_PINNED = NoticeTemplate(
    "is-pinned", "{id:session} is pinned. Unpin it in DSH first.", "{id:session} 已置顶。请先在 DSH 中取消置顶。"
)
IS_STARRED = NoticeTemplate(
    "is-starred", "{id:session} is starred.", "{id:session} 已加星标。", "unstar", "`coldstore unstar` frees it."
)
UNSAFE_TO_MOVE = NoticeTemplate(
    "unsafe-to-move", "{id:session} cannot be moved safely: {cause}.", "无法安全地移动 {id:session}：{cause}。"
)
JUST_CHANGED = NoticeTemplate(
    "just-changed", "{id:session} was opened or changed just now.", "{id:session} 刚刚被打开或改动过。", "retry"
)
NOT_AS_CONFIRMED = NoticeTemplate(
    "not-as-confirmed",
    "The sessions have changed since you were asked, so nothing was done. Try again.",
    "确认之后这些会话有了变化，因此未做任何操作。请重试。",
    "retry",
)
TRASHED_LOG_UNREADABLE = NoticeTemplate(
    "trashed-log-unreadable", "Its log cannot be read. The files are in {path}.", "无法读取它的日志。文件在 {path}。"
)
COLD_AGAIN = NoticeTemplate(
    "cold-again",
    "The cold tier already has this id. The trashed copy is untouched.",
    "冷存储中已有这个 id。回收站中的副本未被改动。",
)
CACHED_AGAIN = NoticeTemplate(
    "cached-again",
    "DSH has a cache document for this id again. The trashed one is untouched.",
    "DSH 又有了这个 id 的缓存文档。回收站中的那份未被改动。",
)

PARENT_REMAINS = NoticeTemplate(
    "parent-remains",
    "{id:session} belongs to {parent:session}, which is not being deleted. That session still lists it, but cannot "
    "send it messages while it is deleted.",
    "{id:session} 属于 {parent:session}，而后者不会被删除。该会话仍会列出它，但在它被删除期间无法向它发送消息。",
    next_step="Deleting the parent deletes the whole family.",
)
NOT_DESTROYED = NoticeTemplate(
    "not-destroyed",
    "{id} is still in the trash, because its files could not be removed: {cause}.",
    "{id} 仍在回收站中，因为无法删除它的文件：{cause}。",
    "retry",
)
REMINDER_REMAINS = NoticeTemplate(
    "reminder-remains",
    "DSH still has a reminder that refers to {id}, with its title and prompt, in {path}. Delete the reminder in DSH.",
    "DSH 仍在 {path} 中保存着与 {id} 有关的提醒及其标题和提示词。请在 DSH 中删除该提醒。",
)
ATTACHMENTS_REMAIN = NoticeTemplate(
    "attachments-remain",
    "DSH still has {number:count:attachment} of the destroyed sessions. No other session's log refers to them, so you "
    "can remove these files while DSH is stopped:{paths}",
    "DSH 仍保存着已销毁会话的 {number:,} 个附件。其他会话的日志都没有引用它们，可以在 DSH 停止后删除这些文件：{paths}",
)

INDEX_IN_USE = NoticeTemplate(
    "dsh-search-index-in-use",
    "DSH is running, so its own search index in {path} may still hold destroyed text. "
    "Quit DSH and empty the trash again, or leave it to the next sweep that runs while DSH is stopped.",
    "DSH 正在运行，因此它自己的搜索索引（{path}）中可能仍有已销毁的文本。"
    "请退出 DSH 后再次清空回收站，或等待下一次在 DSH 未运行时进行的清理。",
)
INDEX_NOT_REMOVED = NoticeTemplate(
    "dsh-search-index-not-removed",
    "DSH's own search index may still hold destroyed text, and could not be removed: {cause}. "
    "The next sweep tries again.",
    "DSH 自己的搜索索引中可能仍有已销毁的文本，且未能删除：{cause}。下次清理时会重试。",
)
