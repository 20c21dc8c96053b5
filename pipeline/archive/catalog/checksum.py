"""Reads and writes the catalog's records, which have a format version and a mandatory checksum."""

import codecs
from pathlib import Path
from typing import TypeVar

import msgspec

from pipeline.archive.catalog.model import FORMAT_VERSION, VersionedRecord
from pipeline.documents import write_document
from pipeline.notices import archive as notices
from pipeline.notices.errors import InvalidInputError, describe_error
from pipeline.util.checksum import verify_checksum
from pipeline.util.filesystem import read_bytes

R = TypeVar("R", bound=VersionedRecord)

FIRST_CHECKSUMMED_VERSION = 3


class NewerFormatError(InvalidInputError):
    """A file has a format version above FORMAT_VERSION."""


class _VersionHeader(msgspec.Struct):
    version: int = 1


def write_record(path: Path, record: VersionedRecord) -> None:
    """Replace `path` atomically and durably with `record` and its checksum."""
    write_document(path, record, with_checksum=True)


def read_record(path: Path, record_type: type[R]) -> R | None:
    """Return the record at `path`, or None if the file is absent.

    Raise InvalidInputError if it is damaged or too new.
    """
    try:
        return _decode_record(path, read_bytes(path).removeprefix(codecs.BOM_UTF8), record_type)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInputError(notices.DAMAGED_RECORD(path=path, cause=describe_error(error))) from None


def _decode_record(path: Path, content: bytes, record_type: type[R]) -> R:
    # The checksum is verified first, so that a damaged version number is not mistaken for another format.
    has_checksum = verify_checksum(content)
    if has_checksum and content.startswith(b'{"version":%d,' % FORMAT_VERSION):
        return msgspec.json.decode(content, type=record_type)
    version = msgspec.json.decode(content, type=_VersionHeader).version
    if version > FORMAT_VERSION:
        raise NewerFormatError(notices.NEWER_FORMAT(path=path, version=version))
    if version >= FIRST_CHECKSUMMED_VERSION and not has_checksum:
        raise ValueError("its checksum is missing")
    record = msgspec.json.decode(content, type=record_type)
    record.version = version
    return record
