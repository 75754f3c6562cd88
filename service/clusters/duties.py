"""Duties: work on a cluster that one replica at a time should do. Whoever holds the lease does it."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from service.background import Tasks
from service.clusters.facts import Fact
from service.database.change import Change, View
from service.database.store import Store
from service.errors import DatabaseUnavailable

WATCH = "watch"
_LEASE_SECONDS = 6
_RENEW_SECONDS = 2
_RETRY_SECONDS = 0.5


class Lease(Fact):
    key = "duty:"

    holder: str = ""
    until: float = 0


async def perform_duty(store: Store, cluster: str, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run `work` whenever this process holds the lease. Runs until cancelled."""
    holder, tasks = secrets.token_hex(8), Tasks()

    def is_free(view: View) -> bool:
        lease = Lease.load(view, name)
        return lease.holder == holder or lease.until <= view.now

    def hold(change: Change, seconds: float = _LEASE_SECONDS) -> bool:
        if free := is_free(change):
            Lease(holder=holder, until=change.now + seconds).save(change, name)
        return free

    try:
        while True:
            held = False
            with suppress(DatabaseUnavailable, TimeoutError):
                async with asyncio.timeout(_LEASE_SECONDS - _RENEW_SECONDS):
                    worth_trying = name in tasks or await store.read(cluster, is_free)
                    held = worth_trying and await store.write(cluster, hold, priority="urgent")
            if not held:
                await tasks.cancel()
            elif name not in tasks:
                tasks.start(work(), key=name)
            await asyncio.sleep(_RENEW_SECONDS if held else _RETRY_SECONDS)
    finally:
        await tasks.cancel()
        with suppress(DatabaseUnavailable, TimeoutError):
            async with asyncio.timeout(2):
                await store.write(cluster, lambda change: hold(change, 0), priority="urgent")
