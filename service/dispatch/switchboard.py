"""Agents' long polls. Any replica can hold any, and one that waits costs no query of its own."""

import asyncio
import hashlib
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection, bindparam, select

from nodekeeper.base.background import Alarm, repeat
from nodekeeper.seam.wire import LONGEST_POLL_SECONDS, InstallLimits, Parcel, Poll
from service.clusters.capabilities import Capabilities
from service.clusters.facts import HeadRecord
from service.config.model import Config
from service.database.change import Change
from service.database.statements import select_rows
from service.database.store import Store
from service.database.tables import clusters
from service.dispatch.claims import claim_due
from service.errors import DatabaseUnavailable
from service.operations.claiming import clusters_with_work_due, match_leases
from service.operations.rules import Lane
from service.updates.heads import require_head
from service.updates.heartbeats import record_poll

_DEAF_SECONDS = 4
# Any news puts a cluster near the head of the queue of upkeep.
_WITH_NEWS = select(clusters.c.name, clusters.c.nudges).where(clusters.c.agent, clusters.c.due_at <= bindparam("until"))


@dataclass(eq=False)
class _Line:
    """One poll."""

    cluster: str
    session: str | None
    poll: Poll
    alarm: Alarm = field(default_factory=Alarm)
    # As the cluster's row had them when the poll was last looked at.
    number: int | None = None
    nudges: int = 0


def _is_beyond_head(change: Change, _cluster: str, lane: Lane) -> bool:
    """A head is sent only the kinds of work that it named in its greeting."""
    return ("drain" if lane == "forced" else lane) not in HeadRecord.load(change).features


class Switchboard:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lines: set[_Line] = set()
        self._closing = False
        # Whether the database has failed the latest look for news.
        self._deaf = False
        self._digests: tuple[Config | None, dict[int, str]] = None, {}

    def close(self) -> None:
        """End every poll, so that its agent asks another replica."""
        self._closing = True
        for line in self._lines:
            line.alarm.set()

    async def run(self) -> None:
        await repeat("switchboard", self._find_missed_news)

    async def _queue_look(self, line: _Line) -> tuple[Parcel, int]:
        return await self._store.write(line.cluster, partial(self._look, line), priority="urgent")

    async def answer(self, cluster: str, session: str | None, poll: Poll) -> AsyncGenerator[Parcel | None, None]:
        """Yields None as a sign of life, at once if it has to wait, and last the reply."""
        if self._deaf:
            raise DatabaseUnavailable("no answer")
        store, line, settings = self._store, _Line(cluster, session, poll), self._store.settings
        until = time.monotonic() + LONGEST_POLL_SECONDS
        with store.signals.subscribe(lambda _: line.alarm.set(), "agent", cluster):
            parcel, line.number = await self._queue_look(line)
            self._lines.add(line)
            try:
                while not parcel.claims and parcel.mark == poll.mark and (left := until - time.monotonic()) > 0:
                    yield None
                    # The beats of many polls go out together, which costs less than waking up for each.
                    beat = poll.beat_seconds - time.monotonic() % (poll.beat_seconds / 16)
                    woken = await line.alarm.sleep(min(left, beat))
                    if self._deaf:
                        raise DatabaseUnavailable("no answer")
                    # A reload may have revoked the agent's token.
                    if self._closing or store.settings is not settings:
                        break
                    if woken:
                        parcel, _ = await self._queue_look(line)
            finally:
                self._lines.discard(line)
        yield Parcel(store.clock(), parcel.mark, parcel.claims, parcel.install)

    def _look(self, line: _Line, change: Change) -> tuple[Parcel, int]:
        require_head(change, line.session)
        counters, poll, acts = change.counters, line.poll, Capabilities(change).by_agent
        if line.number is None:
            counters.polls += 1
            record_poll(change, poll.loop_age_seconds)
            if acts:
                match_leases(change, poll.holding, poll.lease_seconds)
        elif line.number != counters.polls:
            # The agent has given this poll up, so a claim would be lost.
            return Parcel(change.now, "", [], None), counters.polls
        line.nudges, install = counters.nudges, change.config.install
        claims = claim_due(change, poll.lease_seconds, partial(_is_beyond_head, change)) if acts else []
        limits = InstallLimits(
            install.max_attempts, install.retry_interval_seconds, install.timeout_seconds, install.join_timeout_seconds
        )
        mark = f"{counters.uid}-{counters.nudges}-{self._config_digest(change)}"
        return Parcel(change.now, mark, claims, limits if acts else None), counters.polls

    def _config_digest(self, change: Change) -> str:
        settings, digests = self._digests
        if settings is not change.settings:
            self._digests = _, digests = change.settings, {}
        if (key := id(change.config)) not in digests:
            digests[key] = hashlib.sha256(change.config.model_dump_json().encode()).hexdigest()[:12]
        return digests[key]

    async def _find_missed_news(self) -> float:
        """Work falls due with no write, and SQLite tells no other process of one."""
        store = self._store

        def look(db: Connection) -> tuple[set[str], dict[str, int]]:
            now = store.clock()
            nudges = dict(select_rows(db, _WITH_NEWS, until=now + 2 * store.timers.review))
            return clusters_with_work_due(db, now), nudges

        if not (self._lines or self._deaf):
            return store.timers.poll
        try:
            async with asyncio.timeout(_DEAF_SECONDS):
                (due, nudges), self._deaf = await store.query(look, "urgent"), False
        except (DatabaseUnavailable, TimeoutError):
            # A poll that went on showing signs of life would keep its agent from a replica that has its work.
            due, nudges, self._deaf = set(), {}, True
        for line in self._lines:
            if self._deaf or line.cluster in due or nudges.get(line.cluster, 0) > line.nudges:
                line.alarm.set()
        return store.timers.poll
