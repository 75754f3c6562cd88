"""Read a JSON body within the limits, and validate it without holding up the event loop or filling the memory."""

import asyncio
import hashlib
import json
import re
from collections.abc import AsyncIterator, Hashable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from pydantic import BaseModel
from starlette.requests import ClientDisconnect, Request

from api.json_limits import check_json_limits, too_deep
from api.validation import validate, validate_large
from schemas import limits
from schemas.errors import Code
from service.database.shares import Shares
from service.database.threads import Threads
from service.errors import ServiceError, invalid_field

_SMALL_BYTES = 16 * 1024
_SLIGHT_BYTES = 512 * 1024
_LARGE_BYTES = 1024 * 1024
# An update takes as much memory as one of this length, however few fields it gives.
_OBJECT_BYTES = 300
_FEW_VALUES = 20_000


class Intake:
    """A body takes many times its size until its write is committed. So all but small ones wait their turn, unread."""

    def __init__(self) -> None:
        largest = limits.BODY_BYTES
        # Apart from the other, so that a slow sender keeps nobody from being parsed.
        self._arriving = Shares("large bodies", 3 * largest, each=largest, slight=_SLIGHT_BYTES)
        self._in_use = Shares("large bodies", largest, each=largest // 2, slight=_SLIGHT_BYTES)
        self._parsers = Threads("parse", 3)

    async def take(
        self,
        request: Request,
        model: type[BaseModel],
        owner: Hashable,
        held: AsyncExitStack,
        *,
        vital: bool,
        fingerprint: bool,
    ) -> tuple[BaseModel | None, str]:
        """Returns the model and, if asked, a digest that ignores spacing and the order of keys.

        Close `held` when the model is no longer needed. A `vital` body is never refused for its wait.
        """
        declared = request.headers.get("content-length", "")
        size = int(declared) if declared.isdecimal() else limits.BODY_BYTES
        if size > limits.BODY_BYTES:
            raise _too_large()
        chunks, raw = request.stream(), bytearray()
        if await _receive(chunks, raw, _SMALL_BYTES):
            _check_type(request, raw)
            return _parse(bytes(raw), model, fingerprint) if raw else (None, "")
        async with self._arriving.take(owner, size, patient=vital):
            if not await _receive(chunks, raw, limits.BODY_BYTES):
                raise _too_large()
            _check_type(request, raw)
            weight = len(raw) if vital else min(max(len(raw), _OBJECT_BYTES * raw.count(b"{")), limits.BODY_BYTES)
            await held.enter_async_context(self._in_use.take(owner, weight, patient=vital))
            parse = partial(_parse_apart, raw, model, fingerprint)
            parsed = await self._parsers.run(parse, "urgent" if vital else "ordinary")
        if isinstance(parsed, ServiceError):
            raise parsed
        return parsed


async def _receive(chunks: AsyncIterator[bytes], raw: bytearray, most: int) -> bool:
    """Returns whether the body has ended within `most` bytes."""
    try:
        while len(raw) <= most:
            coming = anext(chunks, None)
            # A small body holds no share, so most requests are spared the timer.
            chunk = await (coming if most == _SMALL_BYTES else asyncio.wait_for(coming, limits.STALL_SECONDS))
            if chunk is None:
                return True
            raw += chunk
    except ClientDisconnect:
        raise ServiceError(Code.INVALID_JSON, "body: the connection closed before all of it had arrived.") from None
    except TimeoutError:
        raise ServiceError(
            Code.INVALID_JSON, f"body: no more of it came for {limits.STALL_SECONDS} s; send it again."
        ) from None
    return False


def _check_type(request: Request, raw: bytearray) -> None:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    # A web page can post a form to any site, but not this type.
    if raw and media_type != "application/json" and not re.fullmatch(r"application/\S+\+json", media_type):
        raise ServiceError(Code.UNSUPPORTED_MEDIA_TYPE, "Content-Type: send `Content-Type: application/json`.")


def _too_large() -> ServiceError:
    limit = limits.BODY_BYTES // 2**20
    return ServiceError(Code.BODY_TOO_LARGE, f"body: the limit is {limit} MiB; send it in several requests.")


def _parse_apart(raw: bytearray, model: type[BaseModel], fingerprint: bool) -> tuple[BaseModel, str] | ServiceError:
    """Raised through a future, a refusal would keep all that was parsed alive until the next full collection."""
    whole = bytes(raw)
    raw.clear()
    try:
        return _parse(whole, model, fingerprint)
    except ServiceError as error:
        return ServiceError(error.code, error.detail, **error.extra)


def _parse(raw: bytes, model: type[BaseModel], fingerprint: bool) -> tuple[BaseModel, str]:
    value = _decode(raw)
    parsed = (validate_large if raw.count(b",") > _FEW_VALUES else validate)(model, value)
    return parsed, hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest() if fingerprint else ""


def _decode(raw: bytes) -> Any:
    try:
        # Windows tools write a BOM, or UTF-16.
        encoding = json.detect_encoding(raw)
        text = raw.decode(encoding)
        check_json_limits(raw if encoding.startswith("utf-8") else text.encode())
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
