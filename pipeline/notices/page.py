"""Notices that only the web page shows."""

import errno

from pipeline.notices import Notice, NoticeTemplate
from pipeline.notices.errors import describe_error
from pipeline.util.errors import ColdstoreError

BAD_REQUEST = NoticeTemplate("bad-request", "The request is not valid: {cause}.", "请求无效：{cause}。")
FAILED = NoticeTemplate("page-failed", "{cause}", "操作没有完成。原因：{cause}。")
DISK_FULL = NoticeTemplate(
    "page-disk-full", "The disk is full. Free some space, and try again.", "磁盘已满。请腾出一些空间后再试。", "retry"
)
NOT_PERMITTED = NoticeTemplate(
    "page-not-permitted",
    "coldstore may not use {path}. Check its permissions.",
    "coldstore 无权访问 {path}。请检查它的权限。",
    "retry",
)

FILE_UNREADABLE = NoticeTemplate(
    "file-unreadable",
    "Cannot read {path}: {cause}.",
    "无法读取 {path}：{cause}。请修复这个文件，或从备份中找回它。",
    next_step="{remedy}",
)

UNTITLED = NoticeTemplate("page-untitled", "an untitled session ({id})", "无标题会话（{id}）")
IMAGE_GONE = NoticeTemplate("image-gone", "The home no longer has this image.", "主目录中已没有这张图片。")
POLICY_STARTED = NoticeTemplate(
    "policy-started",
    "Welcome. A first policy that suits this home has been written. It is in dry run, so sweeps move nothing yet.",
    "欢迎使用。已为此主目录写好初始策略。它处于试运行状态，暂时不会冻结任何会话。",
    "plan",
)

RESTORED = NoticeTemplate("page-restored", "Restored {number:count:session}.", "已恢复 {number:,} 个会话。")
NOT_RESTORED = NoticeTemplate(
    "page-not-restored", "{id:session} was not restored. {cause}", "{id:session}未能恢复。{cause}"
)
DELETED = NoticeTemplate(
    "page-deleted", "Moved {number:count:session} to the trash.", "已将 {number:,} 个会话移入回收站。"
)
NOT_DELETED = NoticeTemplate("page-not-deleted", "{id:session} stays. {cause}", "{id:session}不会被删除。{cause}")
NOTHING_DELETED = NoticeTemplate("page-nothing-deleted", "Nothing was deleted.", "没有删除任何会话。")
STAR_PROTECTS = NoticeTemplate(
    "page-star-protects",
    "{id:session} is starred, and a star protects a session from deletion.",
    "{id:session}已加星标，加了星标的会话不能删除。",
    "unstar",
)
DESTROYED = NoticeTemplate("page-destroyed", "Destroyed {number:count:item}.", "已永久删除 {number:,} 项。")
FROZE = NoticeTemplate("page-froze", "Froze {number:count:session}.", "已冻结 {number:,} 个会话。")
SAVED_IN_TOTAL = NoticeTemplate(
    "page-freed", "Disk saved is now {size:size} in all.", "目前共节省磁盘空间 {size:size}。"
)
SOME_NOT_FROZEN = NoticeTemplate(
    "some-not-frozen", "{number:count:planned session} stayed live.", "计划中有 {number:,} 个会话未被冻结。", "see-held"
)
STEP_WENT_WRONG = NoticeTemplate("step-went-wrong", "A later step went wrong.", "之后有一个步骤出了问题。", "review")
NOTHING_UNFINISHED = NoticeTemplate("nothing-unfinished", "No batch is unfinished.", "没有未完成的批次。")
BATCH_GONE = NoticeTemplate("batch-gone", "This batch is no longer kept.", "这个批次已不再保留。")
OLDER_POLICY = NoticeTemplate(
    "older-policy",
    "This plan was made under an older policy: {keys} changed since.",
    "这个计划是按旧策略生成的，此后 {keys} 有了改动。",
    "plan",
)
BUDGET_EXEMPTIONS = NoticeTemplate(
    "page-budget-exemptions",
    "{cause} A budget never freezes a session that has just been used, or that another reason keeps. "
    "“Why the rest stays” counts them.",
    "{cause}刚使用过的会话，以及因其他理由保留的会话，不会因上限而被冻结。详见“其余会话为何保留”。",
    "settings",
)
SESSIONS_RELEASED = NoticeTemplate(
    "page-sessions-released",
    "Since this plan was made, nothing keeps {number:count:session} any more. Only a new plan includes them.",
    "生成这个计划之后，有 {number:,} 个会话已没有保留的理由。重新生成计划才会包含它们。",
    "plan",
)
ALL_INTACT = NoticeTemplate(
    "all-intact", "Verified {number:count:session}: all intact.", "已校验 {number:,} 个会话，全部完好。"
)
FOUND_DAMAGED = NoticeTemplate(
    "found-damaged", "{id:session} is damaged: {cause}.", "{id:session}已损坏：{cause}。", "repair"
)
BEYOND_REPAIR = NoticeTemplate(
    "beyond-repair",
    "What follows could not be repaired. Put those files back from a backup.",
    "以下问题无法修复。请从备份中找回这些文件。",
)
FOUND_MISSING = NoticeTemplate("found-missing", "The files of {id:session} are missing.", "{id:session}的文件已丢失。")
FOUND_BAD_INDEX = NoticeTemplate(
    "found-bad-index", "The search index needs rebuilding.", "搜索索引需要重建。", "repair"
)
FOUND_BAD_RECORD = NoticeTemplate(
    "found-bad-record", "The cold tier has a fault: {cause}", "冷存储有故障：{cause}。", "repair"
)

SAVED = NoticeTemplate("settings-saved", "Saved.", "已保存。")
NOT_SAVED = NoticeTemplate(
    "settings-not-saved", "Nothing was saved. Fix what is marked in red.", "没有保存。请先改正标红的内容。"
)
NEEDS_SWITCH = NoticeTemplate(
    "form-needs-switch", "The file says neither on nor off. Choose one.", "文件中的值既不是开也不是关。请选择其一。"
)
NEEDS_CHOICE = NoticeTemplate("form-needs-choice", "Choose one from the list.", "请从列表中选择一项。")
NEEDS_DAYS = NoticeTemplate(
    "form-needs-days", "Enter a number of days, such as 7 or 0.5.", "请输入天数，例如 7 或 0.5。"
)
NEEDS_SIZE = NoticeTemplate(
    "form-needs-size", "Enter a size, such as 500 MB or 2 GiB.", "请输入大小，例如 500 MB 或 2 GiB。"
)
NEEDS_COUNT = NoticeTemplate("form-needs-count", "Enter a whole number, in digits alone.", "请输入整数，只用数字。")
NEEDS_RULES = NoticeTemplate(
    "form-needs-rules",
    "What the file has here is no list of rules. Saving replaces it with the rules shown.",
    "文件中此处不是规则列表。保存后将替换为这里显示的规则。",
)
RULE_NEEDS_CONDITION = NoticeTemplate(
    "form-rule-needs-condition",
    "Say which sessions the rule is for: enter a directory, or choose whether they are archived.",
    "请指明规则适用于哪些会话：填写目录，或选择是否已归档。",
)
RULE_NEEDS_PATH = NoticeTemplate(
    "form-rule-needs-path",
    "This directory can never match. Start it with /, ~, a drive letter or */.",
    "这个目录不可能匹配。请以 /、~、盘符或 */ 开头。",
)
RULE_HAS_MORE = NoticeTemplate(
    "form-rule-has-more",
    "The file has something in this rule that a rule cannot have. Saving writes it as it is shown here.",
    "文件中的这条规则含有无效内容。保存后将按这里显示的样子写入。",
)
EDIT_THE_FILE = NoticeTemplate(
    "edit-the-file",
    '"{key}" cannot be changed here, so nothing was saved. Edit {path}.',
    "无法在这里修改“{key}”，因此没有保存。请编辑 {path}。",
)
POLICY_CHANGED = NoticeTemplate(
    "policy-changed-meanwhile",
    "The rules in {path} have changed since this form was opened, so nothing was saved.",
    "打开此表单后 {path} 中的规则已被修改，因此没有保存。",
    "start-over",
)


def build_error_notice(error: ColdstoreError | OSError) -> Notice:
    """Return the notice that `error` carries, or else one that describes its cause."""
    if isinstance(error, ColdstoreError) and isinstance(error.notice, Notice):
        return error.notice
    if isinstance(error, PermissionError) and error.filename:
        return NOT_PERMITTED(path=error.filename)
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return DISK_FULL()
    return FAILED(cause=describe_error(error))
