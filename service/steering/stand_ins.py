"""On-demand machines that were launched for want of spot, and their way back."""

from collections.abc import Mapping

from sqlalchemy import literal_column, select

from service.clusters.capabilities import Capabilities
from service.database.batches import PerCluster
from service.database.change import Change, View, once_per_read
from service.instances.queries import load_instances
from service.instances.rules import BOOTING, InstanceRecord
from service.instances.tables import instances
from service.steering.advice import Advice, Announced
from service.steering.move_gate import leaving_instances
from service.steering.move_records import MoveRecord, lately_drained
from service.steering.rules import stands_in

_RUNNING = PerCluster(
    # Spelled as in the index, or SQLite would not use it.
    select(instances).where(
        literal_column("stand_in"), instances.c.status == "RAY_RUNNING", instances.c.superseded_by.is_(None)
    ),
    instances.c.cluster,
)


def mark_stand_ins(change: Change, launches: list[InstanceRecord]) -> None:
    on_demand = Announced.load(change).on_demand if launches else []
    if suspects := [record for record in launches if record.instance_type in on_demand]:
        advice = Advice(change, min(change.now, *(record.created_at for record in suspects)))
        candidates = list(advice.candidates.values())
        marked = {c.name for c in candidates if stands_in(c, candidates, advice.steering)}
        for record in suspects:
            record.stand_in = record.stand_in or record.instance_type in marked


@once_per_read
def running_stand_ins(view: View) -> list[InstanceRecord]:
    """Oldest first."""
    found = [InstanceRecord(*row) for row in view.rows(_RUNNING)]
    return sorted(found, key=lambda record: (record.status_since, record.position))


def can_move(view: View) -> bool:
    """In observe mode it is shown what would be done."""
    return view.config.steering.enabled and (Capabilities(view).acts_on_ray or not view.config.active)


def returning_stand_ins(view: View) -> list[InstanceRecord]:
    return running_stand_ins(view) if can_move(view) else []


def due_stand_ins(view: View, moves: Mapping[str, MoveRecord]) -> dict[str, InstanceRecord]:
    """Those for which a return may be planned, by cloud instance id, oldest first."""
    # A restarted autoscaler has every machine as ALLOCATED at first, which must not call a return off.
    ours = [machine for machine, move in moves.items() if move.kind != "replace"]
    records = load_instances(view, ours, by="cloud_instance_id")
    found_again = [record for record in records if record.live and record.stand_in and record.status in BOOTING]
    if not (stand_ins := [*found_again, *returning_stand_ins(view)]):
        return {}
    since = view.now - view.config.steering.return_after_seconds
    drained, leaving, due = lately_drained(view), leaving_instances(view), {}
    for record in stand_ins:
        move = moves.get(machine := record.cloud_instance_id or "")
        # Its move vouches for its age, as the autoscaler's restart gives a machine a new record.
        old_enough = move is not None or record.status_since <= since
        left_alone = machine in drained or record.instance_id in leaving
        if (move and move.state == "draining") or (machine and old_enough and not left_alone):
            due[machine] = record
    return due
