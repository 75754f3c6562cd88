"""The upkeep of quotas that belongs to no one cluster."""

import time

from nodekeeper.base.background import repeat
from service.database.store import Store
from service.quotas.months import add_up_months
from service.quotas.shares import all_shares, refresh_share

_REST_FACTOR = 30


async def take_up_quotas(store: Store) -> None:
    """For a new config. Count the clusters that are under a quota now, and forget those that no longer are."""
    covered = filter(store.settings.quotas_of, await store.cluster_names() if store.settings.quotas else ())
    await store.write_each(list({*covered, *await store.query(all_shares)}), refresh_share)
    await _add_up(store)


async def follow_months(store: Store) -> None:
    async def step() -> float:
        started = time.monotonic()
        await _add_up(store)
        return min(max(store.timers.review, _REST_FACTOR * (time.monotonic() - started)), 6 * store.timers.review)

    await repeat("quota_months", step)


async def _add_up(store: Store) -> None:
    if any(quota.monthly_cost is not None for quota in store.settings.quotas):
        months = await store.query(lambda db: add_up_months(db, store.settings, store.clock()))
        await store.write_shared(months.save_shared)
