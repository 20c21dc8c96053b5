"""Notices about searching and reading."""

from pipeline.notices import NoticeTemplate

NO_WORD = NoticeTemplate(
    "search-no-word",
    "There is no word to search for.",
    "没有可以搜索的词。",
    next_step="`coldstore list` lists every session, and --deep finds punctuation too.",
)
EXCLUDED = NoticeTemplate(
    "search-excluded",
    "{terms} left out {sessions:count:session}. To search for such a word, put it in double quotes.",
    "{terms} 排除了 {sessions} 个会话。要搜索以减号开头的词，请给它加上双引号。",
)
TRY_DEEP = NoticeTemplate(
    "search-try-deep",
    "Parts of words, and tool output other than error lines, were not searched.",
    "未搜索单词的一部分，也未搜索错误行以外的工具输出。",
    "search-deep",
    "Add --deep for those.",
)
TRY_LIVE = NoticeTemplate(
    "search-try-live", "Live sessions were not searched.", "未搜索活跃会话。", "search-live", "Add --live for those."
)
NOTHING_COLD = NoticeTemplate(
    "search-nothing-cold", "Nothing is cold yet.", "还没有冷会话。", "search-live", "--live searches the live sessions."
)
TRY_UNFILTERED = NoticeTemplate(
    "search-try-unfiltered",
    "Only the sessions and roles that pass the filters were searched.",
    "只搜索了符合筛选条件的会话和角色。",
    "clear-filters",
    "Try without --project, --since, --until, --starred, --role and --file.",
)
TRY_FEWER = NoticeTemplate(
    "search-try-fewer",
    "Try fewer words, or OR between them.",
    "可以少用几个词，或在词之间加上 OR。",
)
UNREADABLE = NoticeTemplate(
    "search-unreadable",
    "{logs:count:log} could not be read to the end.",
    "有 {logs} 个日志无法读完。",
    next_step="`coldstore doctor` names them.",
)
UNKNOWN_ROLE = NoticeTemplate(
    "search-unknown-role",
    'Unknown role "{role}". The roles are {roles}.',
    "没有“{role}”这个角色。可用的角色：{roles}。",
)
UNKNOWN_SORT = NoticeTemplate(
    "search-unknown-sort", 'Cannot sort by "{sort}". Choose one of {sorts}.', "无法按“{sort}”排序。可选：{sorts}。"
)
BAD_EXPRESSION = NoticeTemplate(
    "search-bad-expression", "That is not a regular expression: {cause}.", "这不是有效的正则表达式：{cause}。"
)
INDEX_NOT_UPDATED = NoticeTemplate(
    "index-not-updated",
    "The index was not updated: {cause}. The next run tries again.",
    "索引未能更新：{cause}。下次运行时会重试。",
)
FOREIGN_INDEX = NoticeTemplate(
    "index-foreign",
    "{path} is not coldstore's index, so it was left alone. Move it away, or choose another cold root.",
    "{path} 不是 coldstore 的索引，因此未作改动。请把它移走，或另选一个冷存储目录。",
)
CANNOT_READ = NoticeTemplate("read-failed", "Cannot read {id:session}: {cause}.", "无法读取 {id:session}：{cause}。")
READ_IN_PART = NoticeTemplate(
    "read-in-part",
    "The rest of {id:session} cannot be read: {cause}.",
    "{id:session} 的其余部分无法读取：{cause}。",
)
