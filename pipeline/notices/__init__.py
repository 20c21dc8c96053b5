"""Defines notices, the messages that accompany a result. Each has a code, values and an optional next action.

Each module of this package holds the English and Chinese templates of one area. The command line appends the next step
as a sentence, and the web page shows it as a button.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from string import Formatter
from typing import Any, Generic, Literal, TypeVar

import msgspec

from pipeline.util import formatting

T = TypeVar("T")
Language = Literal["en", "zh"]

_TEMPLATES_BY_CODE: dict[str, "NoticeTemplate"] = {}


class Notice(msgspec.Struct):
    """A serializable message: the code of its template, the values to insert, and the suggested action."""

    code: str
    values: dict[str, Any] = {}
    action: str | None = None

    def format_text(self, language: Language = "en", get_session_name: Callable[[str], str] = str) -> str:
        """Return the message in `language`, without the next step. `get_session_name` maps an id to a label."""
        template = _get_template(self.code)
        return _NoticeFormatter(language, get_session_name).format(
            template.chinese if language == "zh" else template.english, **self.values
        )

    def __str__(self) -> str:
        """Return the English message followed by its next step, as the command line prints it."""
        next_step = _NoticeFormatter("en", str).format(_get_template(self.code).next_step, **self.values)
        return f"{self.format_text()} {next_step}".rstrip()


@dataclass(frozen=True)
class NoticeTemplate:
    """The English and Chinese `str.format` templates of one notice code. Calling it creates a `Notice`.

    `{n:count:session}` gives "2 sessions", `{n:size}` gives "1.5 MB", and `{id:session}` gives the front end's label
    for a session. A value that is itself a notice is formatted in the same language.
    """

    code: str
    english: str
    chinese: str
    # The id of the suggested action, which the web page maps to a button.
    action: str | None = None
    # The suggested action as a sentence, for the command line.
    next_step: str = ""

    def __post_init__(self) -> None:
        if _TEMPLATES_BY_CODE.setdefault(self.code, self) is not self:
            raise ValueError(f"Two notices have the code {self.code}")

    def __call__(self, **values: Any) -> Notice:
        return Notice(self.code, {key: _to_serializable(value) for key, value in values.items()}, self.action)


@dataclass(frozen=True)
class ApiResult(Generic[T]):
    """The data that an API function returns, with the notices that accompany it."""

    data: T
    notices: list[Notice] = field(default_factory=list)


@cache
def load_all_templates() -> dict[str, NoticeTemplate]:
    """Import every module of this package, and return all templates, keyed by code."""
    import pkgutil
    from importlib import import_module

    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        import_module(module.name)
    return _TEMPLATES_BY_CODE


def _get_template(code: str) -> NoticeTemplate:
    return _TEMPLATES_BY_CODE.get(code) or load_all_templates()[code]


def _to_serializable(value: Any) -> Any:
    return (
        value if value is None or isinstance(value, int | float | Notice) else formatting.replace_surrogates(str(value))
    )


class _NoticeFormatter(Formatter):
    def __init__(self, language: Language, get_session_name: Callable[[str], str]) -> None:
        self._language, self._get_session_name = language, get_session_name

    def format_field(self, value: Any, format_spec: str) -> Any:
        # A nested notice is a dict after it has been decoded from JSON.
        if isinstance(value, Notice | dict):
            return msgspec.convert(value, Notice).format_text(self._language, self._get_session_name)
        match format_spec.partition(":"):
            case "count", _, noun:
                return formatting.format_count(value, noun)
            case "size", _, _:
                return formatting.format_size(value)
            case "session", _, _:
                return self._get_session_name(value)
        return format(value, format_spec)
