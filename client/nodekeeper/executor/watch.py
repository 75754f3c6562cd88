"""Watch one cluster's GCS: tell the service what it shows, and carry out the orders that come back.

While nothing is in motion the GCS is read seldom, and the service is not told what it knows already.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import structlog

from nodekeeper.base.background import Alarm, repeat
from nodekeeper.base.timing import Timers
from nodekeeper.executor.access import RaySteps
from nodekeeper.executor.backlog import BacklogReader
from nodekeeper.executor.groups.tending import Tender
from nodekeeper.executor.kit import Kit
from nodekeeper.executor.node_table import NodeTable
from nodekeeper.executor.ray.channel import GcsError
from nodekeeper.executor.ray.gcs import ClusterState, Gcs
from nodekeeper.executor.usage import Usage
from nodekeeper.executor.usage_log import UsageLog
from nodekeeper.executor.watch_relay import WatchRelay
from nodekeeper.seam.claims import Failed
from nodekeeper.seam.exchange import MOST_LEFT_OUT, Bundles, Head, NodeChanges, Orders, Sighting, Slot, Verdict
from nodekeeper.seam.fitting import fit
from nodekeeper.seam.groups import namespace_of

log = structlog.get_logger()

# A look is followed by a rest of this many times its length, so that a large cluster cannot hog the process.
_REST_FACTOR = 10
_SHORTEST_REST_SECONDS = 0.05
# A replica that has lost the watch may still get one late write in, so the whole table is sent now and then.
_WHOLE_TABLE_SECONDS = 600


@dataclass
class _Exchange:
    """The latest that went through."""

    head: Head | Failed
    verdict: Verdict | None
    orders: Orders
    at: float

    def good_until(self, timers: Timers) -> float:
        slot = self.orders.slot
        if self.orders.settled:
            return self.at + timers.idle_exchange
        return self.at + (timers.exchange if slot and not slot.rewrite and not slot.remove_note else 0)


class Watch:
    def __init__(
        self, kit: Kit, cluster: str, usage_log: UsageLog | None = None, in_touch: Callable[[], bool] = lambda: True
    ) -> None:
        """The last two are for a watch on the head, which outlives an outage of the service."""
        self._kit, self._cluster, self._in_touch = kit, cluster, in_touch
        self._usage_log = usage_log or UsageLog(lambda: True)
        self._usage, self._backlog = Usage(kit.timers), BacklogReader(kit.timers)
        self._nodes, self._tender = NodeTable(kit.timers.node_changes, self._usage), Tender(kit.timers)
        self._relay = WatchRelay()
        # None when the service must be asked, whatever the GCS shows.
        self._last: _Exchange | None = None
        self._orders = Orders()
        # The constraint that is in the slot, and the first version of the GCS's state in which we saw it.
        self._slot_since: tuple[Bundles, int] | None = None
        self._had_moved = False
        self._alarm, self._woken = Alarm(), False
        self._moved_at = self._whole_at = time.monotonic()
        self._asked_verdict_at = self._read_notices_at = float("-inf")

    def wake(self) -> None:
        """The orders may have changed."""
        self._woken, self._moved_at = True, time.monotonic()
        self._alarm.set()

    def stir(self) -> None:
        """Something has happened in the cluster. It can wait for the next look, if that comes soon."""
        if self._is_idle():
            self._alarm.set()
        self._woken, self._moved_at = True, time.monotonic()

    async def run(self) -> None:
        with closing(self._backlog), closing(self._usage):
            await repeat("watch", self._look, self._alarm)

    def _tell_all_again(self) -> None:
        self._nodes.forget()
        self._backlog.forget()

    def _is_idle(self) -> bool:
        return self._orders.settled and time.monotonic() - self._moved_at > self._kit.timers.calm_after

    def _sweep_seconds(self) -> float:
        return self._kit.timers.idle_sweep if self._is_idle() else self._kit.timers.sweep

    async def _look(self) -> float:
        timers, access = self._kit.timers, self._kit.access(self._cluster)
        if access.gcs is None:
            return timers.watch
        if self._woken:
            self._woken, self._last = False, None
        gcs = await self._kit.pool.get(self._cluster, access.gcs)
        try:
            state = await gcs.state()
            started = time.monotonic()
            if self._in_touch():
                await self._act_on(gcs, state, access.install.ray)
            else:
                self._lose_touch()
                self._read_nodes(gcs, state)
            rest = min(timers.watch, _REST_FACTOR * (time.monotonic() - started))
        except GcsError as error:
            await self._tell(Sighting(self._cluster, Failed(error.code, str(error))))
            rest = timers.watch / 2
        await asyncio.sleep(rest := max(rest, _SHORTEST_REST_SECONDS))
        return (timers.idle_watch if self._is_idle() else timers.watch) - rest

    async def _act_on(self, gcs: Gcs, state: ClusterState, steps: RaySteps | None) -> None:
        slot, namespace = state.slot, gcs.namespace(namespace_of(self._cluster))
        lost, parts = await self._tender.inspect(namespace, self._orders.groups, self._is_idle())
        verdict = await self._verdict(gcs, state)
        # Only a constraint that is not ours can have come with a note.
        note = await gcs.fallback_note() if slot.written and not slot.signed and self._is_new(slot) else None
        if time.monotonic() - self._whole_at > _WHOLE_TABLE_SECONDS:
            self._whole_at = time.monotonic()
            self._tell_all_again()
        await self._relay.read(gcs, state, self._sweep_seconds())
        nodes, past_uses = self._read_nodes(gcs, state), self._usage_log.to_tell(self._kit.clock())
        swept = self._tender.take_swept()
        notices = await self._notices(gcs)
        backlog = self._backlog.changes(gcs, state.pending)
        if nodes or lost or swept or parts or note or notices or backlog or past_uses:
            self._last = None
        if self._nodes.moved or self._backlog.moved:
            self._moved_at = time.monotonic()
        head = Head(state.session_name, slot, self._nodes.resources, self._nodes.head_resources)
        found = (nodes, verdict, note, lost, swept, notices, backlog, past_uses)
        orders = await self._tell(Sighting(self._cluster, head, *found))
        await self._relay.publish(gcs, orders.watch_rules, steps)
        if notices:
            await gcs.remove_notices(orders.notices_taken)
        if orders.slot and orders.slot.remove_note:
            await gcs.remove_fallback_note()
        if orders.slot and (rewrite := orders.slot.rewrite):
            await gcs.replace_constraint(slot, rewrite.bundles, rewrite.signed)
            # Until the service knows that its signature has stuck, a job's equal request passes for ours.
            self._alarm.set()
        # Ray was asked first: a group's row is committed before any of its parts is made.
        if parts and orders.groups is not None:
            await self._tender.sweep(namespace, parts, orders.groups)

    def _read_nodes(self, gcs: Gcs, state: ClusterState) -> NodeChanges | None:
        if changes := self._nodes.changes(state, self._kit.clock(), self._relay.reports):
            self._usage_log.note(changes)
        self._usage.follow(gcs, self._nodes.at_work, self._orders.groups or [])
        return changes

    def _lose_touch(self) -> None:
        self._last, self._moved_at = None, time.monotonic()
        self._tell_all_again()
        self._usage_log.missed()

    async def _notices(self, gcs: Gcs) -> dict[str, str]:
        """A notice that cannot wait comes with a drain, which shows in the node table."""
        now, moved = time.monotonic(), self._nodes.moved
        # The watch sends its notice and its drain side by side, so the notice may come just after.
        if moved or self._had_moved or now - self._read_notices_at > self._sweep_seconds():
            self._read_notices_at, self._had_moved = now, moved
            with suppress(GcsError):
                return await gcs.notices()
        return {}

    def _is_new(self, slot: Slot) -> bool:
        last = self._last
        return last is None or not last.orders.settled or isinstance(last.head, Failed) or last.head.slot != slot

    async def _verdict(self, gcs: Gcs, state: ClusterState) -> Verdict | None:
        if self._slot_since is None or self._slot_since[0] != state.slot.bundles:
            self._slot_since = state.slot.bundles, state.version
        wanted = self._orders.slot and self._orders.slot.wants_verdict
        if wanted and time.monotonic() - self._asked_verdict_at >= self._kit.timers.watch:
            self._asked_verdict_at = time.monotonic()
            with suppress(GcsError):
                return await gcs.verdict(self._slot_since[1])
        return None

    async def _tell(self, sighting: Sighting) -> Orders:
        last, self._last, now = self._last, None, time.monotonic()
        if (
            last
            and (last.head, last.verdict) == (sighting.head, sighting.verdict)
            and now < last.good_until(self._kit.timers)
        ):
            self._last = last
            return last.orders
        record = self._orders.record
        fitting, left_out = fit(sighting)
        if left_out:
            log.warning("values_left_out", cluster=self._cluster, values=left_out[:MOST_LEFT_OUT])
        try:
            self._orders = await self._kit.desk.exchange(replace(fitting, left_out=left_out[:MOST_LEFT_OUT]))
        except Exception:
            # The changes may not have been stored.
            self._lose_touch()
            raise
        self._usage_log.told(sighting.past_uses, with_nodes=sighting.nodes is not None)
        self._last = _Exchange(sighting.head, sighting.verdict, self._orders, now)
        if not self._orders.stored or record not in ("", self._orders.record):
            self._tell_all_again()
        return self._orders
