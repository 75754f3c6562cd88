"""Take out of the GCS what Nodekeeper has put there, when the cluster is detached."""

import asyncio
from collections import Counter
from typing import Any

from nodekeeper import discovery
from nodekeeper.adapter import ray_internals
from nodekeeper.adapter.setup import Setup
from nodekeeper.executor.ray.gcs import Gcs
from nodekeeper.executor.ray.own_cluster import own_gcs
from nodekeeper.executor.ray.watch_store import stand_down_watches
from nodekeeper.protocol.exchange import bundles_of
from nodekeeper.protocol.shapes import Shape


def clean_up_gcs(setup: Setup, job_request: list[dict[str, Any]] | None) -> None:
    """`job_request` is what a job has asked of Ray itself, or None if the service was not there to say."""
    ray_internals.leave_for_jobs(setup.address, discovery.NAME, "")
    (setup.session_dir / discovery.NAME).unlink(missing_ok=True)
    stand_down_watches(setup.address)
    kept = Counter({Shape.of(item["resources"], item["label_selector"]): item["count"] for item in job_request or []})
    asyncio.run(_release_reservations(setup.address, kept))


async def _release_reservations(address: str, kept: Counter[Shape]) -> None:
    """Remove our bundles from the constraint, or Ray would keep their machines for ever."""
    gcs = Gcs(own_gcs(address))
    async with gcs.channel.grpc:
        if (slot := (await gcs.state()).slot).signed:
            await gcs.replace_constraint(slot, bundles_of(kept), signed=False)
