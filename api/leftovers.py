"""Drop the unread rest of a refused body at a pace that leaves the event loop to others.

Once a reply is complete, the server drops the rest as fast as it comes. Each piece waits for the interpreter behind
every busy thread, so dozens of large bodies that are refused together would stop the loop for seconds. Closing the
connection at once is no cure: most clients read no reply until they have sent all, and would see only a reset. It is
closed afterwards, or its next request would wait behind what the kernel still holds.
"""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from schemas import limits

# A body whose length has no more digits than this arrives in a piece or two.
_FEW_DIGITS = 5
# Between pieces, of all such bodies together.
_PAUSE_SECONDS = 0.005
_CLOSE = (b"connection", b"close")


class PacedLeftovers:
    """The client has the whole reply at once. Only the server is told of its end later."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._dropping = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not _may_be_large(scope):
            return await self._app(scope, receive, send)
        unread, held_open = True, False

        async def receive_noting_the_end() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def send_but_for_the_end(message: Message) -> None:
            nonlocal held_open
            if unread and message["type"] == "http.response.start" and _CLOSE not in message["headers"]:
                message["headers"] = [*message["headers"], _CLOSE]
            elif unread and message["type"] == "http.response.body" and not message.get("more_body"):
                held_open, message = True, {**message, "more_body": True}
            await send(message)

        await self._app(scope, receive_noting_the_end, send_but_for_the_end)
        if held_open:
            await self._drop_rest(receive)
            await send({"type": "http.response.body"})
        return None

    async def _drop_rest(self, receive: Receive) -> None:
        self._dropping += 1
        try:
            with suppress(TimeoutError):
                while (await asyncio.wait_for(receive(), limits.STALL_SECONDS)).get("more_body"):
                    await asyncio.sleep(_PAUSE_SECONDS * self._dropping)
        finally:
            self._dropping -= 1


def _may_be_large(scope: Scope) -> bool:
    return any(
        name == b"transfer-encoding" or (name == b"content-length" and len(value) > _FEW_DIGITS)
        for name, value in scope.get("headers", ())
    )
