"""Check JSON's limits by its punctuation, since parsing can take fifty times its size, and holds the GIL."""

import re
from collections.abc import Iterator

from schemas import limits
from schemas.errors import Code
from service.errors import ServiceError, invalid_field

_PIECE_BYTES = 128 * 1024
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b'"[]{}'))
_ALL_BUT_PUNCTUATION = bytes(set(_ALL_BUT_BRACKETS) - set(b":,"))
_ONE_KIND_OF_BRACKET = bytes.maketrans(b"{}", b"[]")
_INNERMOST = re.compile(rb"\[:*+\]")


def check_json_limits(raw: bytes) -> None:
    marks = raw.count(b"[") + raw.count(b"{")
    may_be_wide = marks + raw.count(b",") >= limits.JSON_KEYS
    if marks <= limits.JSON_DEPTH and not may_be_wide:
        return
    punctuation = b"".join(_outside_strings(raw, _ALL_BUT_PUNCTUATION if may_be_wide else _ALL_BUT_BRACKETS))
    _check_depth(punctuation.translate(None, b":,"))
    if may_be_wide:
        _check_totals(punctuation)
        _check_keys(punctuation.replace(b",", b""))


def too_deep() -> ServiceError:
    return _past_limit(f"{limits.JSON_DEPTH} levels of nesting")


def _past_limit(limit: str) -> ServiceError:
    return invalid_field("body", f"the limit is {limit}", Code.LIMIT_EXCEEDED)


def _pieces(text: bytes) -> Iterator[bytes]:
    for start in range(0, len(text), _PIECE_BYTES):
        yield text[start : start + _PIECE_BYTES]


def _outside_strings(raw: bytes, dropped: bytes) -> Iterator[bytes]:
    in_string, unescaped = 0, raw.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in raw else raw
    for piece in _pieces(unescaped):
        parts = piece.translate(_ONE_KIND_OF_BRACKET, dropped).replace(b'""', b"").split(b'"')
        yield b"".join(parts[in_string::2])
        in_string = (in_string + len(parts) - 1) % 2


def _check_depth(brackets: bytes) -> None:
    # Each pass peels off the innermost level.
    for _ in range(limits.JSON_DEPTH):
        if len(peeled := brackets.replace(b"[]", b"")) == len(brackets):
            return
        brackets = peeled
    if b"[]" in brackets:
        raise too_deep()


def _check_totals(punctuation: bytes) -> None:
    if (containers := punctuation.count(b"[")) > limits.JSON_CONTAINERS:
        raise _past_limit(f"{limits.JSON_CONTAINERS:,} objects and lists; send it in several requests")
    values = punctuation.count(b",") + containers - punctuation.count(b"[]")
    if values - punctuation.count(b":") > limits.JSON_ITEMS:
        raise _past_limit(f"{limits.JSON_ITEMS:,} items in all of its lists; send it in several requests")


def _check_keys(punctuation: bytes) -> None:
    """Count each object's keys as colons, which become adjacent as nested values are removed."""
    too_many, still_open = b":" * (limits.JSON_KEYS + 1), b""
    for piece in _pieces(punctuation):
        still_open, peeled = still_open + piece, 1
        while peeled:
            if too_many in still_open:
                raise _past_limit(f"{limits.JSON_KEYS:,} keys in one object")
            still_open, peeled = _INNERMOST.subn(b"", still_open)
