"""Parses the durations, dates and times that users type into milliseconds. Dates are in local time."""

import re
from datetime import datetime, timedelta

from pipeline.notices import policy as notices
from pipeline.notices.errors import InvalidInputError
from pipeline.util.clock import DAY_MS, HOUR_MS, MINUTE_MS, now_ms

_UNIT_MS = {
    "min": MINUTE_MS,
    "h": HOUR_MS,
    "d": DAY_MS,
    "w": 7 * DAY_MS,
    "mo": 31 * DAY_MS,
    "y": 366 * DAY_MS,
    "": DAY_MS,
}
_DURATION = re.compile(
    r"(\d{1,6}(?:\.\d+)?) *"
    r"(?:(min)(?:ute)?s?|(h)(?:ours?)?|(d)(?:ays?)?|(w)(?:eeks?)?|(mo)(?:nths?)?|(y)(?:ears?)?|(m))?",
    re.IGNORECASE,
)
_YEAR_MONTH = re.compile(r"(\d{4})[-/.年](\d{1,2})月?")
_YEAR_MONTH_DAY = re.compile(r"(\d{4})[-/.年](\d{1,2})[-/.月](\d{1,2})日?")


def parse_duration(text: str) -> int:
    """Return the milliseconds in a duration such as `30d`, `12h` or `2 weeks`. A bare number is days.

    A month is 31 days and a year is 366. Raise InvalidInputError for other text, and for the ambiguous unit `m`.
    """
    match = _DURATION.fullmatch(text.strip())
    if not match:
        raise InvalidInputError(notices.NOT_A_DURATION(text=text))
    unit = "".join(match.groups("")[1:]).lower()
    if unit == "m":
        raise InvalidInputError(notices.MINUTES_OR_MONTHS(number=match[1]))
    return int(float(match[1]) * _UNIT_MS[unit])


def parse_cutoff(text: str) -> int:
    """Return the epoch milliseconds for an age such as `30d`, or for a date such as `2026-08`.

    Raise InvalidInputError for other text, and for a number such as `2026`, which could be days or a year.
    """
    text = text.strip()
    if re.fullmatch(r"(?:19|20)\d\d", text):
        raise InvalidInputError(notices.DAYS_OR_YEAR(number=text))
    if re.match(r"\d{4}[-/年]|\d{4}\.\d\d?(?:$|\.)|\d{12}", text):
        return parse_time(text)
    return now_ms() - parse_duration(text)


def parse_time(text: str, *, end_of_day: bool = False) -> int:
    """Return the epoch milliseconds for a month, a date, a date and time, a timestamp, `7d` (ago) or `+7d` (ahead).

    With `end_of_day`, a month or a date gives its last millisecond. Raise InvalidInputError for other text.
    """
    text = text.strip()
    if re.fullmatch(r"\d{12,13}", text):
        return int(text)
    if text[-1:].isalpha() and _DURATION.fullmatch(duration := text.lstrip("+-")):
        return now_ms() + parse_duration(duration) * (1 if text.startswith("+") else -1)
    iso_text = _YEAR_MONTH_DAY.sub(lambda date: f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}", text.upper(), count=1)
    try:
        if month := _YEAR_MONTH.fullmatch(text):
            parsed_time = datetime(int(month[1]), int(month[2]), 1)
            period_end = (parsed_time + timedelta(days=31)).replace(day=1)
        else:
            parsed_time = datetime.fromisoformat(iso_text)
            period_end = parsed_time + timedelta(days=1)
        if end_of_day and len(iso_text) <= len("2027-01-31"):
            parsed_time = period_end - timedelta(milliseconds=1)
        return round(parsed_time.timestamp() * 1000)
    except (ValueError, OverflowError, OSError):
        raise InvalidInputError(notices.NOT_A_TIME(text=text)) from None
