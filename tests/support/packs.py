"""Helpers for tests that create packs and inspect their content."""

import io
import random
import re
import tarfile
from contextlib import contextmanager, suppress

import pytest
import zstandard

from pipeline.archive.packs import stream_rows
from pipeline.dsh import frames
from tests.support.home import open_home_store, snapshot_files


def list_packs(home):
    """Return the sorted paths of the pack files."""
    return sorted(home.cold.glob("packs/*.tar.zst"))


def get_total_pack_bytes(home):
    """Return the total size of the pack files."""
    return sum(path.stat().st_size for path in list_packs(home))


def read_tar_files(home):
    """Return the content of each tar file in the packs, keyed by name."""
    files = {}
    for path in list_packs(home):
        content = zstandard.ZstdDecompressor().decompressobj().decompress(path.read_bytes())
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            files |= {file.name: archive.extractfile(file).read() for file in archive}
    return files


@contextmanager
def pack_as_format_2(home):
    """Pack as format 2 did: it reproduced no frame with a content size, split no stream row, and marked no pack."""
    compress = frames.Recompressor.compress_frame
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            frames.Recompressor, "compress_frame", lambda recompressor, content, _: compress(recompressor, content)
        )
        patch.setattr(stream_rows, "split_rows", lambda content: None)
        yield
    with open_home_store(home).catalog.transaction() as manifest:
        for pack in manifest.packs.values():
            pack.frames_checked = False


def generate_random_text(size, seed=0):
    """Return about `size` characters of seeded hexadecimal words."""
    return random.Random(seed).randbytes(size // 2).hex(" ", 8)


def find_files_containing(word, *roots):
    """Return the files under `roots` that have `word` in their path, their bytes or any embedded zstd frame."""

    def iterate_contents(data):
        yield data
        for start in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
            with suppress(zstandard.ZstdError):
                yield zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data[start.start() :])).read()

    return [
        path
        for path, (data, *_) in snapshot_files(*roots).items()
        if any(word.encode() in content for content in (path.encode(), *iterate_contents(data)))
    ]
