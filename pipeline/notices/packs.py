"""Notices about packs."""

from pipeline.notices import NoticeTemplate

_REPAIR_STEP = "`coldstore verify --repair` repairs it if the parity allows."

NO_SPACE_TO_PACK = NoticeTemplate(
    "no-room-to-pack",
    "Not enough space to write a pack: {root} needs {lacking:size} more. Nothing is lost.",
    "空间不足，无法写入压缩包：{root} 还需要 {lacking:size}。没有任何数据丢失。",
    "retry",
)
NO_SPACE_TO_UNPACK = NoticeTemplate(
    "no-room-to-unpack",
    "Not enough space to take it out of its pack: {folder} needs {lacking:size} more. The stored copy is untouched.",
    "空间不足，无法把它从压缩包中取出：{folder} 还需要 {lacking:size}。已存的副本未被改动。",
    "retry",
)
NOT_PACKED = NoticeTemplate(
    "not-packed",
    "A pack was not written: {cause}. Nothing is lost.",
    "未能写入压缩包：{cause}。没有任何数据丢失。",
    "retry",
)
STAYS_PLAIN = NoticeTemplate(
    "stays-plain",
    "{id:session} stays unpacked: {cause}.",
    "{id:session} 保持未打包：{cause}。",
    next_step="See `coldstore verify`.",
)
PACK_STAYS = NoticeTemplate(
    "pack-stays",
    "A pack stays as it is, because {id:session} cannot be read from it: {cause}.",
    "有一个压缩包保持原样，因为无法从中读取 {id:session}：{cause}。",
    next_step="Put the pack back from a backup, or delete that session and empty the trash.",
)
PACK_DAMAGED = NoticeTemplate("pack-damaged", "Its pack is damaged.", "它所在的压缩包已损坏。", "repair", _REPAIR_STEP)
NOT_PURGED = NoticeTemplate(
    "pack-not-purged",
    "Some items were not destroyed and can still be restored, because a pack in {root} that holds their text could "
    "not be rewritten.",
    "有些项目未被销毁，仍可恢复，因为 {root} 中保存其内容的压缩包未能重写。",
    "retry",
)
RECORDS_DISAGREE = NoticeTemplate(
    "pack-records-disagree",
    "The trash was not emptied, because the records of {root} disagree with its packs.",
    "回收站未能清空，因为 {root} 的记录与其中的压缩包不符。",
    "repair",
    "Run `coldstore verify --repair`, with --cold if that is an earlier cold root.",
)
FREEZE_FIRST = NoticeTemplate(
    "freeze-before-packing",
    "{id:session} is live, and only cold sessions are packed.",
    "{id:session} 是活跃会话，只有冷会话才能打包。",
    next_step="`coldstore freeze` it first.",
)
REFRAMED = NoticeTemplate(
    "reframed",
    "{id:session} has the same lines in the same frames, but not the same bytes: this zstd compresses differently.",
    "{id:session} 的内容和分帧都与原来相同，但字节不同：当前版本的 zstd 压缩结果不一样。",
)
PACKED_AGAIN = NoticeTemplate(
    "packed-again-soon",
    "The next sweep packs idle sessions again, unless the policy has `packAfterDays: null`.",
    "除非策略中设置了 `packAfterDays: null`，下一次清理会再次打包闲置的会话。",
)
REPAIRED = NoticeTemplate("repair-mended", "Repaired the pack {name}.", "已修复压缩包 {name}。")
NEW_PARITY = NoticeTemplate("repair-new-parity", "Wrote the parity of {name} anew.", "已重新生成 {name} 的校验文件。")
