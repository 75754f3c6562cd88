"""The order in which queued work is done."""

import time
from itertools import islice
from typing import Generic, Literal, TypeVar

Item = TypeVar("Item")
# Notices, their drains, claims, leases and heartbeats are urgent. Nothing interrupts work that has begun.
Priority = Literal["urgent", "ordinary"]

# Ordinary work that has waited this long gets every other turn, so that urgent work cannot starve it.
_AGED_SECONDS = 0.25
# After an ordinary turn, urgent work has as long as that took, up to this. Much of it queues behind a large write.
_CATCH_UP_SECONDS = 2


class TwoQueues(Generic[Item]):
    def __init__(self) -> None:
        # Each item, with the time at which it was queued.
        self._queues: dict[Priority, dict[Item, float]] = {"urgent": {}, "ordinary": {}}
        self.last_chosen: Priority = "urgent"
        self._chosen_at = self._urgent_until = 0.0

    def __bool__(self) -> bool:
        return any(self._queues.values())

    def length(self, priority: Priority) -> int:
        return len(self._queues[priority])

    def add(self, item: Item, priority: Priority) -> None:
        self._queues[priority].setdefault(item, time.monotonic())

    def discard(self, item: Item) -> None:
        for queue in self._queues.values():
            queue.pop(item, None)

    def choose(self, most: int, *, only_urgent: bool = False) -> list[Item]:
        """The items whose turn it is, all of one priority. They stay queued until they are discarded."""
        now = time.monotonic()
        if self.last_chosen == "ordinary":
            self._urgent_until = now + min(now - self._chosen_at, _CATCH_UP_SECONDS)
        aged = now - next(iter(self._queues["ordinary"].values()), now) > _AGED_SECONDS
        urgent = only_urgent or (self._queues["urgent"] and not (aged and now > self._urgent_until))
        self.last_chosen, self._chosen_at = "urgent" if urgent else "ordinary", now
        return list(islice(self._queues[self.last_chosen], most))
