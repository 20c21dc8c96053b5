"""Notices about a DSH that keeps its data in a form that this coldstore does not support."""

from pipeline.notices import NoticeTemplate

UNSUPPORTED_VERSION = NoticeTemplate(
    "dsh-file-too-new",
    "DSH is newer than this coldstore: {path} has version {version}, and this coldstore supports up to {newest}. "
    "That file says which sessions must stay, so nothing is frozen until you upgrade coldstore.",
    "DSH 比当前的 coldstore 新：{path} 的版本是 {version}，而当前的 coldstore 最高支持版本 {newest}。"
    "这个文件记录了哪些会话必须保留，所以在升级 coldstore 之前不会冻结任何会话。",
)
UNSUPPORTED_LAYOUT = NoticeTemplate(
    "dsh-layout-too-new",
    "DSH is newer than this coldstore: {path} is a directory, and this coldstore supports only a single file. "
    "It says which sessions must stay, so nothing is frozen until you upgrade coldstore.",
    "DSH 比当前的 coldstore 新：{path} 是文件夹，而当前的 coldstore 只支持单个文件。"
    "它记录了哪些会话必须保留，所以在升级 coldstore 之前不会冻结任何会话。",
)
WORKSPACES_AWAIT_UPGRADE = NoticeTemplate(
    "workspaces-await-upgrade",
    "DSH is newer than this coldstore, so restored sessions may show under Ungrouped. "
    "They rejoin their workspaces after you upgrade coldstore.",
    "DSH 比当前的 coldstore 新，恢复的会话可能显示在“未分组”下。升级 coldstore 后，它们会回到各自的工作区。",
)
SETTINGS_UNREADABLE = NoticeTemplate(
    "dsh-settings-unreadable",
    "Cannot read {path}: {cause}. It can name sessions that must stay, so nothing moves until it is readable.",
    "无法读取 {path}：{cause}。它可能记录了必须保留的会话，所以在它可以读取之前不会移动任何会话。",
)
SQLITE_BACKEND = NoticeTemplate(
    "sqlite-backend",
    "DSH keeps its sessions in SQLite, so their logs on disk are stale. "
    "coldstore cannot freeze, show, search or delete live sessions here; cold sessions still work. "
    "The database is {path}.",
    "DSH 把会话存放在 SQLite 中，磁盘上的日志已经过时。"
    "coldstore 无法冻结、显示、搜索或删除这里的活跃会话；冷会话不受影响。数据库位于 {path}。",
)
NOT_FOUND_WITH_SQLITE = NoticeTemplate(
    "not-found-with-sqlite", 'No cold session goes by "{name}". {cause}', "找不到名为“{name}”的冷会话。{cause}"
)
EXISTS_IN_SQLITE = NoticeTemplate(
    "exists-in-sqlite",
    "DSH's SQLite database already has this id, so DSH would ignore the restored log. This copy is untouched.",
    "DSH 的 SQLite 数据库中已有这个会话，恢复的日志会被 DSH 忽略。这份副本未被改动。",
)
