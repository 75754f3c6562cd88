"""The order in which queued work is done."""

import time
from itertools import islice
from typing import Generic, Literal, TypeVar

Item = TypeVar("Item")
# Notices, the steps of a drain, leases and heartbeats are urgent. Nothing interrupts work that has begun.
Priority = Literal["urgent", "ordinary"]

# Ordinary work that has waited this long gets every other turn, so that neither kind can starve the other.
_AGED_SECONDS = 0.25


class TwoQueues(Generic[Item]):
    def __init__(self) -> None:
        # Each item, with the time at which it was queued.
        self._queues: dict[Priority, dict[Item, float]] = {"urgent": {}, "ordinary": {}}
        self._last: Priority = "ordinary"

    def __bool__(self) -> bool:
        return any(self._queues.values())

    def length(self, priority: Priority) -> int:
        return len(self._queues[priority])

    def add(self, item: Item, priority: Priority) -> None:
        self._queues[priority].setdefault(item, time.monotonic())

    def discard(self, item: Item) -> None:
        for queue in self._queues.values():
            queue.pop(item, None)

    def choose(self, most: int) -> list[Item]:
        """The items whose turn it is, all of one priority. They stay queued until they are discarded."""
        now = time.monotonic()
        aged = now - next(iter(self._queues["ordinary"].values()), now) > _AGED_SECONDS
        self._last = "ordinary" if not self._queues["urgent"] or (aged and self._last == "urgent") else "urgent"
        return list(islice(self._queues[self._last], most))
