"""Threads that call the database, and the order in which work gets them.

Threads share one interpreter, so each that runs slows all the others, and a notice among them. Work therefore waits
here, where it can be put in order, and few threads run at once.
"""

import asyncio
import heapq
import itertools
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Literal, TypeVar

from schemas.courtesy import courteously

Result = TypeVar("Result")
# Urgent work goes ahead of what is queued. A preemption waits for no turn, and interrupts its cluster's large batch.
# A step that starts any other drain is urgent, and is also kept waiting only briefly by another cluster's large write.
Priority = Literal["preemption", "urgent", "drain", "ordinary"]

# Ordinary work that has waited this long is no longer overtaken by urgent work.
_PATIENCE_SECONDS = 3
# Work that takes longer is large or waits for a lock. It goes on, but no longer keeps other work waiting.
_TURN_SECONDS = 0.05

# A place in the queue for a thread. It is done once its turn has come.
Turn = asyncio.Future[None]


class Threads:
    def __init__(self, name: str, size: int, at_once: Callable[[], int], spare_for: Priority = "preemption") -> None:
        """One thread is kept for preemptions, and for the work that `spare_for` names."""
        self._pool, self._at_once = ThreadPoolExecutor(size, name), at_once
        self._spare_for = spare_for
        self._most_running = max(1, size - 1)
        self._waiting: list[tuple[float, int, Turn]] = []
        self._arrivals = itertools.count()
        self._running: set[Turn] = set()
        self._recent: set[Turn] = set()

    async def run(self, work: Callable[[], Result], priority: Priority) -> Result:
        async with self.turn(priority):
            return await self.call(partial(courteously, work) if priority == "ordinary" else work)

    @asynccontextmanager
    async def turn(self, priority: Priority, place: Turn | None = None) -> AsyncIterator[None]:
        """Give a `place` that may have to be moved up."""
        turn, timer = Turn() if place is None else place, None
        self.move_up(turn, priority)
        try:
            await turn
            timer = asyncio.get_running_loop().call_later(_TURN_SECONDS, self._stop_counting, turn)
            yield
        finally:
            if timer:
                timer.cancel()
            self._running.discard(turn)
            self._stop_counting(turn)

    async def call(self, work: Callable[[], Result]) -> Result:
        """Within a turn."""
        return await asyncio.get_running_loop().run_in_executor(self._pool, work)

    def move_up(self, turn: Turn, priority: Priority) -> None:
        if priority == "preemption" or (priority == self._spare_for and self._most_running <= len(self._running)):
            self._give(turn)
        elif not turn.done():
            place = time.monotonic() + (_PATIENCE_SECONDS if priority == "ordinary" else 0)
            heapq.heappush(self._waiting, (place, next(self._arrivals), turn))
            self._admit()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _give(self, turn: Turn) -> None:
        if not turn.done():
            self._running.add(turn)
            self._recent.add(turn)
            turn.set_result(None)

    def _stop_counting(self, turn: Turn) -> None:
        self._recent.discard(turn)
        self._admit()

    def _admit(self) -> None:
        while self._waiting and len(self._running) < self._most_running and len(self._recent) < self._at_once():
            self._give(heapq.heappop(self._waiting)[2])
