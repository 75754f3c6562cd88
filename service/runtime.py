"""The running service: the store, the feed and, unless they run elsewhere, the background workers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from sqlalchemy import Connection

from nodekeeper.base.background import Tasks
from nodekeeper.base.service_calls import DEFAULT_URL
from nodekeeper.executor.kit import Kit
from nodekeeper.executor.ray.channel import protos
from nodekeeper.executor.watch import Watch
from nodekeeper.executor.worker import Worker
from service.clusters.capabilities import is_direct
from service.clusters.closed import is_closed
from service.clusters.replicas import Duty
from service.config.model import Config, Webhook
from service.costs.prices import changed_prices, note_edition, note_prices
from service.costs.repricing import price_the_unpriced
from service.database.change import Change, View
from service.database.relay import relay_peers
from service.database.store import Store
from service.dispatch.access import AccessBook
from service.dispatch.claims import Claimer
from service.dispatch.desk import ServiceDesk
from service.dispatch.referrals import Referrals
from service.dispatch.switchboard import Switchboard
from service.errors import Unavailable
from service.events.feed import Feed
from service.events.webhooks import note_starts
from service.upkeep.agenda import Agenda
from service.upkeep.courier import Courier
from service.upkeep.deadlines import Deadlines
from service.upkeep.duties import Duties, Offer
from service.upkeep.outages import Presence
from service.upkeep.probing import try_again
from service.upkeep.pulse import Pulse
from service.upkeep.review import review_clusters

# A start or a reload waits this long for a new price to reach the past. The rest is done in the background.
_PRICING_SECONDS = 2


class Runtime:
    def __init__(self, store: Store, *, workers: bool = True, http: bool = True, url: str = DEFAULT_URL) -> None:
        """`url` is where people reach the service, unless the config says."""
        self.store, self._url = store, url
        self.feed = Feed(store)
        self._with_workers = workers
        self._presence = Presence(store.clock, store.timers.outage_gap)
        self.pulse = Pulse(store, works=workers, http=http)
        self._duties = Duties(store, lambda: self._kit.pool.cut_off)
        self._referrals = Referrals(self._duties.only_peers_reach, 4 * store.timers.poll)
        self._configuring, self._pricing = asyncio.Lock(), Tasks()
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
                loops.start(review_clusters(store, self._presence))
                loops.start(try_again(self._kit, self._duties.needs_another_try))
            try:
                yield
            finally:
                self.end_waits()
                await loops.cancel()
                await self._pricing.cancel()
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
        await store.write_shared(partial(self._record, settings=settings))
        before, store.settings = store.settings, settings
        if settings is not before:
            self._referrals.note_reload(store.clock())
        try:
            repriced = await store.read_each(await store.cluster_names(), _name_if_repriced)
            # The first write to a cluster also creates it.
            await store.write_each(list({*settings.clusters, *filter(None, repriced)}), _meet_config, reach="any")
        except BaseException:
            store.settings = before
            raise
        self._pricing.keep_only(set())
        self._pricing.start(price_the_unpriced(store))
        await self._pricing.wait(_PRICING_SECONDS)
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

    def _record(self, db: Connection, settings: Config) -> None:
        note_starts(db, settings.webhooks, self.store.clock())
        note_edition(db, settings, self.store.clock())
        if is_closed(db, has_tokens=bool(settings.tokens) or self.store.settings.needs_token):
            settings.close()

    async def _watch(self, cluster: str) -> None:
        watch, signals = Watch(self._kit, cluster), self.store.signals
        with (
            signals.subscribe(lambda _: watch.wake(), "demand", cluster),
            signals.subscribe(lambda _: watch.stir(), "stirred", cluster),
        ):
            await watch.run()

    async def _deliver(self, hook: Webhook) -> None:
        await Courier(self.store, hook, self._url).run()


def _name_if_repriced(view: View) -> str | None:
    return view.cluster if changed_prices(view) else None


def _meet_config(change: Change) -> None:
    note_prices(change)
    if change.cluster in change.settings.clusters:
        # Its node types, or their markets and prices, may be others now.
        change.visit_by(change.now)
