"""Run queued writes in one transaction, so that they share the wait for the disk."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, Literal

from psycopg.errors import DeadlockDetected
from sqlalchemy import Connection, bindparam, delete, select
from sqlalchemy.dialects import postgresql, sqlite

from nodekeeper.base.timing import Timers
from service.config.model import Config
from service.database.bulk import add_to_rows, insert_rows, upsert_rows
from service.database.change import Change, Counters
from service.database.engine import Database, driver_error, is_outage
from service.database.listen_notify import notify_peers
from service.database.signals import Topic
from service.database.statements import run_sql, select_rows
from service.database.tables import clusters, events, tallies
from service.errors import DatabaseUnavailable, cluster_removed, unknown_cluster

# PostgreSQL slows down for every connection when one transaction has more savepoints than this.
GROUP_SIZE = 60
# A group stops taking writes after this long, so that an urgent one never waits behind several large ones.
_GROUP_SECONDS = 0.02
_FOR_AGENT: set[Topic] = {"operations", "cancellations", "demand", "agent"}
_LOCK_CLUSTER = select(clusters).where(clusters.c.name == bindparam("name")).with_for_update()
_counter_values = attrgetter(*(field.name for field in fields(Counters)))

# Which clusters a write is for. "present" creates one, and refuses one that was removed; "stored" does neither.
Reach = Literal["present", "stored", "any"]
Wakes = list[tuple[Topic, str]]


@dataclass(eq=False)
class Write:
    cluster: str
    work: Callable[[Change], Any]
    actor: str | None
    reach: Reach
    done: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None

    def answer_caller(self) -> None:
        if self.done.cancelled():
            return
        if self.error is None:
            self.done.set_result(self.result)
        else:
            self.done.set_exception(self.error)


class _OneFailed(Exception):
    pass


class _LockedCluster:
    """Holds a cluster's lock, and gathers what its successful writes leave to be stored."""

    def __init__(self, db: Connection, name: str, now: float, epoch: int) -> None:
        self.db, self._epoch = db, epoch
        self.created = False
        rows = select_rows(db, _LOCK_CLUSTER, name=name)
        if not rows:
            dialect = sqlite if db.dialect.name == "sqlite" else postgresql
            uid = secrets.token_hex(8)
            fresh = _counter_values(Counters(name, uid, now, last_event=epoch, pruned_at=now, epoch=epoch))
            db.execute(dialect.insert(clusters).values(fresh).on_conflict_do_nothing())
            rows = select_rows(db, _LOCK_CLUSTER, name=name)
            self.created = Counters(*rows[0]).uid == uid
        self.stored = self.counters = Counters(*rows[0])
        self.changes: list[Change] = []
        self.tallies: defaultdict[tuple[str, str, str], float] = defaultdict(float)

    def change(self, write: Write, settings: Config, now: float) -> Change:
        counters = Counters(*_counter_values(self.counters))
        change = Change(self.db, write.cluster, settings, now, counters, write.actor, self.tallies)
        change.is_first = self.created and not self.changes
        if counters.epoch < self._epoch:
            _enter_epoch(change, self._epoch)
        return change

    def accept(self, change: Change) -> None:
        self.counters = change.counters
        self.changes.append(change)
        for key, amount in change.tallies.items():
            self.tallies[key] += amount

    @property
    def has_new_events(self) -> bool:
        return self.counters.last_event != self.stored.last_event

    def flush(self, settings: Config, now: float, review_seconds: float) -> set[Topic]:
        name = self.counters.name
        if self.created and not self.changes:
            self.db.execute(delete(clusters).where(clusters.c.name == name))
        topics = {topic for change in self.changes for topic in change.topics}
        if new_events := [event for change in self.changes for event in change.events]:
            insert_rows(self.db, events, new_events)
            topics.add("events")
        add_to_rows(self.db, tallies, [(name, *key, amount) for key, amount in self.tallies.items() if amount], "value")
        for_agent = topics & _FOR_AGENT if self.counters.by_agent(settings.cluster(name)) else set()
        self.counters.nudges += bool(nudged := for_agent - {"operations"})
        if nudged or topics & {"events", "demand", "stirred"}:
            self.counters.stirred_at, self.counters.due_at = now, min(self.counters.due_at, now + review_seconds)
        if self.counters != self.stored:
            upsert_rows(self.db, clusters, [_counter_values(self.counters)])
        return topics - _FOR_AGENT | {"agent"} if for_agent else topics - {"agent"}


def _enter_epoch(change: Change, epoch: int) -> None:
    """With another uid, webhooks get new ids, nodes take our installs for new, and GCS pollers resend everything."""
    counters = change.counters
    counters.uid, counters.epoch = secrets.token_hex(8), epoch
    if counters.removed_at is None:
        kept_to, counters.last_event = counters.last_event, max(counters.last_event, epoch)
        change.emit("cluster.restored", {"last_kept": str(kept_to)})
        change.wake("demand")
    else:
        counters.last_event = counters.pruned_event = max(counters.last_event, epoch)


@dataclass(frozen=True)
class Committer:
    database: Database
    settings: Config
    clock: Callable[[], float]
    timers: Timers

    def commit(self, writes: list[Write]) -> tuple[list[Write], Wakes]:
        """Commit the first few writes. Returns those, and whom to wake. A write that raises is undone alone."""
        try:
            try:
                return self._commit(writes, _run if len(writes) == 1 else _run_without_savepoint)
            except _OneFailed:
                return self._commit(writes, _run_in_savepoint)
        except DatabaseUnavailable as error:
            if not isinstance(driver_error(error.__cause__ or error), DeadlockDetected):
                raise
            # One write locked shared rows in two steps, and met another. All stay queued for the next try.
            return [], []

    def _commit(self, writes: list[Write], run: Callable[[Write, Change], None]) -> tuple[list[Write], Wakes]:
        database, lineage = self.database, self.database.restores
        locked: dict[str, _LockedCluster] = {}
        taken: list[Write] = []
        with database.transaction(write=True) as db:
            started, epoch = time.monotonic(), lineage.epoch(db)
            for write in writes:
                if write.cluster not in locked:
                    locked[write.cluster] = _LockedCluster(db, write.cluster, self.clock(), epoch)
                change, write.error = locked[write.cluster].change(write, self.settings, self.clock()), None
                run(write, change)
                if write.error is None:
                    locked[write.cluster].accept(change)
                taken.append(write)
                # Other clusters wait for a shared lock, and the next write might take another out of order.
                if (change.locks_shared_rows and database.is_postgres) or time.monotonic() - started > _GROUP_SECONDS:
                    break
            wakes: Wakes = []
            for name, cluster in locked.items():
                wakes += [(topic, name) for topic in cluster.flush(self.settings, self.clock(), self.timers.review)]
                if cluster.counters.removed_at is not None and not select_rows(db, _LOCK_CLUSTER, name=name):
                    lineage.forget(name)
            if database.is_postgres:
                notify_peers(db, wakes)
        if newest := next((each.counters for each in locked.values() if each.has_new_events), None):
            lineage.leave_mark(epoch, newest.name, newest.last_event)
        return taken, wakes


def _run(write: Write, change: Change) -> None:
    if change.counters.removed_at is not None and write.reach == "present":
        raise cluster_removed(write.cluster)
    if write.reach == "stored" and change.is_first:
        raise unknown_cluster(write.cluster)
    write.result = write.work(change)


def _run_without_savepoint(write: Write, change: Change) -> None:
    """Few writes fail, so a savepoint for each is put off until one has."""
    try:
        _run(write, change)
    except Exception as error:
        if _ends_the_group(error, change):
            raise
        # Its frames may be in a cycle with it, and would keep a large batch until the next full collection.
        raise _OneFailed from error.with_traceback(None)


def _ends_the_group(error: Exception, change: Change) -> bool:
    return is_outage(error) or change.db.invalidated


def _run_in_savepoint(write: Write, change: Change) -> None:
    run_sql(change.db, "SAVEPOINT one_write")
    try:
        _run(write, change)
    except Exception as error:
        if _ends_the_group(error, change):
            raise
        write.error = error
        run_sql(change.db, "ROLLBACK TO one_write")
