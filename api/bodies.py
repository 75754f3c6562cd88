"""Read a JSON body within the limits, and validate it without holding up the event loop."""

import asyncio
import hashlib
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel
from starlette.requests import ClientDisconnect, Request

from api.outlines import check_outline, too_deep
from api.validation import validate, validate_large
from schemas import limits
from schemas.errors import Code
from service.errors import ServiceError, invalid_field

_SMALL_BYTES = 16 * 1024
_LARGE_BYTES = 1024 * 1024
_FEW_VALUES = 20_000
_DIGESTED_AT_ONCE = 1_000
# One thread, so that only one large body at a time is spread out in memory.
_PARSER = ThreadPoolExecutor(1, "parse")


async def read_body(request: Request) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limits.BODY_BYTES:
        raise _too_large()
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limits.BODY_BYTES:
                raise _too_large()
    except ClientDisconnect:
        raise ServiceError(Code.INVALID_JSON, "body: the connection closed before all of it had arrived.") from None
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    # A web page can post a form to any site, but not this type.
    if size and media_type != "application/json" and not re.fullmatch(r"application/\S+\+json", media_type):
        raise ServiceError(Code.UNSUPPORTED_MEDIA_TYPE, "Content-Type: send `Content-Type: application/json`.")
    return b"".join(chunks)


def _too_large() -> ServiceError:
    limit = limits.BODY_BYTES // 2**20
    return ServiceError(Code.BODY_TOO_LARGE, f"body: the limit is {limit} MiB; send it in several requests.")


async def parse_body(raw: bytes, model: type[BaseModel], fingerprint: bool) -> tuple[BaseModel, str]:
    """Returns the model and, if asked, a digest that ignores spacing and the order of keys."""
    if len(raw) <= _SMALL_BYTES:
        return _parse(raw, model, fingerprint)
    return await asyncio.get_running_loop().run_in_executor(_PARSER, _parse, raw, model, fingerprint)


def _parse(raw: bytes, model: type[BaseModel], fingerprint: bool) -> tuple[BaseModel, str]:
    value, large = _decode(raw), raw.count(b",") > _FEW_VALUES
    parsed = (validate_large if large else validate)(model, value)
    if not fingerprint:
        return parsed, ""
    digest = hashlib.sha256()
    for piece in _sorted_json(value) if large else [json.dumps(value, sort_keys=True)]:
        digest.update(piece.encode())
    return parsed, digest.hexdigest()


def _sorted_json(value: Any) -> Iterator[str]:
    """What `json.dumps` writes with `sort_keys`, in pieces, so that other threads get to run."""
    if not (isinstance(value, dict) and value):
        yield json.dumps(value, sort_keys=True)
        return
    for number, (key, member) in enumerate(sorted(value.items())):
        yield f"{', ' if number else '{'}{json.dumps(key)}: "
        if isinstance(member, list) and member:
            for start in range(0, len(member), _DIGESTED_AT_ONCE):
                yield ", " if start else "["
                yield json.dumps(member[start : start + _DIGESTED_AT_ONCE], sort_keys=True)[1:-1]
            yield "]"
        else:
            yield json.dumps(member, sort_keys=True)
    yield "}"


def _decode(raw: bytes) -> Any:
    try:
        # Windows tools write a BOM, or UTF-16.
        encoding = json.detect_encoding(raw)
        text = raw.decode(encoding)
        check_outline(raw if encoding.startswith("utf-8") else text.encode())
        # This parser lets NaN and lone surrogates through, so that validation can name their field.
        return json.loads(text, object_hook=Interner() if len(raw) > _LARGE_BYTES else None)
    except json.JSONDecodeError as error:
        problem = f"not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
    except UnicodeError:
        problem = "not UTF-8 text"
    except ValueError:
        problem = "a number in it has too many digits"
    except RecursionError:
        raise too_deep() from None
    raise invalid_field("body", problem, Code.INVALID_JSON)


class Interner:
    """Makes equal bundles one object. Being Python, it also lets other threads run during a long parse."""

    def __init__(self) -> None:
        self._seen: dict[str, dict[str, Any]] = {}

    def __call__(self, value: dict[str, Any]) -> dict[str, Any]:
        if len(value) > limits.KEYS_PER_SHAPE:
            return value
        for item in value.values():
            if type(item) not in (int, float):
                return value
        return self._seen.setdefault(repr(value), value) if len(self._seen) < 20_000 else value
