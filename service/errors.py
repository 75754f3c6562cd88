"""The errors that reach a caller or an operator."""

from typing import Any

from pydantic_core import ErrorDetails

from nodekeeper.base.errors import TryLater
from schemas.errors import Code
from schemas.fields import NO_NUL


class ServiceError(Exception):
    """A request that is refused. `extra` becomes further members of the reply."""

    def __init__(self, code: Code, detail: str, **extra: Any) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.extra = extra


class SetupError(Exception):
    """The service cannot start or reload as it is set up. The message names the fix."""


def field_path(location: tuple[int | str, ...]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in location if part != "[key]")
    return "".join(parts).removeprefix(".")


def explain(error: ErrorDetails) -> str:
    """Word one of Pydantic's errors. It never repeats the input, which may be huge or secret."""
    context = error.get("ctx", {})
    match error["type"]:
        case "string_pattern_mismatch" if context["pattern"] == NO_NUL:
            return "must not contain a NUL character"
        case "string_unicode":
            return "is not valid Unicode text"
        case "too_long":
            return f"has too many items; the limit is {context['max_length']:,}"
        case "string_too_long":
            return f"is too long; the limit is {context['max_length']:,} characters"
        case "missing":
            return "is required"
        case "extra_forbidden":
            return "is not a known field; check its spelling or remove it"
        case "model_type" | "model_attributes_type" | "dict_type":
            return "must be an object of keys and values"
    return error["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)


def invalid(errors: list[ErrorDetails]) -> ServiceError:
    shown = [{"field": field_path(item["loc"]) or "body", "message": explain(item)} for item in errors[:20]]
    detail = "; ".join(f"{item['field']}: {item['message']}" for item in shown[:5])
    if len(errors) > 5:
        detail += f"; and {len(errors) - 5} more"
    past_limit = errors[0]["type"] in ("too_long", "string_too_long", "less_than_equal", "limit")
    return ServiceError(Code.LIMIT_EXCEEDED if past_limit else Code.INVALID_REQUEST, detail, errors=shown)


def invalid_field(field: str, message: str, code: Code = Code.INVALID_REQUEST) -> ServiceError:
    return ServiceError(code, f"{field}: {message}", errors=[{"field": field, "message": message}])


def unknown_cluster(name: str) -> ServiceError:
    detail = f"cluster: {name!r} has not been written to yet; GET /v1/clusters lists the others."
    return ServiceError(Code.UNKNOWN_CLUSTER, detail)


def cluster_removed(name: str) -> ServiceError:
    return ServiceError(Code.CLUSTER_REMOVED, f"cluster: {name!r} was removed; only a new head brings it back.")


class Unavailable(ServiceError, TryLater):
    """An outage, as a caller is told of it."""


class DatabaseUnavailable(Unavailable):
    def __init__(self, cause: str) -> None:
        super().__init__(
            Code.DATABASE_UNAVAILABLE,
            "The database is unavailable, busy or full. Send the request again, with the same Idempotency-Key.",
        )
        self.cause = cause
