"""Notices about the policy. Those about one value carry its `key`, and `rule` (from 1) if it is in a rule."""

from pipeline.notices import NoticeTemplate

UNKNOWN_KEY = NoticeTemplate(
    "unknown-key",
    '{source}: unknown key "{key}". Did you mean "{nearest}"?',
    "{source}：没有“{key}”这个键。是不是“{nearest}”？",
    "settings",
)
UNKNOWN_VARIABLE = NoticeTemplate(
    "unknown-variable",
    'Unknown variable {name}. Did you mean "{nearest}"?',
    "没有 {name} 这个环境变量。是不是“{nearest}”？",
)
REPEATED_KEY = NoticeTemplate(
    "repeated-key", '{source}: the key "{key}" is repeated. Keep one.', "{source}：键“{key}”重复了，请只保留一个。"
)
BAD_VALUE = NoticeTemplate("bad-value", "{source}: {place} {cause}.", "{source} 有误：{place}{cause}。", "settings")
NOT_A_PATH = NoticeTemplate(
    "not-a-path",
    '"{path}" is an address, and coldstore needs a path on this machine. Mount the storage and name its directory.',
    "“{path}”是网络地址，而 coldstore 需要本机上的路径。请先挂载该存储，再填写它的文件夹。",
)

# Locations in a policy.
ON_LINE = NoticeTemplate("on-line", "{source}, line {line}", "{source} 第 {line} 行")
IN_RULE = NoticeTemplate("in-rule", "{source}: rule {rule}", "{source}：第 {rule} 条规则")
AT_KEY = NoticeTemplate("at-key", '"{key}"', "键“{key}”")
AT_ENTRY = NoticeTemplate("at-entry", "{place} entry {number}", "{place}的第 {number} 项")
AT_FIELD = NoticeTemplate("at-field", '{place} "{key}"', "{place}的“{key}”")

# Validation errors of a value.
BUT_IS = NoticeTemplate("but-is", "{cause}, but is {value}", "{cause}，现在却是 {value}")
BUT_IS_EMPTY = NoticeTemplate("but-is-empty", "{cause}, but is empty", "{cause}，现在却是空的")
NEEDS_NUMBER = NoticeTemplate("needs-number", "should be a number", "应当是数字")
NEEDS_VALID_NUMBER = NoticeTemplate("needs-valid-number", "should be a valid number", "应当是有效的数字")
NEEDS_WHOLE_NUMBER = NoticeTemplate("needs-whole-number", "should be a valid integer", "应当是整数")
NEEDS_SWITCH = NoticeTemplate("needs-switch", "should be a valid boolean", "应当是 true 或 false")
NEEDS_TEXT = NoticeTemplate("needs-text", "should be text that is not empty", "应当是非空的文本")
NEEDS_LIST = NoticeTemplate("needs-list", "should be a valid list", "应当是列表")
NEEDS_RULE = NoticeTemplate("needs-rule", "should be a rule, written as `key: value`", "应当是一条规则，写成“键: 值”")
NEEDS_SIZE = NoticeTemplate("needs-size", "should be a size like 500 MB or 2 GiB", "应当是大小，例如 500 MB 或 2 GiB")
NEEDS_WEB_ADDRESS = NoticeTemplate(
    "needs-web-address", "should start with http:// or https://", "应当以 http:// 或 https:// 开头"
)
NEEDS_SCOPE = NoticeTemplate("needs-scope", "should be project or all", "应当是 project 或 all")
NEEDS_AT_LEAST = NoticeTemplate("needs-at-least", "should be greater than or equal to {ge:,.0f}", "不能小于 {ge:,.0f}")
NEEDS_AT_MOST = NoticeTemplate("needs-at-most", "should be less than or equal to {le:,.0f}", "不能大于 {le:,.0f}")
NEEDS_FEWER = NoticeTemplate("needs-fewer", "should have at most {max_length} entries", "最多只能有 {max_length} 项")
NOT_VALID = NoticeTemplate("not-valid", "is not valid", "无效")
RULE_NEEDS_CONDITION = NoticeTemplate(
    "rule-needs-condition",
    "needs cwd or archived, to say which sessions it is for",
    "需要 cwd 或 archived，以说明它适用于哪些会话",
)
RULE_NEVER_MATCHES = NoticeTemplate(
    "rule-never-matches",
    "has a cwd that can never match: start it with /, ~, a drive letter or */",
    "的 cwd 永远不会匹配：请以 /、~、盘符或 */ 开头",
)
RULE_NEEDS_EFFECT = NoticeTemplate(
    "rule-needs-effect",
    "needs retainDays, deleteAfterDays or keep, to say what happens to them",
    "需要 retainDays、deleteAfterDays 或 keep，以说明如何处理这些会话",
)
RULE_HAS_TWO_EFFECTS = NoticeTemplate(
    "rule-has-two-effects",
    "cannot have both keep: true and retainDays or deleteAfterDays",
    "不能同时有 keep: true 和 retainDays 或 deleteAfterDays",
)

# The file.
POLICY_UNREADABLE = NoticeTemplate(
    "policy-unreadable", "Cannot read the policy {path}: {cause}.", "无法读取策略 {path}：{cause}。"
)
POLICY_TOO_LARGE = NoticeTemplate(
    "policy-too-large",
    "{source}: a policy may be at most {limit:size}. Is this the right file?",
    "{source}：策略文件最大为 {limit:size}。是不是选错了文件？",
)
NOT_KEYS_AND_VALUES = NoticeTemplate(
    "not-keys-and-values",
    "{source}: a policy is lines of `key: value`, each with a plain colon and a space after it.",
    "{source}：策略的每一行都是“键: 值”，要用英文冒号，后面跟一个空格。",
)
NOT_UTF8 = NoticeTemplate(
    "policy-not-utf8",
    "{source}: this is not UTF-8 text. Save it as UTF-8.",
    "{source}：这不是 UTF-8 文本。请以 UTF-8 编码保存。",
)
STRANGE_VALUE = NoticeTemplate(
    "strange-value",
    "{source}: a value is nested too deeply, or is not what it looks like.",
    "{source}：某个值嵌套过深，或者格式有误。",
)
NOT_YAML = NoticeTemplate(
    "not-yaml", "{source}: this is not valid YAML ({cause}).{hint}", "{source}：这不是有效的 YAML（{cause}）。{hint}"
)
LOOKALIKE = NoticeTemplate(
    "lookalike",
    " Line {line} has {character}; YAML needs plain spaces and colons.",
    "第 {line} 行有{character}；YAML 只接受半角空格和英文冒号。",
)
TAB = NoticeTemplate("tab", "a tab", "制表符")
NO_BREAK_SPACE = NoticeTemplate("no-break-space", "a no-break space", "不换行空格")
WIDE_SPACE = NoticeTemplate("wide-space", "a full-width space", "全角空格")
WIDE_COLON = NoticeTemplate("wide-colon", "a full-width colon", "全角冒号")
NEEDS_QUOTES = NoticeTemplate(
    "needs-quotes", " Put quotes around a value that starts with *.", "以 * 开头的值要加引号。"
)

NOT_A_DURATION = NoticeTemplate(
    "not-a-duration",
    '"{text}" is not a length of time. Write it like 90min, 12h, 30d, 2w, 6mo or 1y.',
    "“{text}”不是一段时长。请写成 90min、12h、30d、2w、6mo 或 1y 这样的形式。",
)
MINUTES_OR_MONTHS = NoticeTemplate(
    "minutes-or-months",
    '"{number}m" could mean minutes or months. Write {number}min or {number}mo.',
    "“{number}m”既可能指分钟，也可能指月。请写成 {number}min 或 {number}mo。",
)
DAYS_OR_YEAR = NoticeTemplate(
    "days-or-year",
    '"{number}" could mean days or a year. Write {number}d or {number}-01.',
    "“{number}”既可能指天数，也可能指年份。请写成 {number}d 或 {number}-01。",
)
NOT_A_TIME = NoticeTemplate(
    "not-a-time",
    'Cannot tell which time "{text}" means. Put the year first, like 2027-01, 2027-01-31 or 2027-01-31T18:00, '
    "or write 7d for seven days ago.",
    "无法确定“{text}”指什么时间。请把年份写在最前面，如 2027-01、2027-01-31 或 2027-01-31T18:00；7d 表示七天前。",
)
