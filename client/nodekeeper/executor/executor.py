"""Runs each claim in a task, keeps its lease, and reports how it went."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass

import structlog

from nodekeeper.base.background import Alarm, Tasks, repeat
from nodekeeper.base.errors import TryLater
from nodekeeper.base.timing import backoff
from nodekeeper.executor.context import ExecutorContext
from nodekeeper.executor.drain import drain_or_stop
from nodekeeper.executor.groups.starting import start_group
from nodekeeper.executor.groups.stopping import stop_group
from nodekeeper.executor.install import install
from nodekeeper.executor.operation_run import OperationRun
from nodekeeper.protocol.claims import (
    Claim,
    ClaimLost,
    Drain,
    Install,
    Outcome,
    Retry,
    StartGroup,
    StopGroup,
    Ticket,
    Wait,
)

log = structlog.get_logger()

_REPORT_TRIES = 60
# Masking and storing live output is costly, and must never make a renewal late.
_OUTPUTS_A_RENEWAL = 10
_HANDED_BACK = Wait(0, "Its worker stopped, and handed it back.")


@dataclass(eq=False)
class _Active:
    run: OperationRun
    handler: asyncio.Task[Outcome]
    renewed_at: float
    stopped: bool = False

    def stop(self) -> None:
        # Cancelling twice would interrupt the handler while it ends its command.
        if not self.stopped:
            self.stopped = True
            self.handler.cancel()


class Executor:
    def __init__(self, context: ExecutorContext) -> None:
        self._context = context
        self._active: set[_Active] = set()
        self._runs = Tasks()
        # One task for each cluster, so that a stuck cluster lock delays no other cluster.
        self._renewals = Tasks()
        self._stopping = False

    async def run(self, cancelled: Alarm) -> None:
        """The alarm says that some claim may have been taken away."""
        await repeat("renew", self._renew_all, cancelled)

    def start(self, claim: Claim, asked_at: float) -> None:
        """Its lease is counted from when it was asked for, on the monotonic clock."""
        run = OperationRun(self._context, claim)
        active = _Active(run, asyncio.create_task(_handle(run)), asked_at)
        self._active.add(active)
        if self._stopping:
            active.stop()
        self._runs.start(self._see_through(active))

    def holding(self) -> list[Ticket]:
        return [active.run.ticket for active in self._active]

    def stop(self) -> None:
        """End the commands that are running, and start no more."""
        self._stopping = True
        for active in self._active:
            active.stop()

    async def hand_back(self) -> None:
        """Wait until the operations that were stopped have been returned, with no attempt spent."""
        await self._runs.wait(8)
        for tasks in (self._runs, self._renewals):
            await tasks.cancel()

    async def _see_through(self, active: _Active) -> None:
        try:
            await asyncio.wait([active.handler])
            await self._report(active.run, _HANDED_BACK if active.handler.cancelled() else active.handler.result())
        finally:
            self._active.discard(active)

    async def _report(self, run: OperationRun, outcome: Outcome) -> None:
        report = run.report(outcome)
        for _ in range(_REPORT_TRIES):
            try:
                accepted = await self._context.work_api.finish(run.ticket, report)
            except TryLater:
                await asyncio.sleep(1)
                continue
            if accepted and not isinstance(outcome, Wait):
                _log_outcome(run, outcome)
            return

    async def _renew_all(self) -> float:
        by_cluster, lease = defaultdict(list), self._context.timers.operation_lease
        for active in self._active:
            # Stop work whose lease has expired: another replica may have claimed it, and the caps must hold.
            if time.monotonic() - active.renewed_at > lease:
                active.stop()
            by_cluster[active.run.cluster].append(active)
        pause = lease / 4
        for cluster, held in by_cluster.items():
            if cluster in self._renewals:
                pause = 0.1
            else:
                self._renewals.start(self._renew(held), key=cluster)
        return pause

    async def _renew(self, held: list[_Active]) -> None:
        asked_at = time.monotonic()
        # After a freeze this process may hold two claims on one operation. Only the later can be good.
        held.sort(key=lambda active: active.run.ticket.number)
        latest = {active.run.ticket.operation_id: active.run for active in held}
        waiting = sorted((run.output.unsaved_since, key) for key, run in latest.items() if run.output.unsaved_since)
        outputs = {key: latest[key].output.take_unsaved() for _, key in waiting[:_OUTPUTS_A_RENEWAL]}
        kept = set(
            await self._context.work_api.renew(
                [run.ticket for run in latest.values()], outputs, self._context.timers.operation_lease
            )
        )
        for active in held:
            if active.run.ticket in kept:
                active.renewed_at = asked_at
            else:
                active.stop()


async def _handle(run: OperationRun) -> Outcome:
    try:
        match work := run.claim.work:
            case Drain():
                return await drain_or_stop(run, work)
            case Install():
                return await install(run, work)
            case StartGroup():
                return await start_group(run, work)
            case StopGroup():
                return await stop_group(run, work)
    except ClaimLost:
        return _HANDED_BACK
    except TryLater:
        return Wait(1, "The service or its database was unavailable.")
    except Exception as error:
        log.exception("handler_crashed", cluster=run.cluster, operation_id=run.ticket.operation_id)
        message = f"Nodekeeper failed with {type(error).__name__}; its log has the trace."
        return Retry(backoff(1, run.claim.failures, 60), "internal_error", message)


def _log_outcome(run: OperationRun, outcome: Outcome) -> None:
    (log.warning if outcome.kind in ("retry", "failed") else log.info)(
        "attempt_ended",
        cluster=run.cluster,
        operation_id=run.ticket.operation_id,
        kind=run.claim.work.kind,
        instance_id=run.claim.instance_id,
        outcome=outcome.kind,
        code=getattr(outcome, "code", None),
    )
