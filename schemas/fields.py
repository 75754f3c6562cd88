"""Field types and base classes shared by the wire models."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    WithJsonSchema,
)

from schemas import limits

NO_NUL = r"^[^\x00]*$"
_YEAR_2200 = 7_258_118_400
# A smaller number (before 1973) is taken for a mistake: a duration, or a date written like 20270304.
_LEAST_UNIX_TIME = 100_000_000
_TIME_FORMS = "a time like 2026-01-31T12:00:00Z, or Unix seconds like 1769860800"
# A "+" typed into a query string arrives as a space.
_LOST_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$")


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def is_too_small_for_time(value: Any) -> bool:
    try:
        return 0 < float(value) < _LEAST_UNIX_TIME
    except (TypeError, ValueError, OverflowError):
        return False


def parse_time(value: Any) -> float:
    """Read an RFC 3339 time, or Unix seconds, as Unix seconds. 0 is let through, as "since always" or "over"."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("must be a time like 2026-01-31T12:00:00Z")
    seconds: float
    try:
        seconds = float(value) if isinstance(value, str) else value
    except ValueError:
        seconds = _parse_rfc3339(str(value))
    else:
        if is_too_small_for_time(seconds):
            raise ValueError(f"must be {_TIME_FORMS}; not seconds from now, or a date without dashes")
    if not 0 <= seconds < _YEAR_2200:
        raise ValueError(f"must be between the years 1970 and 2200: {_TIME_FORMS}, not milliseconds")
    return float(seconds)


def _parse_rfc3339(text: str) -> float:
    try:
        moment = datetime.fromisoformat(_LOST_PLUS.sub(r"\1+\2", text.strip().upper()))
    except ValueError:
        raise ValueError("must be a time like 2026-01-31T12:00:00Z") from None
    if moment.tzinfo is None:
        raise ValueError("has no time zone; add Z for UTC, or an offset like +02:00")
    return moment.timestamp()


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _plain_number(value: float) -> int | float:
    return int(value) if value == int(value) and value < 2**53 else value


_DATE_TIME = WithJsonSchema({"type": "string", "format": "date-time"})
NOT_BOOLEAN = BeforeValidator(_refuse_boolean)

# Times are Unix seconds everywhere inside the service, and RFC 3339 on the wire.
Time = Annotated[float, PlainSerializer(format_time, when_used="json"), _DATE_TIME]
TimeInput = Annotated[float, BeforeValidator(parse_time), _DATE_TIME]
# Languages that have no null for a number send 0 for one that was not set.
OccurredAt = Annotated[TimeInput | None, AfterValidator(lambda seconds: seconds or None)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=limits.NAME_LENGTH, pattern=NO_NUL)]
Reason = Annotated[str, StringConstraints(max_length=limits.REASON_LENGTH, pattern=NO_NUL)]
Seconds = Annotated[float, Field(gt=0, le=limits.TTL_SECONDS, allow_inf_nan=False), NOT_BOOLEAN]
Number = Annotated[float, PlainSerializer(_plain_number), WithJsonSchema({"type": "number"})]


def _check_grain(amount: float) -> float:
    if 0 < amount < 0.0001:
        raise ValueError("is below Ray's smallest amount; use 0, or at least 0.0001")
    return amount


Amount = Annotated[float, Field(strict=True, ge=0, le=limits.AMOUNT, allow_inf_nan=False), AfterValidator(_check_grain)]


class Request(BaseModel):
    """A body in which an unknown field is an error, so that a typing mistake is not ignored."""

    model_config = ConfigDict(extra="forbid")


class Period(Request):
    ttl_seconds: Seconds = 3_600
    until: TimeInput | None = Field(None, description="The same as a time. It wins if both are given.")
    reason: Reason = ""


class Reply(BaseModel):
    model_config = ConfigDict(from_attributes=True, json_schema_serialization_defaults_required=True)


Item = TypeVar("Item")


class Page(Reply, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = Field(None, description="Pass as `cursor` for the next page; null on the last.")


def example(value: dict[str, Any]) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [value]})
