"""The queue of clusters by when each is due a visit. News moves one to the front; idle ones cost nothing."""

import asyncio
from functools import partial

from sqlalchemy import bindparam, select

from nodekeeper.base.background import Tasks, repeat
from schemas.errors import Code
from service.availability.recording import PoolKey, pool_keys, shared_pools
from service.availability.scores import known_types
from service.database.change import View
from service.database.statements import select_rows
from service.database.store import Store
from service.database.tables import clusters
from service.errors import ServiceError
from service.steering.advice import Advice, Announced
from service.upkeep.outages import CATCH_UP_SECONDS, OutageTracker
from service.upkeep.visits import visit

_SOON = (
    select(clusters.c.name, clusters.c.due_at, clusters.c.stirred_at)
    .where(clusters.c.due_at <= bindparam("until"))
    .order_by(clusters.c.due_at)
)
_VISITS_AT_ONCE = 3


class VisitQueue:
    def __init__(self, store: Store, outages: OutageTracker) -> None:
        self._store, self._outages = store, outages
        self._stirred_at: dict[str, float] = {}
        self._pools: dict[str, str] = {}
        self._visits, self._turns = Tasks(), asyncio.Semaphore(_VISITS_AT_ONCE)

    async def run(self) -> None:
        try:
            await asyncio.gather(repeat("visit_queue", self._poll), repeat("pools", self._follow_shared_pools))
        finally:
            await self._visits.cancel()

    async def _poll(self) -> float:
        store, now = self._store, self._store.clock()
        # Twice the time by which news brings a cluster forward, as replicas' clocks differ a little.
        reach = 2 * store.timers.review
        rows = await store.query(lambda db: select_rows(db, _SOON, until=now + reach))
        for name, due_at, stirred_at in rows:
            if stirred_at > now - reach and stirred_at != self._stirred_at.get(name):
                store.signals.publish("stirred", name)
            if due_at <= now and name not in self._visits and store.settings.serves(name):
                self._visits.start(self._visit(name), name)
        self._stirred_at = {name: stirred_at for name, _, stirred_at in rows}
        return store.timers.poll

    async def _visit(self, cluster: str) -> None:
        review = self._store.timers.review
        try:
            async with self._turns:
                caught_up = self._outages.back_for(CATCH_UP_SECONDS)
                work = partial(visit, review_seconds=review, caught_up=caught_up)
                await self._store.write(cluster, work, reach="stored")
        except Exception as error:
            if isinstance(error, ServiceError) and error.code is Code.UNKNOWN_CLUSTER:
                # Another replica has deleted the cluster's row.
                return
            # Pause before failing: the cluster is still due, and would be tried again at every poll.
            await asyncio.sleep(review)
            raise

    async def _follow_shared_pools(self) -> float:
        """When a shared pool's state changes, visit the clusters that use it, if their steering changes with it."""
        store = self._store
        pools = await store.query(shared_pools)
        if changed := {("", pool) for pool, state in pools.items() if state != self._pools.get(pool)}:
            stirred = await store.read_each(await store.cluster_names(), partial(_name_if_stirred, pools=changed))
            for name in filter(None, stirred):
                self._visits.start(store.write(name, lambda change: change.visit_by(change.now)))
        self._pools = pools
        return store.timers.review


def _name_if_stirred(view: View, pools: set[PoolKey]) -> str | None:
    if pools.isdisjoint(pool_keys(view, known_types(view)).values()):
        return None
    return view.cluster if Announced.of(Advice(view)) != Announced.load(view) else None
