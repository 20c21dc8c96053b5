"""Notices about the sessions that the import of a DSH home omits."""

from pipeline.notices import NoticeTemplate

SOURCE_IN_SQLITE = NoticeTemplate(
    "import-source-in-sqlite",
    "{path} has sessions in DSH's SQLite back end, and those were not imported.",
    "{path} 中有些会话保存在 DSH 的 SQLite 后端里，这些会话未被导入。",
    next_step="Export them in DSH, and import the zip files.",
)
SOURCE_ROOT_UNKNOWN = NoticeTemplate(
    "import-source-root-unknown",
    "A cordis.patch.yml in {path} sets a session root that cannot be found here. Its sessions were not imported.",
    "{path} 中的 cordis.patch.yml 指定的会话目录在本机找不到，其中的会话未被导入。",
    next_step="Import that directory by its path.",
)
SOURCE_HAS_COLD_ROOT = NoticeTemplate(
    "import-source-has-cold-root",
    "{path} has also used the cold root {root}, whose sessions were not imported.",
    "{path} 还使用过冷存储目录 {root}，其中的会话未被导入。",
    next_step="Import that directory by its path.",
)
