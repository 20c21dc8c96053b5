"""Finds the dates that a question mentions, in English and in Chinese, and converts them to periods in local time."""

import re
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from typing import NamedTuple

from pipeline.util import clock

# The first day of a period, and the day after its last.
_DayRange = tuple[date, date]
_Parser = Callable[[re.Match[str], date], _DayRange]

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_PREFIXES = [name[:3] for name in _MONTH_NAMES.split()]
_CHINESE_DIGITS = "〇一二三四五六七八九"
_ENGLISH_NUMBERS = ("a", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_UNITS = {"天": "day", "周": "week", "週": "week", "星期": "week", "礼拜": "week", "禮拜": "week", "月": "month"}
# The number of days, weeks, months or years before the current one.
_OFFSETS = {
    **dict.fromkeys(("this", "today", "今", "本", "这", "這"), 0),
    **dict.fromkeys(("last", "yesterday", "昨", "上", "去"), 1),
    **dict.fromkeys(("前", "上上"), 2),
}
_MONTH = rf"(?P<month>{'|'.join((*_MONTH_NAMES.split(), *_MONTH_PREFIXES, 'sept'))})\b"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b", r"(?P<year>20\d\d)(?!\d)"
_CHINESE_NUMBER = r"(?:\d\d?|[一二两兩三四五六七八九十]{1,3})"
_CHINESE_WEEK = "周|週|星期|礼拜|禮拜"


class Period(NamedTuple):
    """A range of epoch milliseconds, from `start` to `end` inclusive."""

    start: int
    end: int


class DateMention(NamedTuple):
    """A date as the question spells it, and the period that it denotes."""

    text: str
    period: Period


def find_date_mentions(question: str) -> Iterator[DateMention]:
    """Yield the valid dates in `question`. A date without a year is its latest occurrence up to today."""
    today = datetime.fromtimestamp(clock.now_ms() / 1000).date()
    for required_pattern, pattern, parse_range in _FORMATS:
        # Compiling every pattern would add milliseconds to each search.
        for match in re.finditer(pattern, question, _FLAGS) if re.search(required_pattern, question, _FLAGS) else ():
            try:
                start, end = map(_to_milliseconds, parse_range(match, today))
            except (ValueError, OverflowError, OSError):
                continue
            question = question.replace(match[0], " ")
            yield DateMention(match[0], Period(start, end - 1))


def _to_milliseconds(day: date) -> int:
    return int(datetime(day.year, day.month, day.day).timestamp() * 1000)


def _parse_number(text: str) -> int:
    """Return the value of digits, an English number or month name, or a Chinese number below 100."""
    text = text.lower().replace("两", "二").replace("兩", "二")
    if text.isdigit():
        return int(text)
    if text in _ENGLISH_NUMBERS:
        return max(_ENGLISH_NUMBERS.index(text), 1)
    if text.isascii():
        return _MONTH_PREFIXES.index(text[:3]) + 1
    tens, has_tens, ones = text.rpartition("十")
    return (10 * _CHINESE_DIGITS.index(tens or "一") if has_tens else 0) + _CHINESE_DIGITS.index(ones or "〇")


def _get_month_start(year: int, month: int) -> date:
    """Return the first day of `month`, which may lie outside 1 to 12, counted from January of `year`."""
    return date(year + (month - 1) // 12, (month - 1) % 12 + 1, 1)


def _parse_calendar_date(match: re.Match[str], today: date) -> _DayRange:
    fields = match.groupdict()
    month, day = _parse_number(fields["month"]), _parse_number(fields.get("day") or "1")
    qualifier = (fields.get("qualifier") or "").lower()
    if fields.get("year"):
        year = int(fields["year"])
    elif fields.get("offset"):
        year = today.year - _OFFSETS[fields["offset"].lower()]
    else:
        is_previous_year = (month, day) > (today.month, today.day) or (qualifier == "last" and month == today.month)
        year = today.year - is_previous_year
    start = date(year, month, day)
    return start, start + timedelta(days=1) if fields.get("day") else _get_month_start(year, month + 1)


def _parse_ambiguous_date(match: re.Match[str], _today: date) -> _DayRange:
    """Parse a date with the year last. With slashes the month is first, unless that number exceeds 12."""
    first, second = int(match["first"]), int(match["second"])
    is_month_first = second > 12 or (match["separator"] == "/" and first <= 12)
    start = date(int(match["year"]), *((first, second) if is_month_first else (second, first)))
    return start, start + timedelta(days=1)


def _parse_year(match: re.Match[str], _today: date) -> _DayRange:
    return date(int(match["year"]), 1, 1), date(int(match["year"]) + 1, 1, 1)


def _parse_relative_date(match: re.Match[str], today: date) -> _DayRange:
    fields = match.groupdict()
    unit = (fields.get("unit") or "day").lower()
    unit = _UNITS.get(unit, unit)
    if count_text := fields.get("count"):
        # "Three weeks ago" is approximate, so the period includes both adjacent units.
        count = _parse_number(count_text)
        return _get_unit_start(unit, count + 1, today), _get_unit_start(unit, count - 2, today)
    count = _OFFSETS[fields["offset"].lower()]
    return _get_unit_start(unit, count, today), _get_unit_start(unit, count - 1, today)


def _get_unit_start(unit: str, count: int, today: date) -> date:
    """Return the first day of the day, week, month or year that is `count` before the one of `today`."""
    if unit == "day":
        return today - timedelta(days=count)
    if unit == "week":
        return today - timedelta(days=today.weekday(), weeks=count)
    if unit == "month":
        return _get_month_start(today.year, today.month - count)
    return date(today.year - count, 1, 1)


# With re.ASCII, a Chinese character is a word boundary.
_FLAGS = re.IGNORECASE | re.ASCII
_ANY_MONTH, _ENGLISH_UNIT = rf"\b(?:{'|'.join(_MONTH_PREFIXES)})", "(?P<unit>day|week|month|year)"
# Each format has a cheap pattern that it implies, its own pattern and its parser. Specific formats come first.
_FORMATS: tuple[tuple[str, str, _Parser], ...] = (
    ("20", rf"(?<![\w./-]){_YEAR}[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?))?\b", _parse_calendar_date),
    ("20", rf"(?<![\w./-])(?P<first>\d\d?)(?P<separator>[./-])(?P<second>\d\d?)[./-]{_YEAR}", _parse_ambiguous_date),
    (
        "月",
        rf"(?:{_YEAR} ?年|(?P<offset>[今去前])年)?的? ?(?<!\d)(?P<month>{_CHINESE_NUMBER}) ?月份?"
        rf"(?: ?(?P<day>{_CHINESE_NUMBER}) ?[日号號])?",
        _parse_calendar_date,
    ),
    (_ANY_MONTH, rf"\b{_DAY} (?:of )?{_MONTH}(?:,? {_YEAR})?", _parse_calendar_date),
    (_ANY_MONTH, rf"\b{_MONTH}\.? {_DAY}(?:,? {_YEAR})?", _parse_calendar_date),
    (_ANY_MONTH, rf"\b{_MONTH},? (?:of )?{_YEAR}", _parse_calendar_date),
    (_ANY_MONTH, rf"\b{_MONTH},? (?:of )?(?P<offset>last|this) year\b", _parse_calendar_date),
    # A month name alone may be a verb or a person.
    (_ANY_MONTH, rf"\b(?P<qualifier>last|in|during|around|early|mid|late|end of)[ -]{_MONTH}", _parse_calendar_date),
    ("20", rf"(?:\bin |(?=\d+ ?年)\b){_YEAR}(?: ?年)?", _parse_year),
    ("ago", rf"\b(?P<count>\d\d?|{'|'.join(_ENGLISH_NUMBERS)}) {_ENGLISH_UNIT}s? ago\b", _parse_relative_date),
    ("last|this", r"\b(?P<offset>last|this) (?P<unit>week|month|year)\b", _parse_relative_date),
    ("day", r"\b(?P<offset>today|yesterday)\b", _parse_relative_date),
    (
        "前",
        rf"(?<!\d)(?P<count>{_CHINESE_NUMBER}) ?[个個]?(?P<unit>[天月年]|{_CHINESE_WEEK})[之以]?前",
        _parse_relative_date,
    ),
    ("[上本这這]", rf"(?P<offset>上上|[上本这這])[个個]?(?P<unit>月|{_CHINESE_WEEK})(?!期)", _parse_relative_date),
    ("[天年]", "(?<![之以当當目提])(?P<offset>[今昨前](?=天)|[今去前](?=年))(?P<unit>[天年])", _parse_relative_date),
)
