"""What the service has yet to be told, and who is to do each install and stop. It never blocks on I/O."""

import threading
import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from nodekeeper.adapter.standing import Gap, Standing, State

_FINAL = ("TERMINATED", "ALLOCATION_FAILED")
_TASKS = {"RAY_INSTALLING": "install", "RAY_STOP_REQUESTED": "stop"}
_LASTING_FIELDS = (
    "instance_type",
    "cloud_instance_id",
    "node_kind",
    "ray_node_id",
    "launch_request_id",
    "address",
    "host_id",
    "host_provider_id",
)


@dataclass(eq=False)
class Task:
    """An install or a stop. It lasts as long as the status that called for it, so it is never stale."""

    instance_id: str
    kind: str
    # Ray's own event, in case Ray's own part has to do the work.
    event: Any
    node_type: str = ""
    # Whether this adapter launched the machine, so that no earlier one can have offered its install.
    new_machine: bool = False
    local: bool = False
    # Whether the service may have heard of it, and whether it is known to have.
    offered: bool = False
    accepted: bool = False
    failure: str | None = None
    # Whether Ray has been given the work, or the failure.
    settled: bool = False


@dataclass
class Entry:
    update: dict[str, Any]
    task: Task | None
    at: float = field(default_factory=time.monotonic)


class Outbox:
    """An ordered, bounded queue of updates, beside the latest entry of each live instance, for snapshots."""

    def __init__(self, capacity: int, take_over_at: float) -> None:
        self.filled = threading.Event()
        self._standing = Standing()
        self._capacity = capacity
        self._queue: deque[Entry] = deque()
        self._latest: dict[str, Entry] = {}
        self._lock = threading.Lock()
        # Until this time the service may be acting on what it was offered.
        self._take_over_at = take_over_at
        self._service_does = {"install": True, "stop": True}
        self._left_to_ray: Collection[str] = ()

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def take_over_at(self) -> float:
        return self._take_over_at

    @property
    def taken_over(self) -> bool:
        return time.monotonic() >= self._take_over_at

    @property
    def state(self) -> State:
        return self._standing.state

    def gap_found(self, gap: Gap) -> None:
        with self._lock:
            self._standing.gap_found(gap)

    # For the reconcile loop.

    def add(self, update: dict[str, Any], event: Any, located: bool = True) -> dict[str, Any]:
        """Returns the update with the fields that earlier ones gave."""
        instance_id, status = update["instance_id"], update["new_instance_status"]
        with self._lock:
            before = self._latest.pop(instance_id, None)
            known = {name: before.update[name] for name in _LASTING_FIELDS if name in before.update} if before else {}
            task = None
            if status in _TASKS:
                task = Task(
                    instance_id, _TASKS[status], event, known.get("instance_type", ""), "launch_request_id" in known
                )
                # Ray's own installer can wait for an address that the cloud does not have yet.
                task.local = task.kind == "install" and not located
            if status not in _FINAL:
                self._latest[instance_id] = Entry({**known, **update}, task)
            if len(self._queue) >= self._capacity:
                self._queue.clear()
                self._standing.gap_found(Gap.OVERFLOW)
            self._queue.append(Entry(update, task))
        self.filled.set()
        return {**known, **update}

    def claim_local_work(self) -> list[Task]:
        """The tasks that Ray's own parts must do, each once."""
        with self._lock:
            for task in self._open_tasks():
                if not task.local and task.failure is None and (self.taken_over or self._declined(task)):
                    task.local = True
                    if task.offered:
                        self._standing.gap_found(Gap.TAKEN_OVER)
            work = [task for task in self._open_tasks() if task.local]
            for task in work:
                task.settled = True
            return work

    def failures(self) -> list[Task]:
        """Set `settled` on each once Ray has it."""
        with self._lock:
            return [task for task in self._open_tasks() if task.failure is not None and not task.local]

    # For the sending thread.

    def call_failed(self) -> None:
        with self._lock:
            self._standing.call_failed()

    def answered(self, install: bool, stop: bool, left_to_ray: Collection[str]) -> None:
        """The service has said what it can do."""
        wanted = {"install": install, "stop": stop}
        with self._lock:
            self._standing.answered()
            if wanted != self._service_does:
                self._standing.gap_found(Gap.OTHER_CAPABILITIES)
            self._service_does, self._left_to_ray = wanted, left_to_ray

    def next_batch(self, size: int) -> list[Entry]:
        with self._lock:
            return [self._queue.popleft() for _ in range(min(size, len(self._queue)))]

    def snapshot(self) -> list[Entry] | None:
        """None while updates are queued, since they would arrive after a snapshot that already has them."""
        with self._lock:
            if self._queue:
                return None
            self._standing.snapshot_taken()
            return list(self._latest.values())

    def machine_of(self, instance_id: str) -> str | None:
        latest = self._latest.get(instance_id)
        return latest.update.get("cloud_instance_id") if latest else None

    def has_any(self, statuses: Collection[str]) -> bool:
        with self._lock:
            return any(entry.update["new_instance_status"] in statuses for entry in self._latest.values())

    def has_worker(self, machine: str) -> bool:
        with self._lock:
            updates = (entry.update for entry in self._latest.values())
            return any(u.get("cloud_instance_id") == machine and u.get("node_kind") != "HEAD" for u in updates)

    def offer(self, task: Task) -> bool:
        """Whether the service is to do a task. If not, its update is sent as `handled`."""
        with self._lock:
            latest = self._latest.get(task.instance_id)
            if latest is None or latest.task is not task:
                return False
            task.local = task.local or self._declined(task)
            task.offered = task.offered or not task.local
            return not task.local

    def awaited(self) -> list[Task]:
        with self._lock:
            return [task for task in self._open_tasks() if task.accepted and not task.local and task.failure is None]

    def take_over(self, task: Task) -> None:
        """The service could not do it."""
        with self._lock:
            task.local = True
            self._standing.gap_found(Gap.TAKEN_OVER)

    def extend_lease(self, take_over_at: float) -> bool:
        """Refused until the service has been told of all that was taken over, or it would do that too."""
        with self._lock:
            if in_step := self.state is State.IN_STEP:
                self._take_over_at = take_over_at
            return in_step

    def _declined(self, task: Task) -> bool:
        if task.offered:
            return False
        # There is no need to wait out a lease on an install of which the service cannot have heard.
        unheard = self.state is State.CUT_OFF and task.new_machine
        return not self._service_does[task.kind] or (
            task.kind == "install" and (unheard or task.node_type in self._left_to_ray)
        )

    def _open_tasks(self) -> list[Task]:
        return [entry.task for entry in self._latest.values() if entry.task and not entry.task.settled]
