"""Lengths of time: when one ends, and how to say one to a person."""

from schemas.fields import Period, format_time
from service.errors import invalid_field


def describe_span(seconds: float) -> str:
    for size, unit in ((86_400, "days"), (3_600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def end_of(period: Period, now: float) -> float:
    if period.until is not None and period.until <= now:
        raise invalid_field("until", f"is in the past; the time is {format_time(now)}")
    return period.until or now + period.ttl_seconds
