"""The service's desk, over HTTP."""

import asyncio
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeVar, cast

import httpx

from nodekeeper.base.errors import TryLater
from nodekeeper.errors import NodekeeperError
from nodekeeper.seam.claims import Begun, ClaimLost, Progress, Report, Ticket
from nodekeeper.seam.exchange import Orders, Sighting
from nodekeeper.seam.fitting import codec, fit
from nodekeeper.seam.wire import Beginning, Finishing, Noting, Parcel, Poll, Renewal
from nodekeeper.transport import refusal, segment

Reply = TypeVar("Reply")
_CALL_SECONDS = 10
_CONNECT_SECONDS = 3
# A replica at work may be this late with a sign of life.
_LATE_SECONDS = 4
_CALLS_AT_ONCE = 16
# A notice does not wait long for a replica that may be frozen: the next connection may lead to another.
_HASTY_TRIES, _HASTY_SECONDS = 2, 3


class RemoteDesk:
    def __init__(self, options: dict[str, Any], cluster: str, headers: Callable[[], dict[str, str]]) -> None:
        """`headers` is asked for each call, as the token may be replaced."""
        self._path, self._headers = f"/v1/clusters/{segment(cluster)}/agent/", headers
        self._http = httpx.AsyncClient(**options)
        # Calls wait here and not in httpx's pool, which goes through all that wait whenever one ends.
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)
        # Its own connection, so that a thousand drains do not keep a notice waiting.
        self._polling = httpx.AsyncClient(**options)
        # By the name of a call: the first and the last time of its refusals in a row, and the service's words.
        self._refused: dict[str, tuple[float, float, str]] = {}

    async def close(self) -> None:
        await self._http.aclose()
        await self._polling.aclose()

    def lasting_refusal(self, seconds: float) -> str | None:
        for name, (first, last, words) in self._refused.items():
            if last - first >= seconds:
                return f"The service has refused the agent's {name} calls for {seconds:g} s. {words}"
        return None

    async def poll(self, poll: Poll, heard: Callable[[], None]) -> Parcel:
        """`heard` is called at each sign of life."""
        timeout, content = httpx.Timeout(poll.beat_seconds + _LATE_SECONDS, connect=_CONNECT_SECONDS), b""
        try:
            async with self._polling.stream("POST", timeout=timeout, **self._request("poll", poll)) as response:
                await self._check("poll", response)
                async for chunk in response.aiter_bytes():
                    content += chunk
                    heard()
        except httpx.TransportError as error:
            raise TryLater(f"The service does not answer ({type(error).__name__}).") from None
        if not content.strip():
            raise TryLater("The service broke the poll off.")
        return cast(Parcel, codec(Parcel).validate_json(content))

    async def begin(self, ticket: Ticket, calling_ray: bool) -> Begun:
        message = Beginning(ticket, calling_ray)
        for _ in range(_HASTY_TRIES if ticket.urgent else 0):
            with suppress(TryLater):
                return await self._call("begin", message, Begun, _HASTY_SECONDS)
        return await self._call("begin", message, Begun)

    async def note(self, ticket: Ticket, step: Progress) -> None:
        await self._call("note", Noting(ticket, step), type(None))

    async def has_joined(self, ticket: Ticket) -> bool:
        return await self._call("joined", ticket, bool)

    async def renew(self, tickets: list[Ticket], outputs: dict[str, str], seconds: float) -> list[Ticket]:
        return await self._call("renew", Renewal(tickets, outputs, seconds), list[Ticket])

    async def finish(self, ticket: Ticket, report: Report) -> bool:
        return await self._call("finish", Finishing(ticket, report), bool)

    async def exchange(self, sighting: Sighting) -> Orders:
        return await self._call("exchange", sighting, Orders)

    async def _call(self, name: str, message: object, reply: type[Reply], seconds: float = _CALL_SECONDS) -> Reply:
        timeout = httpx.Timeout(seconds, connect=_CONNECT_SECONDS)
        try:
            # A renewal that waited behind other calls would let their leases run out.
            async with nullcontext() if name == "renew" else self._turns:
                response = await self._http.post(timeout=timeout, **self._request(name, message))
        except httpx.TransportError as error:
            raise TryLater(f"The service does not answer ({type(error).__name__}).") from None
        await self._check(name, response)
        return cast(Reply, codec(cast(Any, reply)).validate_json(response.content))

    def _request(self, name: str, message: object) -> dict[str, Any]:
        try:
            headers = {**self._headers(), "Content-Type": "application/json"}
        except (NodekeeperError, OSError) as error:
            raise TryLater(str(error)) from None
        # The watch has fitted an exchange already.
        return {
            "url": self._path + name,
            "content": codec(cast(Any, type(message))).dump_json(message if name == "exchange" else fit(message)[0]),
            "headers": headers,
        }

    async def _check(self, name: str, response: httpx.Response) -> None:
        now = time.monotonic()
        first = self._refused.pop(name, (now,))[0]
        if response.is_success:
            return
        await response.aread()
        error = refusal(response, str(self._http.base_url.copy_with(userinfo=b"")))
        if error.code == "claim_lost":
            raise ClaimLost
        # A message that cannot be read is a fault of ours, which must show in the log.
        unreadable = error.status in (400, 413, 422)
        if unreadable or error.code == "internal_error":
            self._refused[name] = first, now, str(error)
        raise error if unreadable else TryLater(str(error))
