"""The running service: the store, the feed and, unless they run elsewhere, the background workers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import compress

from nodekeeper.base.background import Tasks
from nodekeeper.executor.kit import Kit
from nodekeeper.executor.ray.channel import protos
from nodekeeper.executor.watch import Watch
from nodekeeper.executor.worker import Worker
from service.clusters.capabilities import is_direct
from service.clusters.closed import is_closed
from service.clusters.replicas import Duty
from service.config.model import Config, Webhook
from service.costs.prices import changed_prices, note_prices
from service.database.change import Change
from service.database.relay import relay_peers
from service.database.store import Store
from service.dispatch.access import AccessBook
from service.dispatch.claims import Claimer
from service.dispatch.desk import ServiceDesk
from service.dispatch.referrals import Referrals
from service.dispatch.switchboard import Switchboard
from service.errors import Unavailable
from service.events.feed import Feed
from service.events.webhooks import start_cursors
from service.upkeep.agenda import Agenda
from service.upkeep.courier import Courier
from service.upkeep.deadlines import Deadlines
from service.upkeep.duties import Duties, Offer
from service.upkeep.outages import Presence
from service.upkeep.probing import try_again
from service.upkeep.pulse import Pulse


class Runtime:
    def __init__(self, store: Store, *, workers: bool = True, http: bool = True) -> None:
        self.store = store
        self.feed = Feed(store)
        self._with_workers = workers
        self._presence = Presence(store.clock, store.timers.outage_gap)
        self.pulse = Pulse(store, works=workers, http=http)
        self._duties = Duties(store, lambda: self._kit.pool.cut_off)
        self._referrals = Referrals(self._duties.only_peers_reach, 4 * store.timers.poll)
        self._configuring = asyncio.Lock()
        self.switchboard = Switchboard(store)
        # Without workers this process keeps no account of outages. Those that have them give owners their time.
        self.desk = ServiceDesk(store, self._presence.back_for if workers else lambda: True, self._referrals)
        self._kit: Kit = Kit(self.desk, AccessBook(store), store.clock, store.timers)

    def end_waits(self) -> None:
        """An open stream or poll would hold up the server's shutdown."""
        self.feed.close()
        self.switchboard.close()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        store, loops, worker = self.store, Tasks(), Worker(self._kit)
        claimer = Claimer(store, worker.start, self._referrals.leaves)
        await self.pulse.beat()
        await self.configure(store.settings)
        loops.start(self.pulse.run(after_restore=self.configure))
        loops.start(self.switchboard.run())
        if store.database.is_postgres:
            loops.start(relay_peers(store.signals, store.database.postgres_arguments()))
        with store.signals.listen("cancellations") as cancelled:
            if self._with_workers:
                deadlines, agenda = Deadlines(store, self._presence), Agenda(store, self._presence)
                await deadlines.come_back()
                for loop in (claimer.run(), worker.run(cancelled), deadlines.run(), agenda.run(), self._duties.run()):
                    loops.start(loop)
                loops.start(try_again(self._kit, self._duties.needs_another_try))
            try:
                yield
            finally:
                self.end_waits()
                await loops.cancel()
                worker.stop()
                await claimer.finish()
                await worker.hand_back()
                await self._kit.close()
                await store.close()

    async def configure(self, settings: Config | None = None) -> None:
        """Take up a config, or the present one again after a restore. Jobs under way keep the one they began with."""
        async with self._configuring:
            await self._take_up(settings or self.store.settings)

    async def _take_up(self, settings: Config) -> None:
        store, watched = self.store, [name for name, cluster in settings.clusters.items() if is_direct(cluster)]
        if self._with_workers and watched:
            await asyncio.to_thread(protos)
        if await store.write_shared(partial(is_closed, has_tokens=bool(settings.tokens) or store.settings.needs_token)):
            settings.close()
        before, store.settings = store.settings, settings
        if settings is not before:
            self._referrals.note_reload(store.clock())
        try:
            stored = await store.cluster_names()
            repriced = await store.read_each(stored, changed_prices)
            names = {*settings.clusters, *(stored if settings.webhooks else compress(stored, repriced))}
            # The first write to a cluster also creates it.
            await asyncio.gather(*(store.write(name, _meet_config, reach="any") for name in names))
        except BaseException:
            store.settings = before
            raise
        offers = {
            Duty("watch", name): Offer(partial(self._watch, name), settings.cluster(name).gcs_address)
            for name in watched
        }
        for hook in settings.webhooks:
            offers[Duty("webhook", hook.name)] = Offer(partial(self._deliver, hook), hook.model_dump_json())
        self._duties.offer(offers)
        store.signals.publish_everywhere()
        with suppress(Unavailable):
            await self.pulse.beat()

    async def _watch(self, cluster: str) -> None:
        watch, signals = Watch(self._kit, cluster), self.store.signals
        with (
            signals.subscribe(lambda _: watch.wake(), "demand", cluster),
            signals.subscribe(lambda _: watch.stir(), "stirred", cluster),
        ):
            await watch.run()

    async def _deliver(self, hook: Webhook) -> None:
        await Courier(self.store, hook).run()


def _meet_config(change: Change) -> None:
    if change.counters.removed_at is not None:
        return
    start_cursors(change)
    note_prices(change)
    if change.cluster in change.settings.clusters:
        # Its node types, or their markets and prices, may be others now.
        change.visit_by(change.now)
