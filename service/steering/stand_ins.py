"""On-demand machines that were launched for want of spot, and their way back."""

from collections import Counter

from sqlalchemy import literal_column, select

from schemas.steering import SteeringPlan
from service.clusters.capabilities import Capabilities
from service.database.batches import PerCluster
from service.database.change import Change, View, once_per_read
from service.instances.queries import live_counts
from service.instances.rules import InstanceRecord
from service.instances.tables import instances
from service.operations.budget import Budget
from service.operations.deadlines import drain_by
from service.operations.records import OperationSet
from service.operations.tables import operations
from service.steering.advice import Advice, Announced
from service.steering.rules import MOST_RETURNS_AT_ONCE, plan_settings, stands_in

_RUNNING = PerCluster(
    # Spelled as in the index, or SQLite would not use it.
    select(instances).where(
        literal_column("stand_in"), instances.c.status == "RAY_RUNNING", instances.c.superseded_by.is_(None)
    ),
    instances.c.cluster,
)
_LISTED = 1_000

# A drain that failed or was cancelled is not made again sooner than this.
_AGAIN_SECONDS = 600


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


def movable(view: View, advice: Advice, stand_ins: list[InstanceRecord], seconds: float) -> list[InstanceRecord]:
    """Those that have run this long, and that neither protection nor `min_workers` keeps."""
    surplus = Counter({row.instance_type: row.count for row in live_counts(view) if row.status == "RAY_RUNNING"})
    surplus.subtract({name: limits.min_workers for name, limits in advice.limits.node_types.items()})
    due = []
    for record in stand_ins:
        node_type = record.instance_type or ""
        if view.now >= record.status_since + seconds and surplus[node_type] > 0 and not record.is_protected(view.now):
            surplus[node_type] -= 1
            due.append(record)
    return due


def _returnable(view: View, advice: Advice | None = None) -> list[InstanceRecord]:
    config, settings = view.config, view.config.steering
    # In observe mode it is shown what would be done.
    can_drain = Capabilities(view).acts_on_ray or not config.active
    if not (settings.enabled and settings.return_to_spot and can_drain and (stand_ins := running_stand_ins(view))):
        return []
    return movable(view, advice or Advice(view), stand_ins, settings.return_after_seconds)[:_LISTED]


def read_plan(view: View, advice: Advice) -> SteeringPlan:
    settings, returnable = view.config.steering, [record.instance_id for record in _returnable(view, advice)]
    allowed = Budget(view).size if returnable else None
    return SteeringPlan.model_validate(
        {
            **plan_settings(settings),
            "max_workers": view.config.max_workers,
            "max_workers_by_type": {
                name: kind.max_workers for name, kind in view.config.node_types.items() if kind.max_workers is not None
            },
            "acting": settings.enabled and view.config.active,
            "returning": settings.return_to_spot and bool(running_stand_ins(view)),
            "returnable": returnable,
            "return_at_once": MOST_RETURNS_AT_ONCE if allowed is None else min(allowed, MOST_RETURNS_AT_ONCE),
        }
    )


def drain_replaced(change: Change, instance_ids: list[str]) -> None:
    """Drain these stand-ins, for whose work the autoscaler has seen room on running spot machines."""
    if not (instance_ids and change.config.active):
        return
    recent = select(operations.c.instance_id).where(
        operations.c.cluster == change.cluster,
        operations.c.instance_id.in_(instance_ids),
        operations.c.origin == "steering",
        operations.c.ended_at.is_(None) | (operations.c.ended_at > change.now - _AGAIN_SECONDS),
    )
    wanted, budget = set(instance_ids) - set(change.db.execute(recent).scalars()), Budget(change)
    deadline = change.now + change.config.steering.return_grace_seconds
    with OperationSet(change) as drains:
        drains.load_live(wanted)
        for record in _returnable(change):
            # Create a drain only if the budget admits it now. Waiting would use up its grace, and risk its replacement.
            if record.instance_id in wanted and not drains.live(record.instance_id):
                if budget.obstacle(record.instance_id):
                    break
                budget.take(record.instance_id)
                drain_by(drains, record, "steering", "A spot machine has room for its work.", deadline).admitted = True
