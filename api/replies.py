"""Bound the memory of large replies that their readers are slow to take."""

import asyncio
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress

from fastapi import Response
from starlette.types import Message, Receive, Scope, Send

from schemas import limits
from schemas.errors import Code
from service.errors import ServiceError

PIECE_BYTES = 256 * 1024


class Unsent:
    def __init__(self) -> None:
        self.sizes: Counter[Hashable] = Counter()

    def require_room(self, owner: Hashable) -> None:
        if self.sizes[owner] >= limits.UNSENT_BYTES or self.sizes.total() >= 2 * limits.UNSENT_BYTES:
            raise ServiceError(Code.BUSY, "Too many large replies have not been read yet; ask for fewer at a time.")


class LargeReply(Response):
    """Sends the body in pieces, since the server copies whatever it is given at once."""

    def __init__(self, reply: Response, size: int, unsent: Unsent, owner: Hashable) -> None:
        self._reply, self._unsent, self._share = reply, unsent, Counter({owner: size})
        self.status_code, self.background = reply.status_code, None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def in_pieces(message: Message) -> None:
            body = memoryview(message.get("body", b""))
            for start in range(0, len(body) or 1, PIECE_BYTES):
                more = message.get("more_body", False) or start + PIECE_BYTES < len(body)
                async with asyncio.timeout(limits.STALL_SECONDS):
                    await send({**message, "body": bytes(body[start : start + PIECE_BYTES]), "more_body": more})

        self._unsent.sizes += self._share
        try:
            # The server closes the connection of a reply that is left unfinished.
            with suppress(TimeoutError):
                await self._reply(scope, receive, in_pieces)
        finally:
            self._unsent.sizes -= self._share
