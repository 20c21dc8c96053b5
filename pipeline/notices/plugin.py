"""Notices about the plugin for DSH, and the messages that it shows in DSH."""

from pipeline.notices import NoticeTemplate

_REINSTALL_STEP = "Run `coldstore plugin install`, then restart DSH."


def _define_reinstall_notice(code: str, english: str, chinese: str) -> NoticeTemplate:
    return NoticeTemplate(code, english, chinese, "install-plugin", _REINSTALL_STEP)


FILES_MISSING = _define_reinstall_notice(
    "plugin-files-missing",
    "DSH is told to load the coldstore plugin, but its files in {folder} are missing or damaged.",
    "DSH 被设置为加载 coldstore 插件，但 {folder} 中的插件文件缺失或已损坏。",
)
COMMAND_GONE = _define_reinstall_notice(
    "plugin-command-gone",
    "The plugin in DSH needs {path}, which no longer exists.",
    "DSH 中的插件需要 {path}，但它已不存在。",
)
OTHER_VERSION = _define_reinstall_notice(
    "plugin-other-version",
    "The plugin in DSH comes from another version of coldstore.",
    "DSH 中的插件来自另一个版本的 coldstore。",
)
OTHER_HOME = _define_reinstall_notice(
    "plugin-other-home",
    "The plugin in DSH was installed for another home, {home}.",
    "DSH 中的插件是为另一个主目录 {home} 安装的。",
)
OTHER_COLDSTORE = _define_reinstall_notice(
    "plugin-other-coldstore",
    "The plugin in DSH runs the coldstore of {python}, and this is that of {ours}.",
    "DSH 中的插件运行的是 {python} 的 coldstore，而当前是 {ours} 的。",
)
SUGGESTED = NoticeTemplate(
    "plugin-suggested",
    "A plugin puts cold sessions in DSH's sidebar, and lets the agent search them.",
    "安装插件后，冷会话会出现在 DSH 的侧边栏中，智能体也可以搜索它们。",
    "install-plugin",
    "`coldstore plugin install` adds it.",
)
VARIABLES_UNSEEN = NoticeTemplate(
    "plugin-variables-unseen",
    "The plugin sees DSH's variables, and so perhaps not {names}. Put those values in the policy file.",
    "插件使用的是 DSH 的环境变量，因此可能看不到 {names}。请把这些值写入策略文件。",
)
NO_PAGE = NoticeTemplate(
    "plugin-no-page",
    'The page needs the "ui" extra of coldstore, which is not installed ({module} is missing).',
    "该页面需要 coldstore 的“ui”附加组件，但它尚未安装（缺少 {module}）。",
)

USAGE = NoticeTemplate(
    "plugin-usage",
    "Type “search” and some words, or “restore” and the ids of sessions.",
    "请输入“search”加关键词，或“restore”加会话 ID。",
)
FOUND = NoticeTemplate(
    "plugin-found", "Found {n:count:cold session} with all the words.", "找到 {n:,} 个包含全部关键词的冷会话。"
)
PARTIAL_MATCH = NoticeTemplate("plugin-closest", "Partial match", "部分匹配")
RESTORED = NoticeTemplate("plugin-restored", "Restored {id:session}.", "已恢复 {id:session}。")
NOT_RESTORED = NoticeTemplate(
    "plugin-not-restored", "{id:session} was not restored. {cause}", "{id:session} 未能恢复。{cause}"
)
IN_TRASH = NoticeTemplate(
    "plugin-in-trash",
    "{id:session} is in coldstore's trash. Take it out on coldstore's page, or run `coldstore trash restore {name}`.",
    "{id:session} 在 coldstore 的回收站中。请在 coldstore 页面中还原它，或运行 `coldstore trash restore {name}`。",
)
DIRECTORY_MISSING = NoticeTemplate(
    "plugin-directory-missing",
    "This session's directory, {path}, does not exist. DSH can show the session, but cannot answer in it until the "
    "directory is back.",
    "此会话的目录 {path} 不存在。DSH 可以显示该会话，但在目录恢复之前无法继续回答。",
)
PARENT_MISSING = NoticeTemplate(
    "plugin-parent-missing",
    "A subagent is continued through the session that started it, and that session no longer exists.",
    "子智能体需要通过启动它的会话继续，而该会话已不存在。",
)
ASK_TO_RESTORE = NoticeTemplate(
    "plugin-ask-to-restore",
    "Restore the cold session “{id:session}”, with its subagents, to DSH's list",
    "将冷会话“{id:session}”及其子智能体恢复到 DSH 的会话列表",
)
DELETION_NOT_APPLIED = NoticeTemplate(
    "plugin-deletion-not-applied",
    "A deletion in DSH left {id:session} in the cold tier. {cause}",
    "在 DSH 中删除会话后，{id:session} 仍保留在冷存储中。{cause}",
)
DELETION_UNREADABLE = NoticeTemplate(
    "plugin-deletion-unreadable",
    "The record of a deletion in DSH, {path}, is damaged and was discarded. Its cold sessions stay in the cold tier.",
    "DSH 的删除记录 {path} 已损坏，已被丢弃。相关的冷会话仍保留在冷存储中。",
)

# The lines of the entry in Settings: a label, a tab and a value.
COLD_FIGURE = NoticeTemplate(
    "plugin-cold-figure", "Cold sessions\t{n:,} · {bytes:size}", "冷会话\t{n:,} 个 · {bytes:size}"
)
LIVE_FIGURE = NoticeTemplate(
    "plugin-live-figure", "Sessions in DSH\t{n:,} · {bytes:size}", "DSH 中的会话\t{n:,} 个 · {bytes:size}"
)
DISK_FIGURE = NoticeTemplate(
    "plugin-disk-figure", "On disk\t{used:size}, saving {saved:size}", "占用空间\t{used:size}，节省了 {saved:size}"
)
SWEPT_FIGURE = NoticeTemplate("plugin-swept-figure", "Last sweep\t{time}", "上次清理\t{time}")
SWEEP_FAILED = NoticeTemplate(
    "plugin-sweep-failed",
    "Something failed in the last sweep. coldstore's page says what.",
    "上次清理时出现了错误，详情请在 coldstore 页面查看。",
)
IN_DRY_RUN = NoticeTemplate(
    "plugin-dry-run",
    "The policy is still in dry run, so sweeps move nothing.",
    "策略仍处于试运行状态，清理不会移动任何会话。",
)
NOT_SCHEDULED = NoticeTemplate(
    "plugin-not-scheduled",
    "No sweep is scheduled, so sessions are frozen only when you ask.",
    "尚未设置定时清理，只有手动操作才会冻结会话。",
)
