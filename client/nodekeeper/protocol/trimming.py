"""Bring a message within its bounds, so that one bad value never stops the rest."""

from collections import defaultdict
from dataclasses import is_dataclass, replace
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from nodekeeper.protocol.bounds import NAME_LENGTH

Message = TypeVar("Message")
# Each validation error, with the part of its path that is still to be walked.
_Faults = list[tuple[tuple[Any, ...], ErrorDetails]]
# Validate several times, as the error for a list that is too long hides those of its items.
_ROUNDS = 4


class _Unfit(Exception):
    """Raised to drop the innermost list item or mapping entry that holds an invalid value."""


@cache
def codec(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def trim_to_bounds(message: Message) -> tuple[Message, list[str]]:
    """Returns what can be sent, and a line for each value that was left out or cut."""
    kind: Any = type(message)
    own, notes = codec(kind), list[str]()
    for _ in range(_ROUNDS):
        try:
            own.validate_python(own.dump_python(message, warnings=False))
            break
        except ValidationError as error:
            faults = [(item["loc"], item) for item in error.errors(include_input=False, include_url=False)]
            message = _mend(message, faults, notes, in_entry=False)
    return message, notes


def _mend(value: Any, faults: _Faults, notes: list[str], in_entry: bool) -> Any:
    if own := [error for place, error in faults if place in ((), ("[key]",))]:
        return _mend_itself(value, own[0], notes, in_entry)
    by_part: defaultdict[Any, _Faults] = defaultdict(list)
    for (part, *rest), error in faults:
        by_part[part].append((tuple(rest), error))
    if is_dataclass(value) and not isinstance(value, type):
        # In a union, each kind's errors are under its name.
        if (kind := type(value).__name__) in by_part:
            return _mend(value, by_part[kind], notes, in_entry)
        fields = by_part.keys() & vars(value)
        return replace(value, **{key: _mend(getattr(value, key), by_part[key], notes, in_entry) for key in fields})
    if isinstance(value, tuple):
        items = [_mend(item, by_part[n], notes, in_entry) if n in by_part else item for n, item in enumerate(value)]
        return getattr(value, "_make", tuple)(items)
    kept = dict(value if isinstance(value, dict) else enumerate(value))
    for key in by_part.keys() & kept.keys():
        try:
            kept[key] = _mend(kept[key], by_part[key], notes, in_entry=True)
        except _Unfit:
            del kept[key]
    return kept if isinstance(value, dict) else list(kept.values())


def _mend_itself(value: Any, error: ErrorDetails, notes: list[str], in_entry: bool) -> Any:
    place = ".".join(str(part)[:40] for part in error["loc"] if part != "[key]")
    notes.append(f"{place}: {error['msg']}")
    context = error.get("ctx", {})
    limit = context.get("max_length", context.get("le", context.get("ge", 0)))
    if error["type"] == "too_long" and not isinstance(value, tuple):
        return dict(list(value.items())[:limit]) if isinstance(value, dict) else value[:limit]
    # Long text is cut. A long name's entry is dropped, since a cut name could mean something else.
    if error["type"] == "string_too_long" and (limit > NAME_LENGTH or not in_entry):
        return value[:limit]
    if in_entry:
        raise _Unfit
    return limit if isinstance(value, int | float) else value
