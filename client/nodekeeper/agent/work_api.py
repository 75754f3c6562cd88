"""The service's work API, over HTTP."""

import asyncio
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeVar, cast

import httpx

from nodekeeper.base.errors import TryLater
from nodekeeper.errors import NodekeeperError
from nodekeeper.protocol.claims import AttemptReport, BeginReply, ClaimLost, Progress, Ticket
from nodekeeper.protocol.exchange import ClusterReport, DesiredState
from nodekeeper.protocol.trimming import codec, trim_to_bounds
from nodekeeper.protocol.wire import BeginRequest, FinishRequest, NoteRequest, Poll, PollReply, RenewRequest
from nodekeeper.transport import refusal, segment

Reply = TypeVar("Reply")
_CALL_SECONDS = 10
_CONNECT_SECONDS = 3
# A busy replica's keep-alive may be this late.
_LATE_SECONDS = 4
_CALLS_AT_ONCE = 16
# A notice's first tries time out early: the replica may be frozen, and a new connection may reach another.
_QUICK_TRIES, _QUICK_SECONDS = 2, 3


class HttpWorkApi:
    def __init__(self, options: dict[str, Any], cluster: str, headers: Callable[[], dict[str, str]]) -> None:
        """`headers` is asked for each call, as the token may be replaced."""
        self._path, self._headers = f"/v1/clusters/{segment(cluster)}/agent/", headers
        self._http = httpx.AsyncClient(**options)
        # Queue calls here, as httpx's pool scans all of its waiters each time a request ends.
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)
        # The poll has its own connection, so that a thousand drains' calls cannot delay a notice.
        self._polling = httpx.AsyncClient(**options)
        # For each kind of call that is being refused: the times of the first and last refusal, and the error.
        self._refused: dict[str, tuple[float, float, str]] = {}

    async def close(self) -> None:
        await self._http.aclose()
        await self._polling.aclose()

    def lasting_refusal(self, seconds: float) -> str | None:
        for name, (first, last, words) in self._refused.items():
            if last - first >= seconds:
                return f"The service has refused the agent's {name} calls for {seconds:g} s. {words}"
        return None

    async def poll(self, poll: Poll, heard: Callable[[], None]) -> PollReply:
        """`heard` is called for each chunk of the reply, including keep-alives."""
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
        return cast(PollReply, codec(PollReply).validate_json(content))

    async def begin(self, ticket: Ticket, calling_ray: bool) -> BeginReply:
        message = BeginRequest(ticket, calling_ray)
        for _ in range(_QUICK_TRIES if ticket.urgent else 0):
            with suppress(TryLater):
                return await self._call("begin", message, BeginReply, _QUICK_SECONDS)
        return await self._call("begin", message, BeginReply)

    async def note(self, ticket: Ticket, step: Progress) -> None:
        await self._call("note", NoteRequest(ticket, step), type(None))

    async def has_joined(self, ticket: Ticket) -> bool:
        return await self._call("joined", ticket, bool)

    async def renew(self, tickets: list[Ticket], outputs: dict[str, str], seconds: float) -> list[Ticket]:
        return await self._call("renew", RenewRequest(tickets, outputs, seconds), list[Ticket])

    async def finish(self, ticket: Ticket, report: AttemptReport) -> bool:
        return await self._call("finish", FinishRequest(ticket, report), bool)

    async def exchange(self, report: ClusterReport) -> DesiredState:
        return await self._call("exchange", report, DesiredState)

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
        # The GCS poller has already trimmed its report to the bounds.
        return {
            "url": self._path + name,
            "content": codec(cast(Any, type(message))).dump_json(
                message if name == "exchange" else trim_to_bounds(message)[0]
            ),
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
