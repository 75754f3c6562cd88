"""A GCS query that takes several calls. It runs in the background, so that the poller never waits for it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

Answer = TypeVar("Answer")

# After each query, pause this many times its duration, to spare a GCS with large tables.
_REST_FACTOR = 20


class BackgroundQuery(Generic[Answer]):
    """Runs again when its subject changes, and then at growing intervals, as Ray's tables may lag."""

    def __init__(self, least_pause: float, longest_pause: float) -> None:
        self._least_pause, self._longest_pause = least_pause, longest_pause
        self.subject: object = None
        self.answer: Answer | None = None
        self._task: asyncio.Task[Answer] | None = None
        self._rested_at = self._stale_at = self._changed_at = 0.0

    def refresh(self, subject: object, ask: Callable[[], Coroutine[Any, Any, Answer]]) -> None:
        if self._task and self._task.done():
            task, self._task = self._task, None
            self.answer = task.result()
        now = time.monotonic()
        if self._task is None and now >= self._rested_at:
            if subject != self.subject:
                self.subject, self._changed_at, self._stale_at = subject, now, now
            if now >= self._stale_at:
                self._task = asyncio.create_task(self._timed(ask))

    def stop(self, answer: Answer | None = None) -> None:
        """Stop querying, and set the answer."""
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
