"""Days of the week, times of day and time zones, as people write them."""

import re
from functools import cache
from typing import Any
from zoneinfo import available_timezones

_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAYS = tuple(name[:3] for name in _NAMES)


def read_day(text: str) -> str:
    word = text.strip().lower()
    if len(word) < 3 or not any(name.startswith(word) for name in _NAMES):
        raise ValueError(f"must be one of {', '.join(DAYS)}")
    return word[:3]


def read_time_of_day(value: Any) -> str:
    found = re.fullmatch(r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)", str(value).strip())
    if not found:
        raise ValueError('must be a time on the 24-hour clock, such as "09:00" or "18:30"')
    return f"{found[1]:0>2}:{found[2]}"


def read_time_zone(text: str) -> str:
    if (name := _time_zones().get(text.strip().lower())) is None:
        raise ValueError("must be the name of a time zone, such as Europe/Berlin or UTC")
    return name


@cache
def _time_zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
