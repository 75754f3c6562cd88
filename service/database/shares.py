"""Share something scarce among clusters, so that one which asks for much waits behind its own requests."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from schemas import limits
from schemas.errors import Code
from service.errors import ServiceError


@dataclass(eq=False)
class _Account:
    # The seconds for which it has held shares. Whoever has had least is served next.
    spent: float
    held: int = 0
    waiting: deque[tuple[int, asyncio.Future[None]]] = field(default_factory=deque)


class Shares:
    def __init__(self, what: str, total: int, each: int, slight: int = 0) -> None:
        """A share of up to `slight` does not wait for a larger one, as it may overdraw the total by a quarter."""
        self._what, self._total, self._each, self._slight = what, total, each, slight
        self._accounts: dict[Hashable, _Account] = {}
        self._held = 0
        # What each would have spent, had all got the same. A newcomer starts there, and so is served about next.
        self._level = 0.0

    @asynccontextmanager
    async def take(self, owner: Hashable, size: int = 1, *, patient: bool = False) -> AsyncIterator[bool]:
        """Yields whether it had to wait. Unless `patient`, it is refused if it waits too long."""
        account = self._accounts.setdefault(owner, _Account(self._level))
        given: asyncio.Future[None] = asyncio.Future()
        account.waiting.append((size, given))
        self._give_out()
        since = time.monotonic()
        try:
            if waited := not given.done():
                await asyncio.wait([given], timeout=None if patient else limits.QUEUE_SECONDS)
                since = time.monotonic()
            if not given.done():
                detail = f"This waited {limits.QUEUE_SECONDS} s behind other {self._what}; send fewer at a time."
                raise ServiceError(Code.BUSY, detail)
            yield waited
        finally:
            if given.done():
                self._count(account, -size)
                account.spent += (seconds := time.monotonic() - since)
                self._level += seconds / len(self._accounts)
            else:
                account.waiting.remove((size, given))
            if not (account.held or account.waiting):
                del self._accounts[owner]
            self._give_out()

    def _count(self, account: _Account, size: int) -> None:
        account.held += size
        self._held += size

    def _give_out(self) -> None:
        # What is freed is kept for the first that does not fit, or a large share would never be served.
        kept = False
        for account in sorted((each for each in self._accounts.values() if each.waiting), key=lambda each: each.spent):
            while account.waiting:
                size, given = account.waiting[0]
                if account.held and account.held + size > self._each:
                    break
                room = self._total * 5 // 4 if size <= self._slight else 0 if kept else self._total
                if self._held + size > room:
                    kept = True
                    break
                account.waiting.popleft()
                self._count(account, size)
                given.set_result(None)
