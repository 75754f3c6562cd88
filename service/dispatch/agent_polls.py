"""Agents' long polls. Any replica can hold any, and one that waits costs no query of its own."""

import asyncio
import hashlib
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import Connection, bindparam, select

from nodekeeper.base.background import Alarm, repeat
from nodekeeper.protocol.wire import LONGEST_POLL_SECONDS, InstallLimits, Poll, PollReply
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

_QUERY_SECONDS = 4
# Any change brings a cluster's `due_at` forward, so that index finds the agents that have news.
_WITH_NEWS = select(clusters.c.name, clusters.c.nudges).where(clusters.c.agent, clusters.c.due_at <= bindparam("until"))


@dataclass(eq=False)
class _OpenPoll:
    cluster: str
    session: str | None
    poll: Poll
    alarm: Alarm = field(default_factory=Alarm)
    # The cluster's `polls` and `nudges` counters, as of this poll's last check.
    number: int | None = None
    nudges: int = 0


def _is_beyond_head(change: Change, _cluster: str, lane: Lane) -> bool:
    """A head is sent only the kinds of work that it named in its greeting."""
    return ("drain" if lane == "forced" else lane) not in HeadRecord.load(change).features


class AgentPolls:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._open_polls: set[_OpenPoll] = set()
        self._closing = False
        # Whether the latest query for news failed or timed out.
        self._database_down = False
        self._digests: tuple[Config | None, dict[int, str]] = None, {}

    def close(self) -> None:
        """End every poll, so that its agent asks another replica."""
        self._closing = True
        for open_poll in self._open_polls:
            open_poll.alarm.set()

    async def run(self) -> None:
        await repeat("agent_polls", self._find_missed_news)

    async def _queue_look(self, open_poll: _OpenPoll) -> tuple[PollReply, int]:
        return await self._store.write(open_poll.cluster, partial(self._look, open_poll), priority="urgent")

    async def answer(self, cluster: str, session: str | None, poll: Poll) -> AsyncGenerator[PollReply | None, None]:
        """Yields None as a keep-alive, the first at once if it must wait, and finally the reply."""
        if self._database_down:
            raise DatabaseUnavailable("no answer")
        store, open_poll, settings = self._store, _OpenPoll(cluster, session, poll), self._store.settings
        until = time.monotonic() + LONGEST_POLL_SECONDS
        with store.signals.subscribe(lambda _: open_poll.alarm.set(), "agent", cluster):
            reply, open_poll.number = await self._queue_look(open_poll)
            self._open_polls.add(open_poll)
            try:
                while not reply.claims and reply.mark == poll.mark and (left := until - time.monotonic()) > 0:
                    yield None
                    # Align the keep-alives of many polls, which is cheaper than waking up for each.
                    beat = poll.beat_seconds - time.monotonic() % (poll.beat_seconds / 16)
                    woken = await open_poll.alarm.sleep(min(left, beat))
                    if self._database_down:
                        raise DatabaseUnavailable("no answer")
                    # A reload may have revoked the agent's token.
                    if self._closing or store.settings is not settings:
                        break
                    if woken:
                        reply, _ = await self._queue_look(open_poll)
            finally:
                self._open_polls.discard(open_poll)
        yield PollReply(store.clock(), reply.mark, reply.claims, reply.install)

    def _look(self, open_poll: _OpenPoll, change: Change) -> tuple[PollReply, int]:
        require_head(change, open_poll.session)
        counters, poll, acts = change.counters, open_poll.poll, Capabilities(change).by_agent
        if open_poll.number is None:
            counters.polls += 1
            record_poll(change, poll.loop_age_seconds)
            if acts:
                match_leases(change, poll.holding, poll.lease_seconds)
        elif open_poll.number != counters.polls:
            # The agent has begun a newer poll, so a claim sent on this one would be lost.
            return PollReply(change.now, "", [], None), counters.polls
        open_poll.nudges, install = counters.nudges, change.config.install
        claims = claim_due(change, poll.lease_seconds, partial(_is_beyond_head, change)) if acts else []
        limits = InstallLimits(
            install.max_attempts, install.retry_interval_seconds, install.timeout_seconds, install.join_timeout_seconds
        )
        mark = f"{counters.uid}-{counters.nudges}-{self._config_digest(change)}"
        mark += "-quota" * bool(change.settings.quotas_of(change.cluster))
        return PollReply(change.now, mark, claims, limits if acts else None), counters.polls

    def _config_digest(self, change: Change) -> str:
        settings, digests = self._digests
        if settings is not change.settings:
            self._digests = _, digests = change.settings, {}
        if (key := id(change.config)) not in digests:
            digests[key] = hashlib.sha256(change.config.model_dump_json().encode()).hexdigest()[:12]
        return digests[key]

    async def _find_missed_news(self) -> float:
        """Poll for what wakes nobody: work that falls due by the clock, and other processes' writes on SQLite."""
        store = self._store

        def look(db: Connection) -> tuple[set[str], dict[str, int]]:
            now = store.clock()
            nudges = dict(select_rows(db, _WITH_NEWS, until=now + 2 * store.timers.review))
            return clusters_with_work_due(db, now), nudges

        if not (self._open_polls or self._database_down):
            return store.timers.poll
        try:
            async with asyncio.timeout(_QUERY_SECONDS):
                (due, nudges), self._database_down = await store.query(look, "urgent"), False
        except (DatabaseUnavailable, TimeoutError):
            # End all polls, so that their agents try a replica that can reach the database.
            due, nudges, self._database_down = set(), {}, True
        for open_poll in self._open_polls:
            if self._database_down or open_poll.cluster in due or nudges.get(open_poll.cluster, 0) > open_poll.nudges:
                open_poll.alarm.set()
        return store.timers.poll
