"""What the autoscaler is told: the settings, the stand-ins that are due, and the moves under way."""

import hashlib

from sqlalchemy import bindparam, select

from schemas.steering import HeldBy, MachineHold, OpenMove, SteeringPlan
from service.clusters.facts import Fact
from service.database.batches import PerCluster
from service.database.change import Change, View
from service.instances.rules import InstanceRecord
from service.instances.tables import instances
from service.operations.budget import Budget
from service.steering.expiry import due_to_expire, next_expiry
from service.steering.move_gate import MoveGate, leaving_instances
from service.steering.move_records import MoveRecord, lately_drained, open_moves
from service.steering.quiet_hours import next_change
from service.steering.repairs import told_repairs
from service.steering.rules import HELD_BY_WORK, MOST_RETURNS_AT_ONCE, plan_settings
from service.steering.stand_ins import can_move, due_stand_ins, returning_stand_ins, running_stand_ins

_LISTED = 1_000
_CHANGING = {"returning", "stand_ins", "kept", "expired", "repairs", "moves", "consolidation_held_by"}
_PROTECTED = PerCluster(
    select(instances.c.cloud_instance_id).where(
        instances.c.status == "RAY_RUNNING", instances.c.protected_until > bindparam("now")
    ),
    instances.c.cluster,
)


class _Told(Fact):
    key = "moves_told"

    digest: str = ""


def read_plan(view: View) -> SteeringPlan:
    config, moves = view.config, open_moves(view)
    due = _with_holds(view, moves)
    allowed, gate = Budget(view).size, MoveGate(view)
    # Those who follow `returnable` know nothing of what may be moved, so the user must have asked for it.
    returnable = [record.instance_id for record, held_by in due if config.steering.return_to_spot and not held_by]
    return SteeringPlan.model_validate(
        {
            **plan_settings(config.steering),
            "max_workers": config.max_workers,
            "max_workers_by_type": {
                name: kind.max_workers for name, kind in config.node_types.items() if kind.max_workers is not None
            },
            "acting": config.steering.enabled and config.active,
            "consolidation_held_by": gate.hold_on_all("consolidate") if can_move(view) else "consolidate",
            "returning": bool(due or returning_stand_ins(view)),
            "returnable": returnable,
            "return_at_once": MOST_RETURNS_AT_ONCE if allowed is None else min(allowed, MOST_RETURNS_AT_ONCE),
            "stand_ins": [
                MachineHold(cloud_instance_id=record.cloud_instance_id or "", held_by=held_by)
                for record, held_by in due
            ],
            "kept": _kept(view, {record.cloud_instance_id for record, _ in due}),
            "expired": [
                MachineHold(cloud_instance_id=machine, held_by=gate.hold("expire", record))
                for machine, record in due_to_expire(view, moves).items()
            ],
            "repairs": told_repairs(view, moves),
            "moves": [
                OpenMove.model_validate(move, from_attributes=True)
                for move in moves.values()
                if move.state != "suggested"
            ],
        }
    )


def _with_holds(view: View, moves: dict[str, MoveRecord]) -> list[tuple[InstanceRecord, HeldBy | None]]:
    if not (due := due_stand_ins(view, moves)):
        return []
    gate, leaving, holds = MoveGate(view), leaving_instances(view), dict[str, HeldBy | None]()
    # A move under way keeps its place above `min_workers`, and a machine whose work must stay takes none.
    for machine in sorted(due, key=lambda name: name not in moves or moves[name].state == "suggested")[:_LISTED]:
        record, move = due[machine], moves.get(machine)
        holds[machine] = None
        if record.status == "RAY_RUNNING" and record.instance_id not in leaving:
            holds[machine] = gate.hold("return", record)
            if not (holds[machine] or (move and move.held_by in HELD_BY_WORK)):
                gate.reserve(record)
    return [(record, holds[machine]) for machine, record in due.items() if machine in holds]


def _kept(view: View, due: set[str | None]) -> list[MachineHold]:
    """A stand-in that is not due, or a machine whose drain has just failed, is left alone altogether."""
    holds: dict[str | None, HeldBy | None] = {
        machine: "protection" for (machine,) in view.rows(_PROTECTED, now=view.now)
    }
    holds |= {
        record.cloud_instance_id: None for record in running_stand_ins(view) if record.cloud_instance_id not in due
    }
    holds |= dict.fromkeys(lately_drained(view))
    return [MachineHold(cloud_instance_id=key, held_by=holds[key]) for key in sorted(filter(None, holds))]


def announce_plan(change: Change) -> None:
    """Wake the agent if what it is told of stand-ins and moves has changed."""
    digest = ""
    drains = change.config.drains
    by_the_clock = drains.quiet_hours or drains.max_node_age_hours
    if by_the_clock or returning_stand_ins(change) or open_moves(change) or change.rows(_PROTECTED, now=change.now):
        told = read_plan(change).model_dump_json(include=_CHANGING)
        digest = hashlib.sha256(told.encode()).hexdigest()[:16]
    if digest != _Told.load(change).digest:
        _Told(digest=digest).save(change)
        change.wake("agent")


def next_change_of_plan(view: View) -> float:
    periods, grace = view.config.drains.quiet_hours, view.config.steering.return_grace_seconds
    return min(next_expiry(view), next_change(periods, view.now), next_change(periods, view.now + grace) - grace)
