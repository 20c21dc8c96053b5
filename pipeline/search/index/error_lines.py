"""Extracts the error lines of a tool's output, which users later paste into a search."""

import re
from collections.abc import Iterator

from ahocorasick_rs import AhoCorasick, MatchKind

from pipeline.dsh.conversation import Message
from pipeline.util import credentials, formatting
from pipeline.util.multi_pattern import MultiPatternMatcher

_MAX_LINE_COUNT, _MAX_LINE_LENGTH = 8, 300
# The number of characters that are scanned at each end of a long output.
_SCAN_LENGTH = 1 << 17
# These tools return the contents of files or pages, whose errors are not the session's.
_QUOTING_TOOLS = frozenset({"read", "grep", "glob", "skill", "edit", "write", "web_search", "web_fetch"})
# The lower-case prefix of each error marker, and the pattern that must follow it.
_ERROR_WORDS = {
    "err": r"(?:or(?: ?[:\[\]]| [a-z]*\d|(?<![^\n]error) )|!|_|no\b)",
    "exception": r"(?::| in\b)",
    "fail": r"(?:ed|ure|:|(?<![^\n]fail)\b)",
    "fatal": r"\b",
    "fault": r"\b(?<!default)",
    **dict.fromkeys(
        ("econn", "enoent", "eacces", "panic", "denied", "refused", "timed out", "undefined reference"), ""
    ),
    **dict.fromkeys(("cannot ", "could not ", "not found", "not recognized", "not permitted", "no such"), ""),
    **dict.fromkeys(("错误", "失败", "异常", "无法"), ""),
}
_ERROR = re.compile("|".join(start + rest for start, rest in _ERROR_WORDS.items()))
_ERROR_PREFIXES = AhoCorasick(list(_ERROR_WORDS), MatchKind.LeftmostFirst)
# Masking all output would be too slow. Without a failure or one of these markers, only the tail is scanned.
_ERROR_MARKERS = MultiPatternMatcher(
    (
        *("ERR", "FAIL", "[stderr]", "错误", "失败"),
        *(f"{ending}:" for ending in ("rror", "tion", "atal", "anic", "iled", "lure")),
        *(f"{digit}]:" for digit in range(10)),
        *(f": {start}" for start in ("error", "No such", "Permission", "command not", "not found", "Cannot", "cannot")),
    )
)
_TAIL_LENGTH = 120
_EXIT_CODE = re.compile(r"exit code:? -?[1-9]")


def extract_error_lines(output: Message) -> str:
    """Return at most _MAX_LINE_COUNT masked error lines of `output`, or "" if it shows no error."""
    text = output.text
    if output.tool in _QUOTING_TOOLS and not output.failed:
        return ""
    has_failed = output.failed or _EXIT_CODE.search(text, len(text) - 100)
    if not (has_failed or _may_contain_error(text)):
        return ""
    # Mask before truncating, because a truncated credential may no longer be recognized.
    text = credentials.mask_credentials(text)
    if len(text) > 2 * _SCAN_LENGTH:
        text = f"{text[:_SCAN_LENGTH]}\n{text[-_SCAN_LENGTH:]}"
    lines = list(_find_error_lines(text))
    if has_failed:
        # The cause of a failure is at the start or the end of the output, whatever its wording.
        lines = [text[:2000].strip().partition("\n")[0], *lines, *text[-2000:].strip().split("\n")[-3:]]
    lines = list(filter(None, dict.fromkeys(line[:_MAX_LINE_LENGTH].strip() for line in lines)))
    del lines[_MAX_LINE_COUNT // 2 : -(_MAX_LINE_COUNT // 2)]
    return formatting.strip_control_characters("\n".join(lines))


def _may_contain_error(text: str) -> bool:
    return _ERROR_MARKERS.matches_any(text.encode()) or any(_find_error_lines(text[-_TAIL_LENGTH:]))


def _find_error_lines(text: str) -> Iterator[str]:
    """Yield each line of `text` that has an error marker, truncated around its first marker."""
    # İ is the only letter whose lower case is longer, which would shift the offsets.
    lowered, line_end = text.replace("İ", "i").lower(), 0
    # Matching _ERROR only where a prefix occurs is ten times faster than searching with it.
    for _, offset, _ in _ERROR_PREFIXES.find_matches_as_indexes(lowered):
        if offset >= line_end and _ERROR.match(lowered, offset):
            start = max(text.rfind("\n", 0, offset) + 1, offset - _MAX_LINE_LENGTH // 2)
            yield text[start : start + _MAX_LINE_LENGTH].partition("\n")[0]
            line_end = text.find("\n", offset) + 1 or len(text)
