"""Reed-Solomon parity beside a pack, with a checksum for every block, so that damage can be found and repaired.

The file is a line that describes the blocks, the parity blocks, and that line again.
"""

import os
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from pipeline.archive.packs import reed_solomon
from pipeline.archive.packs.pack_files import get_parity_path
from pipeline.documents import Document
from pipeline.util.diagnostics import log_suppressed, suppress_and_log
from pipeline.util.filesystem import open_for_read, open_private, read_bytes, sync_file, write_atomically

_SECTOR_BYTES = 4096
_MAX_BLOCK_BYTES = 16 * _SECTOR_BYTES
# The code allows 256 blocks in a stripe, parity included.
_MAX_DATA_BLOCK_COUNT = 250

State = Literal["valid", "bad-parity", "repairable", "unrepairable", "unprotected"]


class _Stripe(Document):
    data: list[int]
    parity: list[int]


class _Layout(Document):
    size: int
    block: int
    stripes: list[_Stripe]


def write_parity(pack_path: str) -> None:
    """Write the parity file for the pack at `pack_path` atomically."""
    size = os.path.getsize(pack_path)
    layout = _Layout(
        size, min(-(-size // (_MAX_DATA_BLOCK_COUNT * _SECTOR_BYTES)) * _SECTOR_BYTES, _MAX_BLOCK_BYTES), []
    )
    blocks: list[bytes] = []
    with open_for_read(pack_path) as file:
        for start in range(0, size, _MAX_DATA_BLOCK_COUNT * layout.block):
            end = min(start + _MAX_DATA_BLOCK_COUNT * layout.block, size)
            data = [file.read(layout.block).ljust(layout.block, b"\0") for _ in range(start, end, layout.block)]
            block_count = len(data) + (2 if len(data) < 50 else 4)
            parity = reed_solomon.compute_blocks(dict(enumerate(data)), range(len(data), block_count))
            layout.stripes.append(_Stripe([*map(zlib.crc32, data)], [*map(zlib.crc32, parity)]))
            blocks += parity
    line = _encode_layout(layout)
    write_atomically(Path(get_parity_path(pack_path)), [line, *blocks, b"\n", line])


def inspect_pack(pack_path: str, *, repair: bool = False) -> State:
    """Return the state of the pack before any repair. Raise OSError if it cannot be opened.

    With `repair`, overwrite only the damaged blocks in place, which needs no free space.
    """
    size = os.path.getsize(pack_path)
    layout, is_parity_valid = _read_layout(get_parity_path(pack_path))
    if layout is None:
        return "unprotected"
    patches: dict[int, bytes] = {}
    is_damaged, is_unrepairable = size != layout.size, False
    for start, data_count, block_count, valid_blocks in _read_stripes(pack_path, layout):
        is_parity_valid &= all(index in valid_blocks for index in range(data_count, block_count))
        if damaged_indexes := [index for index in range(data_count) if index not in valid_blocks]:
            is_damaged, is_unrepairable = True, is_unrepairable or len(valid_blocks) < data_count
            if repair and len(valid_blocks) >= data_count:
                repaired = reed_solomon.compute_blocks(dict(islice(valid_blocks.items(), data_count)), damaged_indexes)
                patches.update(zip((start + index * layout.block for index in damaged_indexes), repaired, strict=True))
    if repair and (patches or size != layout.size) and (patches or not is_unrepairable):
        with open(pack_path, "r+b", opener=open_private) as file:
            for position, block in patches.items():
                file.seek(position)
                file.write(block[: layout.size - position])
            if not is_unrepairable:
                file.truncate(layout.size)
            file.flush()
            sync_file(file.fileno())
    return (
        "unrepairable"
        if is_unrepairable
        else "repairable"
        if is_damaged
        else "valid"
        if is_parity_valid
        else "bad-parity"
    )


def _read_stripes(pack_path: str, layout: _Layout) -> Iterator[tuple[int, int, int, dict[int, bytes]]]:
    """Yield each stripe's offset, data block count, total block count, and valid blocks by index."""
    start, parity_start = 0, len(_encode_layout(layout))
    with (
        open_for_read(pack_path, buffering=0) as data,
        open_for_read(get_parity_path(pack_path), buffering=0) as parity,
    ):
        for stripe in layout.stripes:
            blocks = [
                _read_block(data, start + index * layout.block, layout.block, layout.size)
                for index in range(len(stripe.data))
            ]
            blocks += [
                _read_block(parity, parity_start + index * layout.block, layout.block)
                for index in range(len(stripe.parity))
            ]
            checksums = stripe.data + stripe.parity
            valid_blocks = {
                index: block for index, block in enumerate(blocks) if block and zlib.crc32(block) == checksums[index]
            }
            yield start, len(stripe.data), len(blocks), valid_blocks
            start += len(stripe.data) * layout.block
            parity_start += len(stripe.parity) * layout.block


def _read_block(file: BinaryIO, position: int, size: int, end: int | None = None) -> bytes:
    """Return the block at `position`, padded to `size`, or no bytes if the disk cannot read it."""
    with suppress_and_log(OSError):
        file.seek(position)
        return file.read(size if end is None else min(size, end - position)).ljust(size, b"\0")
    return b""


def _encode_layout(layout: _Layout) -> bytes:
    encoded = msgspec.json.encode(layout)
    return b"%s %08x\n" % (encoded, zlib.crc32(encoded))


def _read_layout(path: str) -> tuple[_Layout | None, bool]:
    """Return the layout from either of its two lines, and whether both lines are valid."""
    try:
        content = read_bytes(path)
    except OSError as error:
        log_suppressed(error)
        return None, False
    for line in (content[: content.find(b"\n") + 1], content[content.rfind(b"\n", 0, -1) + 1 :]):
        with suppress_and_log(ValueError):
            layout = msgspec.json.decode(line.rpartition(b" ")[0], type=_Layout)
            if _encode_layout(layout) == line:
                blocks = sum(len(stripe.parity) for stripe in layout.stripes) * layout.block
                return layout, content[: len(line)] + content[len(line) + blocks :] == line + b"\n" + line
    return None, False
