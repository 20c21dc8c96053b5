"""Reads and writes typed JSON files: documents, whose errors are reported, and caches, whose errors are ignored."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pipeline.notices.errors import InvalidInputError, describe_error
from pipeline.util.checksum import append_checksum_to_chunks, verify_checksum
from pipeline.util.diagnostics import suppress_and_log
from pipeline.util.filesystem import read_bytes, write_atomically

T = TypeVar("T")

ITEMS_PER_CHUNK = 1000
# JSON text never contains this byte, so it can mark the position of a field that is encoded separately.
_FIELD_PLACEHOLDER = b"\0"


class Document(msgspec.Struct, rename="camel"):
    """A JSON object whose keys are the camelCase of its fields."""


def read_document(path: Path, document_type: type[T], remedy: str) -> T | None:
    """Decode the JSON file at `path` as `document_type`, or return None if it does not exist.

    Raise InvalidInputError, with `remedy` as its advice, if the file cannot be read or decoded, or if it has a
    checksum that does not match. A damaged file is never treated as empty.
    """
    try:
        verify_checksum(content := read_bytes(path).removeprefix(codecs.BOM_UTF8))
        return msgspec.json.decode(content, type=document_type)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        from pipeline.notices.page import FILE_UNREADABLE

        raise InvalidInputError(FILE_UNREADABLE(path=path, cause=describe_error(error), remedy=remedy)) from None


def write_document(path: Path, document: object, *, with_checksum: bool = False) -> None:
    """Write `document` to `path` as JSON, atomically and durably. `with_checksum` requires a non-empty object."""
    chunks = encode_json_chunks(document)
    write_atomically(path, append_checksum_to_chunks(chunks) if with_checksum else chunks)


def read_cache(path: Path, document_type: type[T]) -> T | None:
    """Decode the JSON file at `path` as `document_type`, or return None if it is missing or invalid."""
    try:
        return read_document(path, document_type, "")
    except InvalidInputError:
        return None


def write_cache(path: Path, document: object) -> None:
    """Write `document` to `path` atomically, without a sync. An OSError is ignored, as a cache only saves time."""
    with suppress_and_log(OSError):
        write_atomically(path, encode_json_chunks(document), durable=False)


def encode_json_chunks(value: object) -> Iterator[bytes]:
    """Yield the JSON encoding of `value` in chunks, so that a large document is not in memory twice."""
    if isinstance(value, msgspec.Struct):
        large_fields = {name: field for name, field in msgspec.structs.asdict(value).items() if _may_be_large(field)}
        skeleton = (
            msgspec.structs.replace(value, **dict.fromkeys(large_fields, msgspec.Raw(_FIELD_PLACEHOLDER)))
            if large_fields
            else value
        )
        head, *separators = msgspec.json.encode(skeleton).split(_FIELD_PLACEHOLDER)
        yield head
        for field, separator in zip(large_fields.values(), separators, strict=True):
            yield from encode_json_chunks(field)
            yield separator
    elif isinstance(value, list | dict) and _may_be_large(value):
        items: list[Any] = list(value.items() if isinstance(value, dict) else value)
        for start in range(0, len(items), ITEMS_PER_CHUNK):
            chunk_items = items[start : start + ITEMS_PER_CHUNK]
            chunk = msgspec.json.encode(dict(chunk_items) if isinstance(value, dict) else chunk_items)
            yield b"," + chunk[1:-1] if start else chunk[:-1]
        yield chunk[-1:]
    else:
        yield msgspec.json.encode(value)


def _may_be_large(value: object) -> bool:
    return isinstance(value, msgspec.Struct) or (isinstance(value, list | dict) and len(value) > ITEMS_PER_CHUNK)
