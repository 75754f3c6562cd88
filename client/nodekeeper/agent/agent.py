"""Hold one long poll for work, and keep the executor going. It has a thread of its own, beside the autoscaler's."""

import asyncio
import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from nodekeeper.agent.desk import RemoteDesk
from nodekeeper.base.background import Alarm, Tasks, repeat
from nodekeeper.base.errors import TryLater
from nodekeeper.base.timing import Timers, backoff
from nodekeeper.executor.access import Access
from nodekeeper.executor.kit import Kit
from nodekeeper.executor.usage_log import UsageLog
from nodekeeper.executor.watch import Watch
from nodekeeper.executor.worker import Worker
from nodekeeper.seam.wire import InstallLimits, Parcel, Poll

log = logging.getLogger("nodekeeper.agent")

_STOP_SECONDS = 12
_RESTART_SECONDS = 2


class Autoscaler(Protocol):
    """The adapter in the same process. Every call is quick."""

    @property
    def welcomed(self) -> bool:
        """Whether the service has taken this head as the cluster's."""

    @property
    def updates_are_in(self) -> bool:
        """Whether the service has had all that it missed of the autoscaler."""

    @property
    def loop_age_seconds(self) -> float: ...

    def give_up(self, reason: str) -> None:
        """The agent cannot work with this service, so Ray's own autoscaler would do better."""

    def poll_heard(self) -> None: ...

    def poll_lost(self) -> None: ...

    def nudge(self) -> None:
        """The service has news."""


def agent_timers(fallback_seconds: float) -> Timers:
    """The GCS is near and the service is far, so the first is read often and the second is told little."""
    return Timers(
        # It ends an install's commands well before Ray's own installer takes over.
        operation_lease=min(20, fallback_seconds * 2 / 3),
        # How often the poll is to show a sign of life.
        poll=min(4, fallback_seconds / 6),
        idle_watch=2,
        idle_sweep=20,
        exchange=15,
        idle_exchange=300,
        node_changes=5,
        # The autoscaler reports a node that has gone, which ends its drain sooner than this.
        drain_poll=30,
        first_drain_poll=30,
    )


class Agent:
    def __init__(
        self,
        cluster: str,
        open_desk: Callable[[], RemoteDesk],
        access: Callable[[InstallLimits], Access],
        autoscaler: Autoscaler,
        timers: Timers,
    ) -> None:
        self._thread = threading.Thread(target=self._keep_running, name="nodekeeper-agent", daemon=True)
        self._stopping = threading.Event()
        self._new_shift: Callable[[], _Shift] = lambda: _Shift(cluster, open_desk(), access, autoscaler, timers)
        self._end_shift: Callable[[], object] = lambda: None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Take no more work, and end the commands that are running."""
        self._stopping.set()
        with suppress(RuntimeError):
            self._end_shift()

    def join(self) -> None:
        self._thread.join(_STOP_SECONDS)

    def _keep_running(self) -> None:
        while not self._stopping.is_set():
            try:
                asyncio.run(self._work())
            except Exception:
                log.exception("The agent has failed, and starts again.")
                self._stopping.wait(_RESTART_SECONDS)

    async def _work(self) -> None:
        loop, ending = asyncio.get_running_loop(), asyncio.Event()
        self._end_shift = lambda: loop.call_soon_threadsafe(ending.set)
        if not self._stopping.is_set():
            await self._new_shift().run(ending)


class _Shift:
    """One life of the agent's event loop."""

    def __init__(
        self,
        cluster: str,
        desk: RemoteDesk,
        access: Callable[[InstallLimits], Access],
        autoscaler: Autoscaler,
        timers: Timers,
    ) -> None:
        self._cluster, self._desk, self._autoscaler, self._timers = cluster, desk, autoscaler, timers
        self._kit = Kit(desk, lambda _: access(self._limits), self._service_time, timers)
        self._worker, self._cancelled = Worker(self._kit), Alarm()
        self._watch: Watch | None = None
        self._watching, self._usage_log = Tasks(), UsageLog(lambda: autoscaler.updates_are_in)
        self._is_direct = False
        self._limits = InstallLimits(0, 0, 0, 0)
        self._mark, self._clock_offset, self._failures = "", 0.0, 0

    def _service_time(self) -> float:
        """So that the head's own clock need not be right."""
        return time.monotonic() + self._clock_offset

    async def run(self, ending: asyncio.Event) -> None:
        loops = Tasks()
        loops.start(repeat("poll", self._poll))
        loops.start(self._worker.run(self._cancelled))
        loops.start(repeat("refusals", self._heed_refusals))
        try:
            await ending.wait()
        finally:
            self._worker.stop()
            await loops.cancel()
            await self._watching.cancel()
            await self._worker.hand_back()
            await self._kit.close()
            await self._desk.close()

    async def _poll(self) -> float:
        autoscaler, timers = self._autoscaler, self._timers
        if not autoscaler.welcomed:
            # The next poll then ends at once, and starts a new watch.
            self._mark = ""
            self._keep_watching()
            return 0.1
        poll = Poll(
            self._mark, self._worker.holding(), timers.operation_lease, timers.poll, autoscaler.loop_age_seconds
        )
        try:
            parcel = await self._desk.poll(poll, autoscaler.poll_heard)
        except TryLater as error:
            self._failures += 1
            # The loss of one replica is no outage, and a thousand heads must not all send their snapshots for it.
            if self._failures > 2:
                log.log(logging.WARNING if self._failures == 3 else logging.DEBUG, "The agent gets no work. %s", error)
                autoscaler.poll_lost()
                self._mark = ""
            return backoff(0.5, self._failures, 3) * random.random()
        self._failures = 0
        self._take(parcel)
        return 0

    def _take(self, parcel: Parcel) -> None:
        now = time.monotonic()
        self._clock_offset, self._limits = parcel.time - now, parcel.install or self._limits
        for claim in parcel.claims:
            self._worker.start(claim, now)
        # Another cluster of the same name, as after a restore, has none of our nodes.
        if parcel.install is None or parcel.mark.partition("-")[0] != self._mark.partition("-")[0]:
            self._stop_watching()
        self._is_direct = parcel.install is None
        self._keep_watching()
        if parcel.mark != self._mark:
            self._mark = parcel.mark
            self._cancelled.set()
            self._autoscaler.nudge()
            if self._watch:
                self._watch.wake()

    async def _heed_refusals(self) -> float:
        if reason := self._desk.lasting_refusal(self._timers.refusals):
            self._autoscaler.give_up(reason)
        return self._timers.refusals / 10

    def _keep_watching(self) -> None:
        """Also while the service is away, to note whose work runs."""
        if self._watch is None and not self._is_direct:
            self._watch = Watch(self._kit, self._cluster, self._usage_log, in_touch=lambda: bool(self._mark))
            self._watching.start(self._watch.run())

    def _stop_watching(self) -> None:
        """The next watch sends the whole node table."""
        self._watch = None
        self._watching.keep_only(set())
