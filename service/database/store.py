"""How the event loop reads and writes the database. Work is a plain function that runs on a thread."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import structlog
from sqlalchemy import Connection, literal_column, select

from nodekeeper.base.timing import Timers
from schemas.errors import Code
from service.config.model import Config
from service.database.batches import Batch
from service.database.change import Change, View, read_counters
from service.database.commit import GROUP_SIZE, Committer, Reach, Write
from service.database.engine import POOL_SIZE, Database
from service.database.priorities import Priority, TwoQueues
from service.database.shares import Shares
from service.database.signals import Signals
from service.database.tables import CURRENT, clusters
from service.database.threads import Threads, Turn
from service.errors import DatabaseUnavailable, ServiceError, Unavailable, cluster_removed

log = structlog.get_logger()
Result = TypeVar("Result")

_NAMES = select(clusters.c.name).where(literal_column(CURRENT))
_READERS = 4
_QUEUE_LIMIT = 10_000
_BATCH_SIZE = 1_000


@dataclass
class _WriteQueue:
    writes: TwoQueues[Write] = field(default_factory=TwoQueues)
    # Its place in the queue for a thread.
    turn: Turn | None = None
    task: asyncio.Task[None] | None = None


class Store:
    """Writes wait in a queue for each cluster on PostgreSQL, and in a single one on SQLite."""

    def __init__(
        self,
        database: Database,
        settings: Config,
        clock: Callable[[], float] | None = None,
        timers: Timers | None = None,
    ) -> None:
        self.database = database
        self.settings = settings
        self.clock = clock or database.clock
        self.timers = timers or Timers()
        self.signals = Signals()
        self._readers = Threads("read", _READERS)
        # Callers' reads take this first, which leaves threads for the service's own.
        self.callers = Shares("reads", _READERS - 2, each=1)
        self._writers = Threads("write", POOL_SIZE - _READERS - 1 if database.is_postgres else 1)
        # A replica's lease must not wait behind reads, or behind writers that wait for some cluster's lock.
        self._shared = Threads("shared", 1) if database.is_postgres else self._writers
        self._queues: dict[str, _WriteQueue] = {}

    async def query(self, work: Callable[[Connection], Result], priority: Priority = "ordinary") -> Result:
        def run() -> Result:
            with self.database.transaction(write=False) as db:
                return work(db)

        return await self._readers.run(run, priority)

    async def read(self, cluster: str, work: Callable[[View], Result]) -> Result:
        def run(db: Connection) -> Result:
            view = View(db, cluster, self.settings, self.clock(), remembered={})
            if read_counters(view).removed_at is not None:
                raise ServiceError(Code.UNKNOWN_CLUSTER, cluster_removed(cluster).detail)
            return work(view)

        return await self.query(run)

    async def read_each(self, names: list[str], work: Callable[[View], Result]) -> list[Result]:
        """For clusters that are known to be stored. One that cannot be read is left out, and the others are served."""

        def run(db: Connection, some: list[str]) -> list[Result]:
            settings, now, batch, results = self.settings, self.clock(), Batch(db, some), []
            for name in some:
                try:
                    results.append(work(View(db, name, settings, now, batch=batch, remembered={})))
                except (ArithmeticError, LookupError, ValueError):
                    log.exception("cluster_unreadable", cluster=name)
            return results

        results = []
        for start in range(0, len(names), _BATCH_SIZE):
            results += await self.query(partial(run, some=names[start : start + _BATCH_SIZE]))
        return results

    async def write_shared(self, work: Callable[[Connection], Result]) -> Result:
        """For a small write of rows that belong to no cluster."""

        def run() -> Result:
            with self.database.transaction(write=True, timeouts="brief") as db:
                return work(db)

        return await self._shared.run(run, "urgent")

    async def write(
        self,
        cluster: str,
        work: Callable[[Change], Result],
        *,
        actor: str | None = None,
        priority: Priority = "ordinary",
        reach: Reach = "present",
    ) -> Result:
        """Return once the work is committed."""
        key = cluster if self.database.is_postgres else ""
        if (queue := self._queues.get(key)) is None:
            queue = self._queues[key] = _WriteQueue()
            queue.task = asyncio.create_task(self._commit_all(key, queue))
        if queue.writes.length(priority) >= _QUEUE_LIMIT:
            raise DatabaseUnavailable("too many writes are waiting")
        done: asyncio.Future[Result] = asyncio.Future()
        queue.writes.add(Write(cluster, work, actor, reach, done), priority)
        if queue.turn:
            self._writers.queue(queue.turn, priority)
        return await done

    async def write_each(self, names: list[str], work: Callable[[Change], object], reach: Reach = "stored") -> None:
        """A few at a time, however many there are. One that has been removed meanwhile is passed over."""

        def unless_removed(change: Change) -> None:
            if change.counters.removed_at is None:
                work(change)

        for start in range(0, len(names), GROUP_SIZE):
            writes = (self.write(name, unless_removed, reach=reach) for name in names[start : start + GROUP_SIZE])
            for name, outcome in zip(
                names[start:], await asyncio.gather(*writes, return_exceptions=True), strict=False
            ):
                if isinstance(outcome, Unavailable):
                    raise outcome
                if outcome is not None:
                    log.error("cluster_unwritable", cluster=name, exc_info=outcome)

    async def _commit_all(self, key: str, queue: _WriteQueue) -> None:
        while queue.writes:
            queue.turn = Turn()
            async with self._writers.reserve(queue.turn, "urgent" if queue.writes.length("urgent") else "ordinary"):
                await self._commit_some(queue.writes)
        del self._queues[key]

    async def _commit_some(self, queued: TwoQueues[Write]) -> None:
        writes = queued.choose(GROUP_SIZE)
        committer = Committer(self.database, self.settings, self.clock, self.timers)
        try:
            taken, wakes = await self._writers.call(partial(committer.commit, writes))
        except Exception as error:
            taken, wakes = writes, []
            for write in writes:
                write.error = error
        for write in taken:
            queued.discard(write)
            write.answer_caller()
        for topic, cluster in wakes:
            self.signals.publish(topic, cluster)

    async def cluster_names(self) -> list[str]:
        """The clusters that are not archived, of those that the config lists, matches or is open to."""
        stored = await self.query(lambda db: db.execute(_NAMES).scalars().all())
        return sorted(name for name in stored if self.settings.serves(name))

    async def close(self) -> None:
        if tasks := [queue.task for queue in self._queues.values() if queue.task]:
            await asyncio.wait(tasks, timeout=5)
        for threads in (self._readers, self._writers, self._shared):
            threads.close()
        self.database.close()
