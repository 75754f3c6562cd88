"""A light HTTP client that sends each request to any live replica. httpx would cost more than the service does."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import orjson

from nodekeeper.protocol.claims import ClaimLost

_HEADERS = "Host: localhost\r\nAuthorization: Bearer heads\r\nContent-Type: application/json"


class Balancer:
    def __init__(self, ports: list[int]) -> None:
        self.ports = ports
        self._idle: defaultdict[int, list[tuple[asyncio.StreamReader, asyncio.StreamWriter]]] = defaultdict(list)

    async def call(
        self, method: str, path: str, body: Any = None, head: str = "", accepted: Callable[[int], None] = int
    ) -> Any:
        """`accepted` gets the replica's port as soon as that has answered 2xx. Raises ConnectionError."""
        port, content = random.choice(self.ports), b"" if body is None else orjson.dumps(body)
        idle = self._idle[port]
        while idle and idle[-1][0].at_eof():
            idle.pop()[1].close()
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        headers = f"{_HEADERS}\r\nNodekeeper-Head: {head}"
        writer.write(
            f"{method} {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content
        )
        try:
            lines = (await reader.readuntil(b"\r\n\r\n")).lower()
            if succeeded := lines[9:10] == b"2":
                accepted(port)
            reply = await _read_body(reader, lines)
        except asyncio.IncompleteReadError:
            writer.close()
            raise ConnectionError from None
        idle.append((reader, writer))
        if b'"code": "claim_lost"' in reply:
            raise ClaimLost
        if not succeeded:
            raise RuntimeError(f"{method} {path}: {reply[:300]!r}")
        return orjson.loads(reply) if reply else None


async def _read_body(reader: asyncio.StreamReader, lines: bytes) -> bytes:
    if b"transfer-encoding: chunked" not in lines:
        return await reader.readexactly(int(lines.partition(b"content-length:")[2].partition(b"\r")[0] or 0))
    body = b""
    while size := int(await reader.readuntil(b"\r\n"), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readexactly(2)
    return body
