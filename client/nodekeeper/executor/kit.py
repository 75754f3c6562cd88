"""What all of an executor's work shares."""

from collections.abc import Callable

from nodekeeper.base.timing import Timers
from nodekeeper.executor.access import Access, GcsAccess
from nodekeeper.executor.groups.driver import Driver
from nodekeeper.executor.ray.gcs import GcsPool
from nodekeeper.executor.ray.namespace import Namespace
from nodekeeper.seam.desk import Desk
from nodekeeper.seam.groups import namespace_of


class Kit:
    def __init__(self, desk: Desk, access: Callable[[str], Access], clock: Callable[[], float], timers: Timers) -> None:
        """`clock` is the service's, on which every deadline is given."""
        self.desk, self.access, self.clock, self.timers = desk, access, clock, timers
        self.pool = GcsPool()
        self._drivers: dict[str, Driver] = {}

    async def namespace(self, cluster: str, gcs: GcsAccess) -> Namespace:
        return (await self.pool.get(cluster, gcs)).namespace(namespace_of(cluster))

    def driver(self, cluster: str) -> Driver:
        return self._drivers.setdefault(cluster, Driver(self.pool, lambda: self.access(cluster)))

    async def close(self) -> None:
        for driver in self._drivers.values():
            await driver.close()
        await self.pool.close()
