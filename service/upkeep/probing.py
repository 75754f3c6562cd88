"""Find out when a GCS that this replica was cut off from can be reached again."""

from collections.abc import Callable
from contextlib import suppress

from nodekeeper.base.background import Tasks, repeat
from nodekeeper.executor.kit import Kit
from nodekeeper.executor.ray.channel import GcsError

_PATIENCE_SECONDS = 5


async def try_again(kit: Kit, clusters: Callable[[], set[str]]) -> None:
    """The pool of connections notes how each try went."""
    tries = Tasks()

    async def read(cluster: str) -> None:
        if access := kit.access(cluster).gcs:
            with suppress(GcsError):
                await (await kit.pool.get(cluster, access)).state_within(_PATIENCE_SECONDS)

    async def step() -> float:
        for cluster in clusters():
            if cluster not in tries:
                tries.start(read(cluster), cluster)
        return 2 * kit.timers.watch

    try:
        await repeat("probe", step)
    finally:
        await tries.cancel()
