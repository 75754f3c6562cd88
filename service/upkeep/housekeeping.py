"""Chores by the clock. Each is safe for several replicas to do at once."""

import asyncio
from collections.abc import Callable
from functools import partial

from service.availability.overdue import count_overdue, overdue_launches
from service.background import Tasks, repeat
from service.database.change import Change
from service.database.store import Store
from service.demand.requests import LONGEST_GRACE_SECONDS, clusters_with_expired_requests, expire_requests, give_grace
from service.errors import DatabaseUnavailable
from service.explanations.history import new_sample, save_sample
from service.interruptions.standing import make_missing_drains, undrained_instances
from service.steering.advice import announce_changes, has_news
from service.upkeep.presence import Presence
from service.upkeep.retention import prune
from service.worker_groups.lifecycle import lapsed_groups, stop_lapsed_groups

_EXPIRY_SECONDS = 0.25
_GROUP_GRACE_SECONDS = 10
_CATCH_UP_SECONDS = 30
_NOTICE_SECONDS = 1
_SAMPLE_SECONDS = 10
_RETENTION_SECONDS = 60


class Chores:
    """Those that are found for all clusters at once."""

    def __init__(self, store: Store, presence: Presence) -> None:
        self._store, self._presence = store, presence
        self._writes = Tasks()

    async def come_back(self) -> None:
        """Owners could not renew while the service or its database was away, so they get time to do so."""
        store, soon = self._store, self._store.clock() + LONGEST_GRACE_SECONDS
        names = await store.query(lambda db: clusters_with_expired_requests(db, soon))
        await asyncio.gather(*(store.write(name, give_grace) for name in names if store.settings.serves(name)))
        self._presence.resume(store.clock())

    async def run(self) -> None:
        try:
            await asyncio.gather(repeat("expire", self._expire), repeat("notices", self._drain_the_undrained))
        finally:
            await self._writes.cancel()

    async def _expire(self) -> float:
        store, presence = self._store, self._presence
        try:
            if not presence.unbroken:
                await self.come_back()
            now = store.clock()
            requests, groups = await store.query(
                lambda db: (clusters_with_expired_requests(db, now), lapsed_groups(db, now))
            )
        except DatabaseUnavailable:
            presence.lose()
            raise
        presence.confirm()
        if presence.unbroken:
            ended_after = presence.back_at if now < presence.back_at + _GROUP_GRACE_SECONDS else 0
            for name in requests:
                self._start(name, "requests", expire_requests)
            for name in {row.cluster for row in groups if row.due_at > ended_after}:
                self._start(name, "groups", partial(stop_lapsed_groups, ended_after=ended_after))
        return _EXPIRY_SECONDS

    async def _drain_the_undrained(self) -> float:
        store = self._store
        for name, ids in (await store.query(lambda db: undrained_instances(db, store.settings, store.clock()))).items():
            self._start(name, "drains", partial(make_missing_drains, instance_ids=ids))
        return _NOTICE_SECONDS

    def _start(self, cluster: str, chore: str, work: Callable[[Change], object]) -> None:
        async def write() -> None:
            try:
                await self._store.write(cluster, work, priority="urgent" if chore == "drains" else "ordinary")
            except DatabaseUnavailable:
                self._presence.lose()

        if (cluster, chore) not in self._writes and self._store.settings.serves(cluster):
            self._writes.start(write(), (cluster, chore))


async def keep_house(store: Store, presence: Presence, cluster: str) -> None:
    async def sample() -> float:
        caught_up = presence.unbroken and store.clock() > presence.back_at + _CATCH_UP_SECONDS
        if caught_up and await store.read(cluster, lambda view: bool(overdue_launches(view))):
            await store.write(cluster, count_overdue)
        if await store.read(cluster, has_news):
            await store.write(cluster, announce_changes)
        if value := await store.read(cluster, new_sample):
            await store.write(cluster, lambda change: save_sample(change, value))
        return _SAMPLE_SECONDS

    async def retain() -> float:
        more = await store.write(cluster, prune)
        return 0.05 if more else min(_RETENTION_SECONDS, max(1, store.settings.retention.days * 86_400 / 4))

    await asyncio.gather(repeat("sample", sample), repeat("retention", retain))
