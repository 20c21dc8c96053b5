"""Notices about the deletion of idle cold sessions and of old items in the trash."""

from pipeline.notices import NoticeTemplate

PROTECTED = NoticeTemplate(
    "expiry-protected",
    "Not deleted despite the age: {sessions:count:cold session}, because a member of the family {cause}.",
    "有 {sessions:,} 个冷会话虽已到期但不会删除，因为其家族中有会话{cause}。",
)
# The keys are the reasons that protect a cold family.
PROTECTION_CAUSES = {
    "starred": NoticeTemplate("expiry-cause-starred", "is starred", "加了星标"),
    "pinned": NoticeTemplate("expiry-cause-pinned", "is pinned in DSH", "已在 DSH 中置顶"),
    "live": NoticeTemplate(
        "expiry-cause-live",
        "is in the live tier, as subagents stay unless keepSubagents is false",
        "仍处于活跃状态（除非 keepSubagents 为 false，否则子代理会保持活跃）",
    ),
    "unreadable": NoticeTemplate(
        "expiry-cause-unreadable", "has an unreadable log or a duplicate id", "的日志无法读取或 id 重复"
    ),
    "bound": NoticeTemplate("expiry-cause-bound", "is bound to a chat or a setting", "被聊天或设置绑定"),
    "scheduled": NoticeTemplate("expiry-cause-scheduled", "has a reminder", "设有提醒"),
    "referenced": NoticeTemplate("expiry-cause-referenced", "is named in a plugin's file", "被插件的文件引用"),
    "rule": NoticeTemplate("expiry-cause-rule", "is kept by a rule", "被规则保留"),
}
CLOCK_GAP = NoticeTemplate(
    "expiry-clock-gap",
    "The clock advanced from {start} to {end} without a sweep, so it may be wrong. That time does not count towards "
    "deleteAfterDays or emptyTrashAfterDays.",
    "时钟从 {start} 走到 {end}，其间没有执行过清理，因此可能不准。"
    "这段时间不计入 deleteAfterDays 和 emptyTrashAfterDays。",
    next_step="`delete --older-than` and `trash empty --older-than` use the clock as it is.",
)
FACTS_NOT_RECORDED = NoticeTemplate(
    "expiry-facts-not-recorded",
    "The batch was made without {key}, so it lacks the facts to evaluate that key.",
    "生成该批次时未设置 {key}，因此缺少判断该设置所需的信息。",
    next_step="Run `coldstore plan` with this policy.",
)
DELETED = NoticeTemplate(
    "expiry-deleted", "Moved {number:count:cold session} to the trash.", "已把 {number:,} 个冷会话移入回收站。"
)
NOT_DELETED = NoticeTemplate(
    "expiry-not-deleted", "Not deleted: {id:session}. {cause}", "未能删除：{id:session}。{cause}"
)
NOTHING_TO_DELETE = NoticeTemplate(
    "expiry-nothing-to-delete",
    "Nothing was deleted: no unprotected cold family has been idle since {time}.",
    "没有删除任何会话：自 {time} 起一直闲置且未受保护的冷会话不存在。",
)
