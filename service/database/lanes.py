"""Writes that wait to be committed, and which of them a large write must make way for."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from service.database.change import Change
from service.database.signals import Signals, Topic
from service.database.threads import Priority, Turn

# PostgreSQL slows down for every connection when one transaction has more savepoints than this.
GROUP_SIZE = 60

# Which clusters a write is for. "present" creates one, and refuses one that was removed; "stored" does neither.
Reach = Literal["present", "stored", "any"]
Wakes = list[tuple[Topic, str]]


@dataclass(eq=False)
class Write:
    cluster: str
    work: Callable[[Change], Any]
    actor: str | None
    priority: Priority
    reach: Reach
    queued_at: float = field(default_factory=time.monotonic)
    result: Any = None
    error: Exception | None = None
    # When it was first undone for a preemption.
    gave_way_at: float | None = None
    # When it was first undone for that, or for any other drain.
    undone_at: float | None = None
    # Whether it has been seen to take long, and so must begin a commit and may pass no other.
    large: bool = False
    # Whether it had to start again because another process wrote in its pause.
    overtaken: bool = False
    # Whether it was committed in a pause of a large one. It is then about to leave its queue.
    passed: bool = False


class Lane:
    """Only the event loop changes the queues. The thread that commits reads copies of them."""

    def __init__(self, signals: Signals) -> None:
        self.queues: dict[Priority, dict[Write, asyncio.Future[Any]]] = {name: {} for name in get_args(Priority)}
        self.task: asyncio.Task[None] | None = None
        self.turn: Turn | None = None
        self._signals, self._loop = signals, asyncio.get_running_loop()

    @property
    def priority(self) -> Priority:
        return next((priority for priority, queue in self.queues.items() if queue), "ordinary")

    def promote(self, cluster: str) -> list[asyncio.Future[Any]]:
        """Make preemptions of the cluster's urgent writes. Returns what their callers wait on."""
        promoted = {write: done for write, done in self.queues["urgent"].items() if write.cluster == cluster}
        for write in promoted:
            write.priority = "preemption"
            self.queues["preemption"][write] = self.queues["urgent"].pop(write)
        return list(promoted.values())

    def waiting(self, priority: Priority) -> list[Write]:
        return [write for write in list(self.queues[priority]) if not write.passed]

    def able_to_pass(self, large: Write, priority: Priority) -> list[Write]:
        """Each cluster's own writes stay in order."""
        held_up, able = {large.cluster}, []
        for write in self.waiting(priority):
            if write.large:
                held_up.add(write.cluster)
            elif write.cluster not in held_up:
                able.append(write)
        return able

    def unable_to_pass(self, large: Write) -> bool:
        """Whether a preemption waits that a pause does not help."""
        return any(write.large or write.cluster == large.cluster for write in self.waiting("preemption"))

    def longest_wait_of_others(self, large: Write) -> float:
        """How long a step of a drain in another cluster has waited. Only on SQLite do clusters share a lane."""
        now, steps = time.monotonic(), self.waiting("preemption") + self.waiting("drain")
        return max((now - write.queued_at for write in steps if write.cluster != large.cluster), default=0)

    def settle(self, writes: Iterable[Write], wakes: Wakes) -> None:
        for write in writes:
            done = self.queues[write.priority].pop(write)
            if done.cancelled():
                continue
            if write.error is None:
                done.set_result(write.result)
            else:
                done.set_exception(write.error)
        for topic, cluster in wakes:
            self._signals.publish(topic, cluster)

    def settle_passed(self, writes: list[Write], wakes: Wakes) -> None:
        for write in writes:
            write.passed = True
        self._loop.call_soon_threadsafe(self.settle, writes, wakes)
