"""Runs each claim in a task, keeps its lease, and reports how it went."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass

import structlog

from nodekeeper.base.background import Alarm, Tasks, repeat
from nodekeeper.base.errors import TryLater
from nodekeeper.base.timing import backoff
from nodekeeper.executor.drain import drain_or_stop
from nodekeeper.executor.groups.starting import start_group
from nodekeeper.executor.groups.stopping import stop_group
from nodekeeper.executor.install import install
from nodekeeper.executor.job import Job
from nodekeeper.executor.kit import Kit
from nodekeeper.seam.claims import Claim, ClaimLost, Drain, Install, Outcome, Retry, StartGroup, StopGroup, Ticket, Wait

log = structlog.get_logger()

_REPORT_TRIES = 60
# Masking and storing live output is costly, and must never make a renewal late.
_OUTPUTS_A_RENEWAL = 10
_HANDED_BACK = Wait(0, "Its worker stopped, and handed it back.")


@dataclass(eq=False)
class _Running:
    job: Job
    handler: asyncio.Task[Outcome]
    renewed_at: float
    stopped: bool = False

    def stop(self) -> None:
        # Cancelling twice would interrupt the handler while it ends its command.
        if not self.stopped:
            self.stopped = True
            self.handler.cancel()


class Worker:
    def __init__(self, kit: Kit) -> None:
        self._kit = kit
        self._running: set[_Running] = set()
        self._jobs = Tasks()
        # Each cluster renews by itself, so that one whose lock is stuck delays no other.
        self._renewals = Tasks()
        self._stopping = False

    async def run(self, cancelled: Alarm) -> None:
        """The alarm says that some claim may have been taken away."""
        await repeat("renew", self._renew_all, cancelled)

    def start(self, claim: Claim, asked_at: float) -> None:
        """Its lease is counted from when it was asked for, on the monotonic clock."""
        job = Job(self._kit, claim)
        running = _Running(job, asyncio.create_task(_handle(job)), asked_at)
        self._running.add(running)
        if self._stopping:
            running.stop()
        self._jobs.start(self._see_through(running))

    def holding(self) -> list[Ticket]:
        return [running.job.ticket for running in self._running]

    def stop(self) -> None:
        """End the commands that are running, and start no more."""
        self._stopping = True
        for running in self._running:
            running.stop()

    async def hand_back(self) -> None:
        """Wait until the operations that were stopped have been returned, with no attempt spent."""
        await self._jobs.wait(8)
        for tasks in (self._jobs, self._renewals):
            await tasks.cancel()

    async def _see_through(self, running: _Running) -> None:
        try:
            await asyncio.wait([running.handler])
            await self._report(running.job, _HANDED_BACK if running.handler.cancelled() else running.handler.result())
        finally:
            self._running.discard(running)

    async def _report(self, job: Job, outcome: Outcome) -> None:
        report = job.report(outcome)
        for _ in range(_REPORT_TRIES):
            try:
                accepted = await self._kit.desk.finish(job.ticket, report)
            except TryLater:
                await asyncio.sleep(1)
                continue
            if accepted and not isinstance(outcome, Wait):
                _log_outcome(job, outcome)
            return

    async def _renew_all(self) -> float:
        by_cluster, lease = defaultdict(list), self._kit.timers.operation_lease
        for running in self._running:
            # Past its lease, another replica may have it. Stopping ours keeps the caps true.
            if time.monotonic() - running.renewed_at > lease:
                running.stop()
            by_cluster[running.job.cluster].append(running)
        pause = lease / 4
        for cluster, held in by_cluster.items():
            if cluster in self._renewals:
                pause = 0.1
            else:
                self._renewals.start(self._renew(held), key=cluster)
        return pause

    async def _renew(self, held: list[_Running]) -> None:
        asked_at = time.monotonic()
        # After a freeze this process may hold two claims on one operation. Only the later can be good.
        held.sort(key=lambda running: running.job.ticket.number)
        latest = {running.job.ticket.operation_id: running.job for running in held}
        waiting = sorted((job.output.unsaved_since, key) for key, job in latest.items() if job.output.unsaved_since)
        outputs = {key: latest[key].output.take_unsaved() for _, key in waiting[:_OUTPUTS_A_RENEWAL]}
        kept = set(
            await self._kit.desk.renew(
                [job.ticket for job in latest.values()], outputs, self._kit.timers.operation_lease
            )
        )
        for running in held:
            if running.job.ticket in kept:
                running.renewed_at = asked_at
            else:
                running.stop()


async def _handle(job: Job) -> Outcome:
    try:
        match work := job.claim.work:
            case Drain():
                return await drain_or_stop(job, work)
            case Install():
                return await install(job, work)
            case StartGroup():
                return await start_group(job, work)
            case StopGroup():
                return await stop_group(job, work)
    except ClaimLost:
        return _HANDED_BACK
    except TryLater:
        return Wait(1, "The service or its database was unavailable.")
    except Exception as error:
        log.exception("handler_crashed", cluster=job.cluster, operation_id=job.ticket.operation_id)
        message = f"Nodekeeper failed with {type(error).__name__}; its log has the trace."
        return Retry(backoff(1, job.claim.failures, 60), "internal_error", message)


def _log_outcome(job: Job, outcome: Outcome) -> None:
    (log.warning if outcome.kind in ("retry", "failed") else log.info)(
        "attempt_ended",
        cluster=job.cluster,
        operation_id=job.ticket.operation_id,
        kind=job.claim.work.kind,
        instance_id=job.claim.instance_id,
        outcome=outcome.kind,
        code=getattr(outcome, "code", None),
    )
