"""A question for the GCS that takes several calls. It runs beside the watch, which must not wait for it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

Answer = TypeVar("Answer")

# An inquiry is followed by a rest of this many times its length, to spare a GCS that has many rows to go through.
_REST_FACTOR = 20


class Inquiry(Generic[Answer]):
    """It is repeated at once when its subject changes, and then ever more seldom, as Ray's tables may lag."""

    def __init__(self, least_pause: float, longest_pause: float) -> None:
        self._least_pause, self._longest_pause = least_pause, longest_pause
        self.subject: object = None
        self.answer: Answer | None = None
        self._task: asyncio.Task[Answer] | None = None
        self._rested_at = self._stale_at = self._changed_at = 0.0

    def pursue(self, subject: object, ask: Callable[[], Coroutine[Any, Any, Answer]]) -> None:
        if self._task and self._task.done():
            task, self._task = self._task, None
            self.answer = task.result()
        now = time.monotonic()
        if self._task is None and now >= self._rested_at:
            if subject != self.subject:
                self.subject, self._changed_at, self._stale_at = subject, now, now
            if now >= self._stale_at:
                self._task = asyncio.create_task(self._timed(ask))

    def settle(self, answer: Answer | None = None) -> None:
        """There is nothing to ask."""
        if self._task:
            self._task.cancel()
        self._task, self.subject, self.answer = None, None, answer

    async def _timed(self, ask: Callable[[], Coroutine[Any, Any, Answer]]) -> Answer:
        started = time.monotonic()
        try:
            return await ask()
        finally:
            now = time.monotonic()
            self._rested_at = now + max(self._least_pause, _REST_FACTOR * (now - started))
            self._stale_at = now + min(now - self._changed_at, self._longest_pause)
