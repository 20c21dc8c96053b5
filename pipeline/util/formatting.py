"""Formats and sanitizes text for every front end."""

import re

_CONTROL_CHARACTERS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
# What follows the escape character in a colour or cursor code.
CONTROL_SEQUENCE = r"\[[0-?]*+[ -/]*+[@-~]"
_TERMINAL_CONTROL = re.compile(rf"\x1b{CONTROL_SEQUENCE}|[{_CONTROL_CHARACTERS}]")
_PRINTABLE_ASCII = bytes([*b"\t\n", *range(0x20, 0x7F)])
_SURROGATE = re.compile("[\ud800-\udfff]")


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the English `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_size(size: float) -> str:
    """Format `size`, in bytes, with a binary unit from B to TB."""
    if size < 1024:
        return f"{size:.0f} B"
    for unit in ("KB", "MB", "GB"):
        size /= 1024
        if size < 1024:
            return f"{size:.1f} {unit}"
    return f"{size / 1024:.1f} TB"


def format_disk_change(packed_count: int, freed_bytes: int) -> str:
    """Describe how many sessions were packed and how disk usage changed. `freed_bytes` may be negative."""
    change = "fell" if freed_bytes >= 0 else "grew"
    summary = f"Disk use {change} by {format_size(abs(freed_bytes))}, index included."
    return f"Packed {format_count(packed_count, 'session')}. {summary}" if packed_count else summary


def strip_control_characters(text: str) -> str:
    """Remove escape sequences and control characters from `text`, except for newlines and tabs."""
    is_plain = not text.encode().translate(None, _PRINTABLE_ASCII) if text.isascii() else text.isprintable()
    return text if is_plain else _TERMINAL_CONTROL.sub("", text)


def to_single_line(text: str) -> str:
    """Return `text` as one line without control characters."""
    return text if text.isprintable() else strip_control_characters(" ".join(text.split()))


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates in `text` with U+FFFD, because neither UTF-8 nor SQLite can store them."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def escape_markdown(text: str) -> str:
    """Return `text` as one line that Markdown renders literally."""
    return re.sub(r"([\\`*_\[\]<>|#&~!@$])", r"\\\1", to_single_line(text))
