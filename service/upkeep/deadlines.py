"""Act on stored deadlines: requests, groups' leases, and notices with no drain. Safe on several replicas."""

import asyncio
from collections.abc import Callable
from functools import partial

import structlog

from nodekeeper.base.background import Tasks, repeat
from service.database.change import Change
from service.database.store import Store
from service.demand.requests import LONGEST_GRACE_SECONDS, clusters_with_expired_requests, expire_requests, give_grace
from service.interruptions.notice_drains import make_missing_drains, undrained_instances
from service.upkeep.outages import OutageTracker
from service.worker_groups.lifecycle import lapsed_groups, stop_lapsed_groups

log = structlog.get_logger()

_GROUP_GRACE_SECONDS = 10


class Deadlines:
    def __init__(self, store: Store, outages: OutageTracker) -> None:
        self._store, self._outages = store, outages
        self._writes = Tasks()

    async def recover_from_outage(self) -> None:
        """Owners could not renew while the service or its database was away, so they get time to do so."""
        store, soon = self._store, self._store.clock() + LONGEST_GRACE_SECONDS
        names = await store.query(lambda db: clusters_with_expired_requests(db, soon))
        await asyncio.gather(*(store.write(name, give_grace) for name in names if store.settings.serves(name)))
        log.debug("outage_ended", seconds=round(store.clock() - self._outages.latest_outage.started_at, 1))
        self._outages.end_outage()
        store.signals.publish_everywhere()

    async def run(self) -> None:
        try:
            await asyncio.gather(repeat("expire", self._expire), repeat("notices", self._drain_the_undrained))
        finally:
            await self._writes.cancel()

    async def _expire(self) -> float:
        store, outages = self._store, self._outages
        if outages.latest_outage.ended_at is None:
            await self.recover_from_outage()
        now = store.clock()
        with outages.checking():
            requests, groups = await store.query(
                lambda db: (clusters_with_expired_requests(db, now), lapsed_groups(db, now))
            )
        if (back_at := outages.latest_outage.ended_at) is not None:
            ended_after = 0 if outages.back_for(_GROUP_GRACE_SECONDS) else back_at
            for name in requests:
                self._start(name, "requests", expire_requests)
            for name in {row.cluster for row in groups if row.due_at > ended_after}:
                self._start(name, "groups", partial(stop_lapsed_groups, ended_after=ended_after))
        return store.timers.poll / 2

    async def _drain_the_undrained(self) -> float:
        store = self._store
        for name, ids in (await store.query(lambda db: undrained_instances(db, store.settings, store.clock()))).items():
            self._start(name, "drains", partial(make_missing_drains, instance_ids=ids))
        return 2 * store.timers.poll

    def _start(self, cluster: str, chore: str, work: Callable[[Change], object]) -> None:
        async def write() -> None:
            with self._outages.checking():
                await self._store.write(cluster, work, priority="urgent" if chore == "drains" else "ordinary")

        if (cluster, chore) not in self._writes and self._store.settings.serves(cluster):
            self._writes.start(write(), (cluster, chore))
