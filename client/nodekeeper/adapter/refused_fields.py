"""Take out of the autoscaler's report the fields that the service has refused, and name them in it."""

from typing import Any

# The service's error cuts each key to this length.
_SHOWN = 80
_NAMED = 20


def without_refused(report: dict[str, Any], refusal: dict[str, Any]) -> dict[str, Any]:
    """The report is returned unchanged if the refusal names none of its fields."""
    rest, errors = report, refusal.get("errors", [])
    for error in errors:
        rest = _without(rest, error["field"])
    if rest == report or any(error["field"].startswith("left_out") for error in errors):
        return rest
    named = [f"{error['field']}: {error['message']}" for error in errors]
    return {**rest, "left_out": [*report.get("left_out", []), *named][:_NAMED]}


def _without(mapping: dict[str, Any], field: str) -> dict[str, Any]:
    """`field` is keys with dots between them, and a key may have dots of its own."""
    matching = (key for key in mapping if f"{field}.".startswith((f"{key[:_SHOWN]}.", f"{key[:_SHOWN]}[")))
    if (key := max(matching, key=len, default=None)) is None:
        return mapping
    if (inner := field[len(key[:_SHOWN]) + 1 :]) and isinstance(mapping[key], dict):
        return {**mapping, key: _without(mapping[key], inner)}
    return {other: value for other, value in mapping.items() if other != key}
