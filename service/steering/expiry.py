"""Workers that have reached `drains.max_node_age_hours`."""

import math
import zlib
from collections.abc import Mapping

from service.clusters.nodes import all_nodes
from service.database.change import View, once_per_read
from service.instances.queries import find_instances
from service.instances.rules import InstanceRecord
from service.instances.tables import instances
from service.steering.move_gate import leaving_instances
from service.steering.move_records import MoveRecord, lately_drained
from service.steering.rules import HELD_BY_WORK
from service.steering.stand_ins import can_move

# Each machine expires up to this share of the age early, and no more than this share of a fleet is replaced at once.
_SPREAD = 0.1


@once_per_read
def _expiries(view: View) -> list[tuple[float, InstanceRecord]]:
    """Each running worker with the time at which it expires, soonest first."""
    if (hours := view.config.drains.max_node_age_hours) is None or not can_move(view):
        return []
    # A restarted autoscaler gives a machine a new record, but its Ray node stays the same.
    seen_at = {node.node_id: node.detail.first_seen_at for node in all_nodes(view)}
    found = []
    for record in find_instances(view, instances.c.status == "RAY_RUNNING", instances.c.superseded_by.is_(None)):
        if record.node_kind != "HEAD" and record.cloud_instance_id:
            born_at = min(record.created_at, seen_at.get(record.ray_node_id or "") or math.inf)
            early = _SPREAD * zlib.crc32(record.cloud_instance_id.encode()) / 2**32
            found.append((born_at + hours * 3_600 * (1 - early), record))
    return sorted(found, key=lambda pair: pair[0])


def next_expiry(view: View) -> float:
    return next((at for at, _ in _expiries(view) if at > view.now), math.inf)


def due_to_expire(view: View, moves: Mapping[str, MoveRecord]) -> dict[str, InstanceRecord]:
    """By cloud instance id: those whose turn it is, and those that something holds, which take no turn."""
    if not (old := {record.cloud_instance_id or "": record for at, record in _expiries(view) if at <= view.now}):
        return {}
    own = {machine: move for machine, move in moves.items() if move.kind == "expire"}
    turns = math.ceil(_SPREAD * len(_expiries(view))) - sum(move.state != "suggested" for move in own.values())
    drained, leaving, due = lately_drained(view), leaving_instances(view), {}
    for machine, record in old.items():
        move = own.get(machine)
        if move and (move.state != "suggested" or move.held_by in (*HELD_BY_WORK, "protection")):
            due[machine] = record
        elif turns > 0 and machine not in drained and record.instance_id not in leaving:
            due[machine], turns = record, turns - 1
    return due
