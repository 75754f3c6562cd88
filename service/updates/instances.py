"""The two ways in for instance status: a batch of updates, and a snapshot."""

from schemas.errors import Code
from schemas.instances import BatchResult, InstanceUpdate, Rejection, Snapshot, UpdateBatch
from service.clusters.gaps import note_autoscaler_is_heard, silence_just_ended
from service.database.change import Change
from service.errors import ServiceError, invalid_field
from service.instances.queries import live_ids
from service.instances.rules import Refusal, refuse_step, refuse_time
from service.updates.steps import Steps


def apply_updates(change: Change, batch: UpdateBatch, partial: bool) -> BatchResult:
    _check_version(change, batch.expected_version)
    steps = Steps(change, batch.updates)
    rejected = []
    for index, update in enumerate(batch.updates):
        current = steps.records.get(update.instance_id)
        refusal = refuse_step(current, update, change.now)
        if refusal is None:
            steps.take(update)
            continue
        error = _as_error(refusal, f"updates[{index}]")
        if not partial:
            error.extra.update(
                index=index,
                instance_id=update.instance_id,
                current_status=current.status if current else None,
                allowed=refusal.allowed,
            )
            raise error
        rejected.append(
            Rejection(index=index, instance_id=update.instance_id, code=refusal.code.slug, detail=error.detail)
        )
    return _finish(change, steps, len(batch.updates) - len(rejected), rejected)


def apply_snapshot(change: Change, snapshot: Snapshot) -> BatchResult:
    _check_version(change, snapshot.expected_version)
    present: set[str] = set()
    for index, entry in enumerate(snapshot.instances):
        if entry.instance_id in present:
            raise invalid_field(f"instances[{index}].instance_id", "appears twice; give each instance once")
        if refusal := refuse_time(entry.occurred_at, change.now):
            raise _as_error(refusal, f"instances[{index}]")
        present.add(entry.instance_id)
    present.update(snapshot.unchanged)
    # An instance that vanished during a silence is dated to its start, the last time that it was known to run.
    gone = {
        "new_instance_status": "TERMINATED",
        "details": "not in snapshot",
        "occurred_at": silence_just_ended(change),
    }
    absent = [
        InstanceUpdate(instance_id=instance_id, **gone)
        for instance_id in live_ids(change)
        if instance_id not in present
    ]
    steps = Steps(change, snapshot.instances + absent)
    applied = sum(steps.jump(entry) for entry in snapshot.instances)
    # Only now is it known which of the absent were superseded by a new entry.
    applied += sum(steps.jump(entry) for entry in absent if steps.records[entry.instance_id].live)
    return _finish(change, steps, applied, [])


def _check_version(change: Change, expected: int | None) -> None:
    actual = change.counters.version
    if expected is not None and 0 <= expected != actual:
        raise ServiceError(
            Code.VERSION_MISMATCH,
            f"expected_version: the cluster is at version {actual}, not {expected}; read it again and resend.",
            version=actual,
        )


def _as_error(refusal: Refusal, place: str) -> ServiceError:
    return invalid_field(f"{place}.{refusal.field}", refusal.message, refusal.code)


def _finish(change: Change, steps: Steps, applied: int, rejected: list[Rejection]) -> BatchResult:
    operations = steps.save()
    if applied:
        note_autoscaler_is_heard(change)
        change.counters.version += 1
        change.counters.updated_at = change.now
    return BatchResult(version=change.counters.version, applied=applied, rejected=rejected, operations=operations)
