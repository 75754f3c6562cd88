"""When a period that a caller has given ends."""

from schemas.fields import Period, format_time
from service.errors import invalid_field


def end_of(period: Period, now: float) -> float:
    if period.until is not None and period.until <= now:
        raise invalid_field("until", f"is in the past; the time is {format_time(now)}")
    return period.until or now + period.ttl_seconds
