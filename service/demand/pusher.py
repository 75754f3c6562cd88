"""Keep Ray's one resource constraint equal to our plan, without losing what a job put there."""

import time
from collections import Counter

from service.clusters.facts import read_counters
from service.database.change import Change, View
from service.database.store import Store
from service.demand.adoption import adopt, job_request_needs_renewal, set_job_request
from service.demand.planning import Plan, as_ray_reports
from service.demand.plans import PlanInputs, PushRecord, job_request, plan_push, read_plan_inputs, withheld_of
from service.demand.slot import Slot, author, claims_after
from service.demand.sums import read_sums
from service.demand.verdicts import learn, remember
from service.ray.channel import GcsError
from service.ray.gcs import ClusterState, Gcs
from service.shapes import Shape

_ASK_SECONDS = 1


class Pusher:
    def __init__(self, store: Store, cluster: str) -> None:
        self._store = store
        self._cluster = cluster
        self._planned: tuple[PlanInputs, int, Plan] | None = None
        # The constraint that is in the slot, and the first version of the GCS's state in which we saw it.
        self._seen: tuple[Counter[Shape], int] | None = None
        self._asked_at = 0.0

    async def push(self, gcs: Gcs, state: ClusterState) -> None:
        slot = state.slot
        await self._account_for(gcs, state)
        if self._seen is None or self._seen[0] != slot.counts:
            self._seen = slot.counts, state.version
        inputs, plan, record = await self._store.read(self._cluster, self._plan)
        wanted = as_ray_reports(plan.counts)
        # Recorded before the call, so that a restart still knows what is ours.
        await self._record(record, slot, plan, None if wanted == slot.counts else wanted)
        if wanted != slot.counts:
            await gcs.replace_constraint(slot, wanted)
        elif wanted:
            await self._learn(gcs, inputs, plan, self._seen[1])

    async def step_aside(self, gcs: Gcs, state: ClusterState) -> None:
        """In observe mode: leave the slot as it would be had we never written it."""
        record, job = await self._store.read(self._cluster, lambda view: (PushRecord.load(view), job_request(view)))
        if author(state.slot, record) == "us":
            await gcs.replace_constraint(state.slot, job, signed=False)
        elif record == PushRecord() and not job:
            return
        await self._store.write(self._cluster, _forget)

    async def _account_for(self, gcs: Gcs, state: ClusterState) -> None:
        store, cluster = self._store, self._cluster
        record, renew = await store.read(cluster, lambda view: (PushRecord.load(view), job_request_needs_renewal(view)))
        if record.session_name != state.session_name:
            record = await store.write(cluster, lambda change: _begin_session(change, state.session_name))
        if author(state.slot, record) == "stranger":
            note, first_look = await gcs.fallback_note(), self._seen is None
            await store.write(cluster, lambda change: adopt(change, state.slot, note, first_look))
            if note is not None:
                await gcs.remove_fallback_note()
        elif renew:
            await store.write(cluster, lambda change: set_job_request(change, job_request(change)))

    def _plan(self, view: View) -> tuple[PlanInputs, Plan, PushRecord]:
        inputs, last_event = read_plan_inputs(view, read_sums(view)), read_counters(view).last_event
        planned = self._planned
        # What is withheld has owners, who can change while the sums stay the same.
        if planned is None or planned[0] != inputs or (planned[2].withheld and planned[1] != last_event):
            self._planned = planned = inputs, last_event, plan_push(view, inputs)
        return inputs, planned[2], PushRecord.load(view)

    async def _record(self, old: PushRecord, slot: Slot, plan: Plan, writing: Counter[Shape] | None) -> None:
        withheld, now = withheld_of(plan), self._store.clock()
        owners = sorted({item.execution_id for item in withheld if item.execution_id})
        new = PushRecord(
            **dict(claims_after(slot, old, writing)),
            session_name=old.session_name,
            withheld=withheld,
            withheld_count=len(plan.withheld),
            withheld_from={owner: old.withheld_from.get(owner, now) for owner in owners},
        )

        def save(change: Change) -> None:
            new.save(change)
            if new.withheld_from.keys() != old.withheld_from.keys():
                change.emit("demand.withheld", {"count": new.withheld_count, "execution_ids": owners})

        if new != old:
            await self._store.write(self._cluster, save)

    async def _learn(self, gcs: Gcs, inputs: PlanInputs, plan: Plan, seen_in: int) -> None:
        if time.monotonic() - self._asked_at < _ASK_SECONDS:
            return
        self._asked_at = time.monotonic()
        try:
            verdict = await gcs.verdict()
        except GcsError:
            return
        if lesson := learn(inputs, plan, verdict.infeasible, verdict.seen_version >= seen_in):
            await self._store.write(self._cluster, lambda change: remember(change, inputs, plan, lesson))


def _begin_session(change: Change, session_name: str) -> PushRecord:
    """A job's request goes with the head that it was made on, as it does on plain Ray."""
    record = PushRecord.load(change)
    if record.session_name:
        set_job_request(change, Counter())
        record.ours, record.adopted = [], None
    record.session_name = session_name
    record.save(change)
    return record


def _forget(change: Change) -> None:
    set_job_request(change, Counter())
    PushRecord().save(change)
