"""Finds the images and uploads that a session references, which DSH stores outside the session directory."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

from pipeline.dsh.home import DshHome
from pipeline.dsh.log import Event, LogReader, get_nested, walk_json_values

REFERENCE_MARKER = b'"attachmentId"'
DIGEST_PATTERN = re.compile(r"[0-9a-f]{64}")
_FILE_NAME = re.compile(r"(?!\.\.?$|[A-Za-z]:)[^/\\\x00]+")


class Attachment(NamedTuple):
    """A reference to an image or an uploaded file, identified by its SHA-256 digest."""

    digest: str
    is_upload: bool
    name: str = ""

    def get_path(self, home: DshHome) -> Path:
        """Return the file's path in `home`, or its directory for an upload without a valid name."""
        kind = "files" if self.is_upload else "objects"
        return Path(home.path, "attachments", "v1", kind, self.digest[:2], self.digest, self.name)

    def __str__(self) -> str:
        """Return the serialized form that entries store."""
        return f"{self.digest}/{self.name}" if self.is_upload else self.digest

    @classmethod
    def from_parts(cls, digest: str, is_upload: bool, name: object) -> Self | None:
        """Return an attachment, or None if `digest` is invalid. An unsafe `name` is dropped.

        Both values become path components, and logs and entries are untrusted input.
        """
        safe_name = name if is_upload and isinstance(name, str) and _FILE_NAME.fullmatch(name) else ""
        return cls(digest, is_upload, safe_name) if DIGEST_PATTERN.fullmatch(digest) else None


def serialize_attachments(attachments: Iterable[Attachment]) -> tuple[str, ...]:
    """Return the serialized form of each attachment, sorted."""
    return tuple(sorted(map(str, attachments)))


def parse_attachments(texts: Iterable[str]) -> list[Attachment]:
    """Parse the serialized attachments in `texts`, and skip those with an invalid digest."""
    parts = (text.partition("/") for text in texts)
    return [
        attachment for digest, slash, name in parts if (attachment := Attachment.from_parts(digest, bool(slash), name))
    ]


def find_event_attachments(event: Event) -> Iterator[Attachment]:
    """Yield the attachments that `event` references at any depth."""
    for value in walk_json_values(event):
        if isinstance(attachment_id := get_nested(value, "attachment", "attachmentId"), str):
            is_upload, name = value.get("type") == "file", get_nested(value, "attachment", "name")
            if attachment := Attachment.from_parts(attachment_id.rpartition(":")[2], is_upload, name):
                yield attachment


def read_references(log: LogReader) -> set[Attachment]:
    """Return the attachments that events of any type reference. Raises UnreadableSessionError or OSError."""
    return {
        attachment
        for event in log.read_events_containing(REFERENCE_MARKER)
        for attachment in find_event_attachments(event)
    }


def list_missing_digests(home: DshHome, attachments: Iterable[Attachment]) -> list[str]:
    """Return the sorted digests of the `attachments` that do not exist in `home`."""
    return sorted({attachment.digest for attachment in attachments if not attachment.get_path(home).exists()})
