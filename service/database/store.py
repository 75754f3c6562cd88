"""The event loop's door to the database. Work is a plain function that runs on a thread."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import structlog
from sqlalchemy import Connection, literal_column, select

from nodekeeper.base.timing import Timers
from schemas.errors import Code
from service.config.model import Config
from service.database.batches import Batch
from service.database.change import Change, View, read_counters
from service.database.commit import Committer, CrowdedOut, GaveWay
from service.database.engine import POOL_SIZE, Database
from service.database.haste import Haste
from service.database.lanes import GROUP_SIZE, Lane, Reach, Write
from service.database.shares import Shares
from service.database.signals import Signals
from service.database.tables import CURRENT, clusters
from service.database.threads import Priority, Threads, Turn
from service.errors import DatabaseUnavailable, ServiceError, Unavailable, cluster_removed

log = structlog.get_logger()
Result = TypeVar("Result")

_NAMES = select(clusters.c.name).where(literal_column(CURRENT))
_READERS = 4
# About what one statement takes of the interpreter.
_STATEMENT_SECONDS = 0.0004
_QUEUE_LIMIT = 10_000
_BATCH_SIZE = 1_000
_CROWDED_OUT = "This write is too large to fit between other clusters' drains on SQLite; send it again later."


class Store:
    """Writes queue in a lane: one for each cluster on PostgreSQL, one in all on SQLite."""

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
        # It acts on the whole process, so it is for whoever owns that to set.
        self.haste: Haste | None = None
        self._readers = Threads("read", _READERS, lambda: 1 + self._waiting_threads(), spare_for="urgent")
        # Callers' reads take this first. They then leave a thread for the service's own, besides the spare one.
        self.callers = Shares("reads", _READERS - 2, each=1)
        self._writers = Threads(
            "write", POOL_SIZE - _READERS - 1 if database.is_postgres else 1, lambda: 2 + self._waiting_threads()
        )
        # A replica's lease must not wait behind reads, or behind writers that wait for some cluster's lock.
        self._shared = Threads("shared", 1, lambda: 1) if database.is_postgres else self._writers
        self._lanes: dict[str, Lane] = {}

    def _waiting_threads(self) -> int:
        """How many more it takes to keep the interpreter busy while statements cross the network."""
        return int((self.database.round_trip_seconds or 0) / _STATEMENT_SECONDS)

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
            with self.database.transaction(write=True, pace="brief") as db:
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
        key = self._lane_key(cluster)
        lane = self._lanes.get(key) or self._lanes.setdefault(key, Lane(self.signals))
        if len(lane.queues[priority]) >= _QUEUE_LIMIT:
            raise DatabaseUnavailable("too many writes are waiting")
        done: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        lane.queues[priority][Write(cluster, work, actor, priority, reach)] = done
        if lane.task is None:
            lane.task = asyncio.create_task(self._drain(key, lane))
        self._make_way(lane, priority, done)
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

    def hurry(self, cluster: str) -> None:
        """A preemption now depends on the urgent writes that this cluster has queued."""
        if lane := self._lanes.get(self._lane_key(cluster)):
            for done in lane.promote(cluster):
                self._make_way(lane, "preemption", done)

    def _lane_key(self, cluster: str) -> str:
        return cluster if self.database.is_postgres else ""

    def _make_way(self, lane: Lane, priority: Priority, done: asyncio.Future[Any]) -> None:
        if lane.turn is not None and priority != "ordinary":
            self._writers.move_up(lane.turn, priority)
        if priority in ("preemption", "drain") and self.haste:
            self.haste.until(done)

    async def _drain(self, key: str, lane: Lane) -> None:
        while any(lane.queues.values()):
            lane.turn = Turn()
            async with self._writers.turn(lane.priority, lane.turn):
                await self._commit_some(lane)
        del self._lanes[key]

    async def _commit_some(self, lane: Lane) -> None:
        writes = list(islice(lane.queues[lane.priority], GROUP_SIZE))
        committer = Committer(self.database, lane, self.settings, self.clock, self.timers)
        try:
            taken, wakes = await self._writers.call(partial(committer.commit, writes))
        except GaveWay as undone:
            for write in writes:
                write.error = None
            if not isinstance(undone, CrowdedOut):
                return
            undone.write.error = ServiceError(Code.BUSY, _CROWDED_OUT)
            taken, wakes = [undone.write], []
        except Exception as error:
            taken, wakes = [write for write in writes if not write.passed], []
            for write in taken:
                write.error = error
        lane.settle(taken, wakes)

    async def cluster_names(self) -> list[str]:
        """The clusters that are not archived, of those that the config lists, matches or is open to."""
        stored = await self.query(lambda db: db.execute(_NAMES).scalars().all())
        return sorted(name for name in stored if self.settings.serves(name))

    async def close(self) -> None:
        if tasks := [lane.task for lane in self._lanes.values() if lane.task]:
            await asyncio.wait(tasks, timeout=5)
        for threads in (self._readers, self._writers, self._shared):
            threads.close()
        self.database.close()
