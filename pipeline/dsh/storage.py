"""Reads the files in DSH's storage root that say which sessions must stay, after checking their version."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pipeline.documents import Document, read_document
from pipeline.dsh import versions
from pipeline.dsh.home import DshHome
from pipeline.notices import Notice, dsh as notices
from pipeline.notices.errors import InvalidInputError

T = TypeVar("T")

_REMEDY = "It says which sessions must stay, so nothing moves until it is readable again or restored from a backup."


class UnsupportedVersionError(InvalidInputError):
    """A DSH that is newer than this coldstore wrote the file."""


class UnreadableStorageError(InvalidInputError):
    """The file cannot be opened, or does not match the schema of its version."""


class _Unit(Document):
    version: Any = 0


class _Envelope(Document):
    unit: _Unit = msgspec.field(default_factory=_Unit)


def read_storage_file(home: DshHome, file_name: str, schema: type[T]) -> T | None:
    """Decode `file_name` as `schema`, or return None if it is absent.

    Raises UnsupportedVersionError or UnreadableStorageError.
    """
    # The version is checked first, because a newer file may decode without an error and yet lack its pins.
    if notice := check_version(home, file_name):
        raise UnsupportedVersionError(notice)
    return _decode_file(home.storage_root / file_name, schema)


def check_version(home: DshHome, file_name: str) -> Notice | None:
    """Return a notice if the version of `file_name` is unsupported. Raises UnreadableStorageError."""
    path = home.storage_root / file_name
    # DSH can give a store one file per record, in `<store>/<table>/`, and then leaves the single file behind.
    directory = path.with_suffix("")
    if (directory / versions.STORAGE_FILES[file_name]).is_dir():
        return notices.UNSUPPORTED_LAYOUT(path=directory)
    version = (_decode_file(path, _Envelope) or _Envelope()).unit.version
    newest_version = versions.get_newest_version(file_name)
    if isinstance(version, int) and version <= newest_version:
        return None
    return notices.UNSUPPORTED_VERSION(path=path, version=version, newest=newest_version)


def _decode_file(path: Path, schema: type[T]) -> T | None:
    try:
        return read_document(path, schema, _REMEDY)
    except InvalidInputError as error:
        raise UnreadableStorageError(error.notice or str(error)) from None
