"""Hold this replica's lease, and do its share of the duties."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import structlog
from sqlalchemy import Connection

from nodekeeper.base.background import Alarm, Tasks, repeat
from service.clusters import replicas
from service.clusters.replicas import Duty
from service.database.store import Store
from service.errors import Unavailable
from service.upkeep.dealing import deal

log = structlog.get_logger()


@dataclass(frozen=True)
class Offer:
    perform: Callable[[], Coroutine[Any, Any, None]]
    # The work begins again when this changes.
    settings: Hashable = None


class Duties:
    def __init__(self, store: Store) -> None:
        self._store, self._id = store, secrets.token_hex(8)
        self._offers: dict[Duty, Offer] = {}
        self._edition = 0
        # The edition of each live replica's offers, and the share that follows from those.
        self._dealt_from: dict[str, int] = {}
        self._share: set[Duty] = set()
        # When each duty of the share fell to us.
        self._dealt_at: dict[Duty, float] = {}
        self._doing: set[Duty] = set()
        self._tasks, self._alarm = Tasks(), Alarm()

    def offer(self, offers: dict[Duty, Offer]) -> None:
        self._edition += offers.keys() != self._offers.keys()
        self._offers = offers
        self._alarm.set()

    async def run(self) -> None:
        try:
            await repeat("duties", self._beat, self._alarm)
        finally:
            await self._tasks.cancel()
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(2):
                    now = self._store.clock()
                    await self._store.write_shared(lambda db: replicas.renew(db, self._id, now, until=now))

    async def _beat(self) -> float:
        lease = self._store.timers.replica_lease
        try:
            async with asyncio.timeout(lease * 2 / 3):
                self._dealt_from, self._share = await self._store.write_shared(
                    partial(self._renew, edition=self._edition, duties=set(self._offers))
                )
        except (Unavailable, TimeoutError):
            self._dealt_from, self._share, self._dealt_at = {}, set(), {}
            self._do(set())
            return lease / 12
        now, beat = time.monotonic(), lease / 3
        self._dealt_at = {duty: self._dealt_at.get(duty, now) for duty in self._share}
        # A duty is dropped at once but taken up a beat late, by when the replica that had it has seen the change too.
        # That is counted in time, as a new config brings the next beat forward.
        ripe = {duty for duty, since in self._dealt_at.items() if duty in self._doing or now - since > beat * 0.9}
        self._do(self._share if len(self._dealt_from) == 1 else ripe)
        return beat

    def _renew(self, db: Connection, edition: int, duties: set[Duty]) -> tuple[dict[str, int], set[Duty]]:
        now = self._store.clock()
        until = now + self._store.timers.replica_lease
        if self._dealt_from.get(self._id) != edition or not replicas.renew(db, self._id, now, until):
            replicas.join(db, self._id, edition, duties, now, until)
        live = replicas.live_editions(db, now)
        if live == self._dealt_from:
            return live, self._share
        return live, {duty for duty, replica in deal(replicas.offers_of(db, live)).items() if replica == self._id}

    def _do(self, duties: set[Duty]) -> None:
        wanted = {(duty, offer.settings): offer for duty, offer in self._offers.items() if duty in duties}
        self._tasks.keep_only(set(wanted))
        for key, offer in wanted.items():
            if key not in self._tasks:
                self._tasks.start(offer.perform(), key)
        if duties != self._doing:
            self._doing, kinds = duties, Counter(duty.kind for duty in duties)
            log.info("duties", watches=kinds["watch"], webhooks=kinds["webhook"], replicas=len(self._dealt_from))
