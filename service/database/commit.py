"""Run queued writes in one transaction, so that they share the wait for the disk."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from operator import attrgetter
from typing import get_args

from psycopg.errors import DeadlockDetected
from sqlalchemy import Connection, bindparam, delete, select
from sqlalchemy.dialects import postgresql, sqlite

from nodekeeper.base.timing import Timers
from service.config.model import Config
from service.database.bulk import add_to_rows, insert_rows, upsert_rows
from service.database.change import Change, Counters
from service.database.engine import Database, driver_error, is_outage
from service.database.lanes import GROUP_SIZE, Lane, Wakes, Write
from service.database.lending import Lender, Overtaken
from service.database.relay import notify_peers
from service.database.signals import Topic
from service.database.statements import run_sql, select_rows
from service.database.tables import clusters, events, tallies
from service.database.threads import Priority
from service.errors import DatabaseUnavailable, cluster_removed, unknown_cluster

# A group stops taking writes after this long, so that an urgent one never waits behind several large ones.
_GROUP_SECONDS = 0.02
# After this long a large write goes ahead, so that a storm of notices cannot starve it.
_GIVE_WAY_SECONDS = 3
# Even then it is undone once it has held up another cluster's drain for this long, and in the end it is refused.
_HOLD_UP_SECONDS = 0.3
_REFUSE_SECONDS = 20
# A write that has run this long is large.
_LARGE_SECONDS = 0.05
_EVENTS_AT_ONCE = 4_096
_FOR_AGENT: set[Topic] = {"operations", "cancellations", "demand", "agent"}
_LOCK_CLUSTER = select(clusters).where(clusters.c.name == bindparam("name")).with_for_update()
_counter_values = attrgetter(*(field.name for field in fields(Counters)))


class GaveWay(Exception):
    """The write was undone for one that cannot wait, and is still to be done."""


class CrowdedOut(GaveWay):
    """The write was undone once too often, and is not to be tried again."""

    def __init__(self, write: Write) -> None:
        self.write = write


class _OneFailed(Exception):
    pass


class _TooLargeToPass(GaveWay):
    pass


class _ClusterLedger:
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

    def change(self, write: Write, settings: Config, now: float, give_way: Callable[[], None]) -> Change:
        counters = Counters(*_counter_values(self.counters))
        change = Change(self.db, write.cluster, settings, now, counters, write.actor, give_way, self.tallies)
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
            for start in range(0, len(new_events), _EVENTS_AT_ONCE):
                if start:
                    self.changes[-1].give_way()
                insert_rows(self.db, events, new_events[start : start + _EVENTS_AT_ONCE])
            topics.add("events")
        add_to_rows(self.db, tallies, [(name, *key, amount) for key, amount in self.tallies.items() if amount], "value")
        for_agent = topics & _FOR_AGENT if self.counters.by_agent(settings.cluster(name)) else set()
        self.counters.nudges += bool(nudged := for_agent - {"operations"})
        if nudged or topics & {"events", "demand", "stirred"}:
            self.counters.stirred_at, self.counters.due_at = now, min(self.counters.due_at, now + review_seconds)
        if self.counters != self.stored:
            upsert_rows(self.db, clusters, [_counter_values(self.counters)])
        if not for_agent:
            return topics - {"agent", "forced"}
        return topics - _FOR_AGENT | (set() if "forced" in topics else {"agent"})


def _enter_epoch(change: Change, epoch: int) -> None:
    """With another uid, webhooks get new ids, nodes take our installs for new, and watches tell all they know again."""
    counters = change.counters
    counters.uid, counters.epoch = secrets.token_hex(8), epoch
    if counters.removed_at is None:
        kept_to, counters.last_event = counters.last_event, max(counters.last_event, epoch)
        change.emit("cluster.restored", {"last_kept": str(kept_to)})
        change.wake("demand")
    else:
        counters.last_event = counters.pruned_event = max(counters.last_event, epoch)


_Run = Callable[[Write, Change], None]


@dataclass(frozen=True)
class _Applied:
    writes: list[Write]
    wakes: Wakes
    after_commit: Callable[[], None]


@dataclass(frozen=True)
class Committer:
    database: Database
    lane: Lane
    settings: Config
    clock: Callable[[], float]
    timers: Timers

    def commit(self, writes: list[Write]) -> tuple[list[Write], Wakes]:
        """Commit the first few writes. Returns those, and whom to wake.

        A write that raises is undone alone. If this raises, only those that have `passed` are known to be stored.
        """
        try:
            try:
                return self._commit(writes, _run if len(writes) == 1 else _run_hopefully)
            except _OneFailed:
                return self._commit([write for write in writes if not write.passed], _run_in_savepoint)
        except DatabaseUnavailable as error:
            # One write locked shared rows in two steps, and met another.
            if isinstance(driver_error(error.__cause__ or error), DeadlockDetected):
                raise GaveWay from error
            raise

    def _commit(self, writes: list[Write], run: _Run) -> tuple[list[Write], Wakes]:
        with self.database.transaction(write=True) as db:
            # The commit of those that pass would end a savepoint.
            lender = None if self.database.is_postgres or run is _run_in_savepoint else Lender(db)
            applied = self._apply(db, writes, run, partial(self._give_way, first=writes[0], lender=lender))
        applied.after_commit()
        return applied.writes, applied.wakes

    def _apply(
        self, db: Connection, writes: list[Write], run: _Run, give_way: Callable[[Write, float], None]
    ) -> _Applied:
        ledgers: dict[str, _ClusterLedger] = {}
        taken: list[Write] = []
        started, epoch = time.monotonic(), self.database.lineage.epoch(db)
        for write in writes:
            if write.large and taken:
                break
            if write.cluster not in ledgers:
                ledgers[write.cluster] = _ClusterLedger(db, write.cluster, self.clock(), epoch)
            ledger = ledgers[write.cluster]
            change = ledger.change(write, self.settings, self.clock(), partial(give_way, write, time.monotonic()))
            run(write, change)
            if write.error is None:
                ledger.accept(change)
            taken.append(write)
            # Other clusters wait for a shared lock, and the next write might take another out of order.
            shared = change.locks_shared_rows and self.database.is_postgres
            if write.large or shared or time.monotonic() - started > _GROUP_SECONDS:
                break
        wakes = [
            (topic, name)
            for name, ledger in ledgers.items()
            for topic in ledger.flush(self.settings, self.clock(), self.timers.review)
        ]
        if self.database.is_postgres:
            notify_peers(db, wakes)
        for name, ledger in ledgers.items():
            if ledger.counters.removed_at is not None and not select_rows(db, _LOCK_CLUSTER, name=name):
                self.database.lineage.forget(name)

        def leave_mark() -> None:
            if newest := next((each.counters for each in ledgers.values() if each.has_new_events), None):
                self.database.lineage.leave_mark(epoch, newest.name, newest.last_event)

        return _Applied(taken, wakes, leave_mark)

    def _give_way(self, write: Write, since: float, *, first: Write, lender: Lender | None) -> None:
        if write.priority != "ordinary":
            return
        now = time.monotonic()
        write.large |= now - since > _LARGE_SECONDS
        if write.large and write is not first:
            # Those before it in the group would wait for all of it.
            raise GaveWay
        patient = now - (write.gave_way_at or now) < _GIVE_WAY_SECONDS
        if write.large and lender and lender.can_lend and (patient or not write.overtaken):
            self._pause(write, lender)
            kept_waiting = self.lane.unable_to_pass(write)
        else:
            kept_waiting = bool(self.lane.waiting("preemption"))
        if (kept_waiting and patient) or self.lane.longest_wait_of_others(write) > _HOLD_UP_SECONDS:
            if kept_waiting:
                write.gave_way_at = write.gave_way_at or now
            write.undone_at = write.undone_at or now
            raise CrowdedOut(write) if now - write.undone_at > _REFUSE_SECONDS else GaveWay

    def _pause(self, large: Write, lender: Lender) -> None:
        for priority in get_args(Priority):
            if passing := self.lane.able_to_pass(large, priority):
                try:
                    lender.lend(partial(self._pass, passing[:GROUP_SIZE]))
                except Overtaken:
                    large.overtaken, large.gave_way_at = True, large.gave_way_at or time.monotonic()
                    raise GaveWay from None

    def _pass(self, writes: list[Write], db: Connection) -> None:
        try:
            applied = self._apply(db, writes, _run_in_savepoint, _stay_small)
            run_sql(db, "COMMIT")
        except Exception as error:
            for write in writes:
                # What went wrong is met again when they are committed by themselves, and is then theirs alone.
                write.error, write.large = None, write.large or not isinstance(error, _TooLargeToPass)
            return
        applied.after_commit()
        self.lane.settle_passed(applied.writes, applied.wakes)


def _stay_small(write: Write, since: float) -> None:
    if write.priority == "ordinary" and time.monotonic() - since > _LARGE_SECONDS:
        write.large = True
        raise _TooLargeToPass


def _run(write: Write, change: Change) -> None:
    if change.counters.removed_at is not None and write.reach == "present":
        raise cluster_removed(write.cluster)
    if write.reach == "stored" and change.is_first:
        raise unknown_cluster(write.cluster)
    write.result = write.work(change)


def _run_hopefully(write: Write, change: Change) -> None:
    """Few writes fail, so a savepoint for each is put off until one has."""
    try:
        _run(write, change)
    except Exception as error:
        if _ends_the_group(error, change):
            raise
        # Its frames may be in a cycle with it, and would keep a large batch until the next full collection.
        raise _OneFailed from error.with_traceback(None)


def _ends_the_group(error: Exception, change: Change) -> bool:
    return isinstance(error, GaveWay) or is_outage(error) or change.db.invalidated


def _run_in_savepoint(write: Write, change: Change) -> None:
    run_sql(change.db, "SAVEPOINT one_write")
    try:
        _run(write, change)
    except Exception as error:
        if _ends_the_group(error, change):
            raise
        write.error = error
        run_sql(change.db, "ROLLBACK TO one_write")
