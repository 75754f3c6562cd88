"""Lengths of time: when one ends, and how to say one to a person."""

from nodekeeper.base.durations import format_duration
from schemas.fields import Period, format_time
from service.errors import invalid_field

__all__ = ["end_of", "format_duration"]


def end_of(period: Period, now: float) -> float:
    if period.until is not None and period.until <= now:
        raise invalid_field("until", f"is in the past; the time is {format_time(now)}")
    return period.until or now + period.ttl_seconds
