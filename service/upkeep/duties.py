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
from service.upkeep.assignment import assign, reaching

log = structlog.get_logger()


@dataclass(frozen=True)
class Offer:
    perform: Callable[[], Coroutine[Any, Any, None]]
    # The duty is restarted when this value changes.
    settings: Hashable = None


class Duties:
    def __init__(self, store: Store, cut_off: Callable[[], set[str]]) -> None:
        """`cut_off` gives the clusters whose GCS has failed this process's latest call."""
        self._store, self._id, self._cut_off = store, secrets.token_hex(8), cut_off
        self._said_cut_off: set[Duty] = set()
        self._reached_by_peers: set[str] = set()
        self._offers: dict[Duty, Offer] = {}
        self._edition = 0
        # The edition of each live replica's offers, and the share that follows from those.
        self._assigned_from: dict[str, int] = {}
        self._share: set[Duty] = set()
        # When each duty of our share was assigned to us.
        self._assigned_at: dict[Duty, float] = {}
        self._doing: set[Duty] = set()
        self._tasks, self._alarm = Tasks(), Alarm()

    def offer(self, offers: dict[Duty, Offer]) -> None:
        self._edition += offers.keys() != self._offers.keys()
        self._offers = offers
        self._alarm.set()

    def only_peers_reach(self, cluster: str) -> bool:
        if cluster not in self._reached_by_peers:
            return False
        return Duty("watch", cluster) not in self._offers or cluster in self._cut_off()

    def needs_another_try(self) -> set[str]:
        """The clusters whose GCS we cannot reach and do not poll. Only a probe can show that it is reachable again."""
        watches = (Duty("watch", name) for name in self._cut_off())
        return {duty.name for duty in watches if duty in self._offers and duty not in self._doing}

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
        cut_off = {Duty("cut_off", name) for name in self._cut_off() if Duty("watch", name) in self._offers}
        self._edition, self._said_cut_off = self._edition + (cut_off != self._said_cut_off), cut_off
        try:
            async with asyncio.timeout(lease * 2 / 3):
                self._assigned_from, self._share, self._reached_by_peers = await self._store.write_shared(
                    partial(self._renew, edition=self._edition, duties={*self._offers, *cut_off})
                )
        except (Unavailable, TimeoutError):
            self._assigned_from, self._share, self._assigned_at = {}, set(), {}
            self._do(set())
            return lease / 12
        now, beat = time.monotonic(), lease / 3
        self._assigned_at = {duty: self._assigned_at.get(duty, now) for duty in self._share}
        # Drop a duty at once, but start one a beat late, by when its previous replica has seen the change too. The
        # delay is measured in seconds, since a new config brings the next beat forward.
        ripe = {duty for duty, since in self._assigned_at.items() if duty in self._doing or now - since > beat * 0.9}
        self._do(self._share if len(self._assigned_from) == 1 else ripe)
        return beat

    def _renew(self, db: Connection, edition: int, duties: set[Duty]) -> tuple[dict[str, int], set[Duty], set[str]]:
        now = self._store.clock()
        until = now + self._store.timers.replica_lease
        if self._assigned_from.get(self._id) != edition or not replicas.renew(db, self._id, now, until):
            replicas.join(db, self._id, edition, duties, now, until)
        live = replicas.live_editions(db, now)
        if live == self._assigned_from:
            return live, self._share, self._reached_by_peers
        offered = replicas.offers_of(db, live)
        share = {duty for duty, replica in assign(offered).items() if replica == self._id}
        by_peers = {name for (kind, name), able in reaching(offered).items() if kind == "watch" and able - {self._id}}
        return live, share, by_peers

    def _do(self, duties: set[Duty]) -> None:
        wanted = {(duty, offer.settings): offer for duty, offer in self._offers.items() if duty in duties}
        self._tasks.keep_only(set(wanted))
        for key, offer in wanted.items():
            if key not in self._tasks:
                self._tasks.start(offer.perform(), key)
        if duties != self._doing:
            self._doing, kinds = duties, Counter(duty.kind for duty in duties)
            log.info("duties", watches=kinds["watch"], webhooks=kinds["webhook"], replicas=len(self._assigned_from))
