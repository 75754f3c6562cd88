"""Background tasks that outlive their own failures."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager, suppress
from typing import Any

import structlog

from nodekeeper.base.errors import TryLater

if sys.version_info >= (3, 11):
    from asyncio import timeout as timeout
else:
    import async_timeout

    @asynccontextmanager
    async def timeout(delay: float) -> AsyncIterator[None]:
        """A head may have Python 3.10, whose asyncio has no such thing, and a TimeoutError of its own."""
        try:
            async with async_timeout.timeout(delay):
                yield
        except asyncio.TimeoutError:
            raise TimeoutError from None


log = structlog.get_logger()


class Alarm(asyncio.Event):
    async def sleep(self, seconds: float) -> bool:
        """Sleep until set or the time is up, and say whether it was set. An earlier signal ends it at once."""
        with suppress(TimeoutError):
            async with timeout(max(0.0, seconds)):
                await self.wait()
        was_set = self.is_set()
        self.clear()
        return was_set


async def repeat(name: str, step: Callable[[], Awaitable[float]], alarm: Alarm | None = None) -> None:
    """Run `step` for ever. It returns how long to pause; the alarm ends a pause early."""
    alarm = alarm or Alarm()
    while True:
        try:
            pause = await step()
        except TryLater:
            pause = 1
        except Exception:
            log.exception("background_step_failed", task=name)
            pause = 2
        await alarm.sleep(pause)


class Tasks:
    """Keeps tasks from being collected, and logs their failures."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[Any]] = {}
        # Tasks that were cancelled already. A second cancel would interrupt their clean-up.
        self._cancelled: set[asyncio.Task[Any]] = set()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._tasks and not self._tasks[key].done()

    def start(self, work: Coroutine[Any, Any, Any], key: Hashable | None = None) -> None:
        task = asyncio.create_task(work)
        key = task if key is None else key
        self._tasks[key] = task
        task.add_done_callback(lambda _: self._ended(key, task))

    def keep_only(self, keys: set[Any]) -> None:
        for key, task in self._tasks.items():
            if key not in keys and task not in self._cancelled:
                self._cancelled.add(task)
                task.cancel()

    async def wait(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)

    async def cancel(self) -> None:
        self.keep_only(set())
        await self.wait(3)

    def _ended(self, key: Hashable, task: asyncio.Task[Any]) -> None:
        self._cancelled.discard(task)
        if self._tasks.get(key) is task:
            del self._tasks[key]
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, TryLater):
            log.error("background_task_failed", exc_info=error)
