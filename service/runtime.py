"""The running service: the store, the feed and, unless they run elsewhere, the background workers."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from service.background import Alarm, Tasks, repeat
from service.clusters.duties import WATCH, perform_duty
from service.config.model import Config
from service.database.store import Store
from service.events.feed import Feed
from service.events.webhooks import Courier, hooks_for, start_cursors
from service.operations.drain import drain_or_stop
from service.operations.install import install
from service.operations.worker import Worker
from service.ray.channel import protos
from service.ray.gcs import GcsPool
from service.upkeep.housekeeping import Chores, keep_house
from service.upkeep.presence import Presence
from service.upkeep.watcher import Watcher
from service.worker_groups.driver import RayAccess
from service.worker_groups.starting import start_group
from service.worker_groups.stopping import stop_group

_STAFFING_SECONDS = 1


class Runtime:
    def __init__(self, store: Store, *, workers: bool = True) -> None:
        self.store = store
        self.feed = Feed(store)
        self._with_workers = workers
        self._pool = GcsPool()
        self._presence = Presence()
        self._access = RayAccess(store, self._pool)
        self._worker = Worker(
            store,
            {
                "install": partial(install, self._pool),
                "drain": partial(drain_or_stop, self._pool),
                "stop": partial(drain_or_stop, self._pool),
                "start_group": partial(start_group, self._access),
                "stop_group": partial(stop_group, self._access),
            },
        )
        self._loops = Tasks()
        self._cluster_tasks = Tasks()
        self._reconfigured = Alarm()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        store = self.store
        await self.configure(store.settings)
        if store.database.is_postgres:
            self._loops.start(store.signals.relay_peers(store.database.postgres_arguments()))
        if self._with_workers:
            chores = Chores(store, self._presence)
            await chores.come_back()
            self._loops.start(self._worker.run())
            self._loops.start(chores.run())
            self._loops.start(repeat("staffing", self._staff_clusters, self._reconfigured))
        try:
            yield
        finally:
            self.feed.close()
            await self._loops.cancel()
            await asyncio.gather(self._worker.hand_back(), self._cluster_tasks.cancel())
            await self._access.close()
            await self._pool.close()
            await store.close()

    async def configure(self, settings: Config) -> None:
        """Take up a config, at the start or on a reload. Jobs under way keep the one they began with."""
        if self._with_workers and any(cluster.gcs_address for cluster in settings.clusters.values()):
            await asyncio.to_thread(protos)
        before, self.store.settings = self.store.settings, settings
        try:
            names = {*settings.clusters, *(await self.store.cluster_names() if settings.webhooks else ())}
            # The first write to a cluster also creates it.
            await asyncio.gather(*(self.store.write(name, start_cursors) for name in names))
        except BaseException:
            self.store.settings = before
            raise
        self._reconfigured.set()

    async def _staff_clusters(self) -> float:
        """Keep a set of tasks running for each cluster, as the config and the database have them now."""
        store, wanted = self.store, dict[Hashable, Callable[[], Coroutine[Any, Any, None]]]()
        for name in await store.cluster_names():
            wanted["house", name] = partial(keep_house, store, self._presence, name)
            if address := store.settings.cluster(name).gcs_address:
                wanted["watch", name, address] = partial(perform_duty, store, name, WATCH, partial(self._watch, name))
            for hook in hooks_for(store.settings.webhooks, name):
                deliver = Courier(store, name, hook).run
                wanted["webhook", name, hook.model_dump_json()] = partial(
                    perform_duty, store, name, f"webhook:{hook.name}", deliver
                )
        self._cluster_tasks.keep_only(set(wanted))
        for key, work in wanted.items():
            if key not in self._cluster_tasks:
                self._cluster_tasks.start(work(), key)
        return _STAFFING_SECONDS

    async def _watch(self, cluster: str) -> None:
        await Watcher(self.store, self._pool, self._presence, cluster).run()
