"""A pool of threads that work waits for by priority."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from service.database.priorities import Priority, TwoQueues

Result = TypeVar("Result")
# A place in the queue for a thread. It is set once its turn has come.
Turn = asyncio.Event


class Threads:
    def __init__(self, name: str, size: int) -> None:
        self._pool, self._size = ThreadPoolExecutor(size, name), size
        self._running: dict[Turn, Priority] = {}
        self._waiting = TwoQueues[Turn]()

    async def run(self, work: Callable[[], Result], priority: Priority) -> Result:
        async with self.reserve(Turn(), priority):
            return await self.call(work)

    @asynccontextmanager
    async def reserve(self, turn: Turn, priority: Priority) -> AsyncIterator[None]:
        self.queue(turn, priority)
        try:
            await turn.wait()
            yield
        finally:
            self._waiting.discard(turn)
            self._running.pop(turn, None)
            self._hand_out()

    def queue(self, turn: Turn, priority: Priority) -> None:
        """A turn that is queued again keeps both places, and is served at the better one."""
        if not turn.is_set():
            self._waiting.add(turn, priority)
            self._hand_out()

    async def call(self, work: Callable[[], Result]) -> Result:
        """For one who has reserved a thread."""
        return await asyncio.get_running_loop().run_in_executor(self._pool, work)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _hand_out(self) -> None:
        while self._waiting and len(self._running) < self._size:
            # Ordinary work leaves one thread of several, since it may be long, or stuck behind a frozen replica's lock.
            only_urgent = list(self._running.values()).count("ordinary") >= max(1, self._size - 1)
            if not (chosen := self._waiting.choose(1, only_urgent=only_urgent)):
                return
            self._waiting.discard(turn := chosen[0])
            self._running[turn] = self._waiting.last_chosen
            turn.set()
