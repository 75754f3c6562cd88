"""Claims operations, runs each in a task, and keeps their leases."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import structlog

from schemas.operations import Kind
from service.background import Tasks, repeat
from service.database.change import View
from service.database.store import Priority, Store
from service.errors import DatabaseUnavailable
from service.operations import progress
from service.operations.claiming import Claim, claim_due, survey
from service.operations.job import Handler, Job
from service.operations.rules import LEASE_SECONDS, Failed, Outcome, Refused, Retry, Wait
from service.timing import backoff

log = structlog.get_logger()

_POLL_SECONDS = 0.5
_RENEW_SECONDS = LEASE_SECONDS / 4
_REPORT_TRIES = 60
# Masking and storing live output is costly, and must never make a renewal late.
_OUTPUTS_A_RENEWAL = 10
_HANDED_BACK = Wait(0, "Its worker stopped, and handed it back.")


@dataclass(eq=False)
class _Running:
    job: Job
    handler: asyncio.Task[Outcome]
    renewed_at: float

    def stop(self) -> None:
        # Cancelling twice would interrupt the handler while it ends its command.
        if not self.handler.cancelling():
            self.handler.cancel()


class Worker:
    def __init__(self, store: Store, handlers: Mapping[Kind, Handler]) -> None:
        self._store = store
        self._handlers = handlers
        self._running: set[_Running] = set()
        self._jobs = Tasks()
        # Each cluster claims and renews by itself, so that one whose lock is stuck delays no other.
        self._claims = Tasks()
        self._renewals = Tasks()
        self._stopping = False

    async def run(self) -> None:
        signals = self._store.signals
        with signals.listen("operations") as due, signals.listen("cancellations") as cancelled:
            self._due = due
            await asyncio.gather(repeat("claim", self._survey, due), repeat("renew", self._renew_all, cancelled))

    async def hand_back(self) -> None:
        """End the commands that are running, and return their operations without spending an attempt."""
        self._stopping = True
        await self._claims.wait(2)
        for running in self._running:
            running.stop()
        await self._jobs.wait(8)
        for tasks in (self._jobs, self._claims, self._renewals):
            await tasks.cancel()

    async def _survey(self) -> float:
        store = self._store
        next_times = await store.query(lambda db: survey(db, View(db, "", store.settings, store.clock())))
        pause, now = _POLL_SECONDS, store.clock()
        for (cluster, forced), next_time in next_times.items():
            if next_time > now:
                pause = min(pause, next_time - now)
            elif (cluster, forced) not in self._claims:
                self._claims.start(self._claim(cluster, "preemption" if forced else "urgent"), key=(cluster, forced))
        return pause

    async def _claim(self, cluster: str, priority: Priority) -> None:
        asked_at = time.monotonic()
        for claim in await self._store.write(cluster, claim_due, priority=priority):
            self._start(claim, asked_at)
        self._due.set()

    def _start(self, claim: Claim, claimed_at: float) -> None:
        job = Job(self._store, claim)
        running = _Running(job, asyncio.create_task(self._handle(job)), claimed_at)
        self._running.add(running)
        if self._stopping:
            running.stop()
        self._jobs.start(self._see_through(running))

    async def _handle(self, job: Job) -> Outcome:
        operation = job.operation
        try:
            return await self._handlers[operation.kind](job)
        except progress.ClaimLost:
            return _HANDED_BACK
        except DatabaseUnavailable:
            return Wait(1, "The database was unavailable.")
        except Exception as error:
            log.exception("handler_crashed", cluster=job.cluster, operation_id=operation.id)
            message = f"Nodekeeper failed with {type(error).__name__}; its log has the trace."
            return Retry(backoff(1, operation.failures, 60), "internal_error", message)

    async def _see_through(self, running: _Running) -> None:
        try:
            await asyncio.wait([running.handler])
            await self._report(running.job, _HANDED_BACK if running.handler.cancelled() else running.handler.result())
        finally:
            self._running.discard(running)

    async def _report(self, job: Job, outcome: Outcome) -> None:
        finish = partial(progress.finish, claimed=job.operation, report=job.report(outcome))
        for _ in range(_REPORT_TRIES):
            try:
                accepted = await self._store.write(job.cluster, finish, priority=job.priority)
            except DatabaseUnavailable:
                await asyncio.sleep(1)
                continue
            if accepted and not isinstance(outcome, Wait):
                _log_outcome(job, outcome)
            return

    async def _renew_all(self) -> float:
        by_cluster = defaultdict(list)
        for running in self._running:
            # Past its lease, another replica may have it. Stopping ours keeps the caps true.
            if time.monotonic() - running.renewed_at > LEASE_SECONDS:
                running.stop()
            by_cluster[running.job.cluster].append(running)
        pause = _RENEW_SECONDS
        for cluster, held in by_cluster.items():
            if cluster in self._renewals:
                pause = 0.1
            else:
                self._renewals.start(self._renew(cluster, held), key=cluster)
        return pause

    async def _renew(self, cluster: str, held: list[_Running]) -> None:
        asked_at = time.monotonic()
        # After a freeze this process may hold two claims on one operation. Only the later can be good.
        held.sort(key=lambda running: running.job.operation.claims)
        latest = {running.job.operation.id: running.job for running in held}
        claimed = {key: job.operation for key, job in latest.items()}
        waiting = sorted((job.output.unsaved_since, key) for key, job in latest.items() if job.output.unsaved_since)
        outputs = {key: latest[key].output.take_unsaved() for _, key in waiting[:_OUTPUTS_A_RENEWAL]}
        kept = await self._store.write(
            cluster, lambda change: progress.renew(change, claimed, outputs), priority="urgent"
        )
        for running in held:
            key = running.job.operation.id
            if key in kept and latest[key] is running.job:
                running.renewed_at = asked_at
            else:
                running.stop()


def _log_outcome(job: Job, outcome: Outcome) -> None:
    operation = job.operation
    troubled = isinstance(outcome, Retry | Failed) and not isinstance(outcome, Refused)
    (log.warning if troubled else log.info)(
        "attempt_ended",
        cluster=job.cluster,
        operation_id=operation.id,
        kind=operation.kind,
        instance_id=operation.instance_id,
        outcome=type(outcome).__name__.lower(),
        code=getattr(outcome, "code", None),
    )
