"""Large documents are encoded in chunks."""

import msgspec
import pytest

from pipeline.archive.catalog.model import Entry, Journal, Manifest, Move
from pipeline.documents import ITEMS_PER_CHUNK, encode_json_chunks


@pytest.mark.parametrize("entry_count", [0, 1, ITEMS_PER_CHUNK, ITEMS_PER_CHUNK + 1, 3 * ITEMS_PER_CHUNK])
def test_chunks_are_bounded_and_join_to_the_same_json(entry_count):
    entries = {f"k{index}": Entry(project_dir="p", title='\0 索引 "]},') for index in range(entry_count)}
    journal = Journal(started_at=1, moves=[Move(entry, "live", "cold", key) for key, entry in entries.items()])
    for document in (Manifest(entries=entries), journal, list(entries.values())):
        chunks = list(encode_json_chunks(document))
        assert b"".join(chunks) == msgspec.json.encode(document)
        assert max(chunk.count(b"projectDir") for chunk in chunks) <= ITEMS_PER_CHUNK
