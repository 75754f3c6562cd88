"""Hold one long poll for work, and keep the executor going. It has a thread of its own, beside the autoscaler's."""

import asyncio
import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from nodekeeper.agent.work_api import HttpWorkApi
from nodekeeper.base.background import Alarm, Tasks, repeat
from nodekeeper.base.errors import TryLater
from nodekeeper.base.timing import Timers, backoff
from nodekeeper.executor.access import Access
from nodekeeper.executor.context import ExecutorContext
from nodekeeper.executor.executor import Executor
from nodekeeper.executor.gcs_poller import GcsPoller
from nodekeeper.executor.usage_log import UsageLog
from nodekeeper.protocol.wire import InstallLimits, Poll, PollReply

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
        """Whether the service has received all of the autoscaler's updates from before an outage."""

    @property
    def loop_age_seconds(self) -> float: ...

    def give_up(self, reason: str) -> None:
        """The agent cannot work with this service, so Ray's own autoscaler would do better."""

    def poll_heard(self) -> None: ...

    def poll_lost(self) -> None: ...

    def nudge(self) -> None:
        """The service has news."""


def agent_timers(fallback_seconds: float) -> Timers:
    """The agent reads its local GCS often, and calls the remote service seldom."""
    return Timers(
        # Short enough that an install's commands are ended well before Ray's own installer takes over.
        operation_lease=min(20, fallback_seconds * 2 / 3),
        # How often the service sends a keep-alive on the long poll.
        poll=min(4, fallback_seconds / 6),
        idle_gcs_poll=2,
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
        open_work_api: Callable[[], HttpWorkApi],
        access: Callable[[InstallLimits], Access],
        autoscaler: Autoscaler,
        timers: Timers,
    ) -> None:
        self._thread = threading.Thread(target=self._keep_running, name="nodekeeper-agent", daemon=True)
        self._stopping = threading.Event()
        self._new_loop: Callable[[], _AgentLoop] = lambda: _AgentLoop(
            cluster, open_work_api(), access, autoscaler, timers
        )
        self._stop_loop: Callable[[], object] = lambda: None

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Take no more work, and end the commands that are running."""
        self._stopping.set()
        with suppress(RuntimeError):
            self._stop_loop()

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
        self._stop_loop = lambda: loop.call_soon_threadsafe(ending.set)
        if not self._stopping.is_set():
            await self._new_loop().run(ending)


class _AgentLoop:
    """One run of the agent's event loop. A new one is started after a failure."""

    def __init__(
        self,
        cluster: str,
        work_api: HttpWorkApi,
        access: Callable[[InstallLimits], Access],
        autoscaler: Autoscaler,
        timers: Timers,
    ) -> None:
        self._cluster, self._work_api, self._autoscaler, self._timers = cluster, work_api, autoscaler, timers
        self._context = ExecutorContext(work_api, lambda _: access(self._limits), self._service_time, timers)
        self._executor, self._cancelled = Executor(self._context), Alarm()
        self._poller: GcsPoller | None = None
        self._polling, self._usage_log = Tasks(), UsageLog(lambda: autoscaler.updates_are_in)
        self._is_direct = False
        self._limits = InstallLimits(0, 0, 0, 0)
        self._mark, self._clock_offset, self._failures = "", 0.0, 0

    def _service_time(self) -> float:
        """The service's clock, estimated from its poll replies, as the head's own may be wrong."""
        return time.monotonic() + self._clock_offset

    async def run(self, ending: asyncio.Event) -> None:
        loops = Tasks()
        loops.start(repeat("poll", self._poll))
        loops.start(self._executor.run(self._cancelled))
        loops.start(repeat("refusals", self._heed_refusals))
        try:
            await ending.wait()
        finally:
            self._executor.stop()
            await loops.cancel()
            await self._polling.cancel()
            await self._executor.hand_back()
            await self._context.close()
            await self._work_api.close()

    async def _poll(self) -> float:
        autoscaler, timers = self._autoscaler, self._timers
        if not autoscaler.welcomed:
            # With an empty mark, the next poll returns at once and starts a new GCS poller.
            self._mark = ""
            self._ensure_poller()
            return 0.1
        poll = Poll(
            self._mark, self._executor.holding(), timers.operation_lease, timers.poll, autoscaler.loop_age_seconds
        )
        try:
            reply = await self._work_api.poll(poll, autoscaler.poll_heard)
        except TryLater as error:
            self._failures += 1
            # Allow two failures: losing one replica is no outage, and must not make every head send a snapshot.
            if self._failures > 2:
                log.log(logging.WARNING if self._failures == 3 else logging.DEBUG, "The agent gets no work. %s", error)
                autoscaler.poll_lost()
                self._mark = ""
            return backoff(0.5, self._failures, 3) * random.random()
        self._failures = 0
        self._take(reply)
        return 0

    def _take(self, reply: PollReply) -> None:
        now = time.monotonic()
        self._clock_offset, self._limits = reply.time - now, reply.install or self._limits
        for claim in reply.claims:
            self._executor.start(claim, now)
        # If the cluster's uid has changed, as after a restore, the service needs the whole node table again.
        if reply.install is None or reply.mark.partition("-")[0] != self._mark.partition("-")[0]:
            self._stop_poller()
        self._is_direct = reply.install is None
        self._ensure_poller()
        if reply.mark != self._mark:
            self._mark = reply.mark
            self._cancelled.set()
            self._autoscaler.nudge()
            if self._poller:
                self._poller.wake()

    async def _heed_refusals(self) -> float:
        if reason := self._work_api.lasting_refusal(self._timers.refusals):
            self._autoscaler.give_up(reason)
        return self._timers.refusals / 10

    def _ensure_poller(self) -> None:
        """The poller also runs while the service is unreachable, to record whose work runs on each node."""
        if self._poller is None and not self._is_direct:
            self._poller = GcsPoller(self._context, self._cluster, self._usage_log, in_touch=lambda: bool(self._mark))
            self._polling.start(self._poller.run())

    def _stop_poller(self) -> None:
        """The next poller starts by sending the whole node table."""
        self._poller = None
        self._polling.keep_only(set())
