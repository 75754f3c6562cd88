"""Back to spot with no gap: an on-demand machine may leave only when spot machines run that have room for its work."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nodekeeper.adapter.steering.messages import Machine, empty_room
from nodekeeper.adapter.steering.needs import Need, RecentShapes, Room


@dataclass
class ReturnPlan:
    # The work, and the constraint's bundles, for which spot machines must still be launched.
    work: Counter[Need] = field(default_factory=Counter)
    reserved: Counter[Need] = field(default_factory=Counter)
    # Machines that wait for work which is yet to move, and stand-ins whose work can move now.
    awaiting: set[str] = field(default_factory=set)
    ready: list[str] = field(default_factory=list)


@dataclass
class _Place:
    # None for a machine that could be launched.
    machine: Machine | None
    has_gpus: bool
    # Free room for work, and total room for the constraint, which Ray counts apart from running work.
    rooms: tuple[Room, Room]


@dataclass(frozen=True)
class ClusterRoom:
    machines: list[Machine]
    node_types: Mapping[str, Any]
    # How many more of each open spot type there may be, and how many in all.
    headroom: Mapping[str, int]
    total_headroom: int
    spot_types: frozenset[str]


def plan_return(
    cluster: ClusterRoom,
    due: list[str],
    at_once: int,
    unplaced: Counter[Need],
    constraint: Counter[Need],
    shapes: RecentShapes,
) -> ReturnPlan:
    """`unplaced` is work that has no machine yet, and `due` the stand-ins that the service would let go."""
    due_ids = set(due)
    places = [_place(machine, cluster) for machine in cluster.machines if machine.counts]
    places.sort(key=lambda place: not (place.machine and place.machine.running))
    leaving = [place for place in places if place.machine and place.machine.running and place.machine.id in due_ids]
    staying = [place for place in places if place.machine and place.machine.id not in due_ids]
    unplaced, constraint = unplaced.copy(), constraint.copy()
    for place in staying:
        place.rooms[0].take(unplaced)
        if place.machine and place.machine.running:
            place.rooms[1].take(constraint)
    # Assign reserved bundles to the stand-ins that leave last, which frees the first ones to be drained now.
    loads = [(place, (place.rooms[0].take(unplaced), place.rooms[1].take(constraint))) for place in reversed(leaving)]
    for place, (work, _) in loads:
        assert place.machine is not None
        work += shapes.divide(place.machine.used, place.machine.labels)
    # Skip full machines up front, or every stand-in would be checked against each of them.
    kinds = {(side, need) for _, load in loads for side, needs in enumerate(load) for need in needs}
    spot = [place for place in staying if place.machine and place.machine.node_type in cluster.spot_types]
    targets = [place for place in spot if any(place.rooms[side].holds(need) for side, need in kinds)]
    plan, moved, launchable = ReturnPlan(), 0, _Launchable(cluster)
    for place, load in reversed(loads):
        if moved < at_once and any(load):
            moved += _move(place, load, targets, launchable, plan)
    return plan


def _place(machine: Machine, cluster: ClusterRoom) -> _Place:
    rooms = machine.room(cluster.node_types), machine.room(cluster.node_types, empty=True)
    return _Place(machine, bool(rooms[1].free.get("GPU")), rooms)


class _Launchable:
    """Spot machines that do not exist yet. They show only that there is room: Ray's scheduler picks the real ones."""

    def __init__(self, cluster: ClusterRoom) -> None:
        self._node_types = cluster.node_types
        self.left, self.left_in_all = Counter(cluster.headroom), cluster.total_headroom

    def one_for(self, needs: Counter[Need]) -> _Place | None:
        for name in +self.left if self.left_in_all > 0 else ():
            room = empty_room(self._node_types[name])
            has_gpus = bool(room.free.get("GPU"))
            if any(need.uses_gpus == has_gpus and room.holds(need) for need in needs):
                self.left[name] -= 1
                self.left_in_all -= 1
                return _Place(None, has_gpus, (room, empty_room(self._node_types[name])))
        return None


def _move(
    leaver: _Place,
    load: tuple[Counter[Need], Counter[Need]],
    targets: list[_Place],
    launchable: _Launchable,
    plan: ReturnPlan,
) -> bool:
    """LedgerWriter all of a stand-in's load elsewhere, or none of it."""
    before = len(targets), launchable.left.copy(), launchable.left_in_all
    booked: list[tuple[_Place, int, Counter[Need]]] = []
    for side, needs in enumerate(load):
        rest, index = needs.copy(), 0
        while rest:
            if index == len(targets):
                if (new := launchable.one_for(rest)) is None:
                    _undo(booked)
                    del targets[before[0] :]
                    launchable.left, launchable.left_in_all = before[1:]
                    return False
                targets.append(new)
            target, index = targets[index], index + 1
            if (leaver.has_gpus or not target.has_gpus) and (taken := target.rooms[side].take(rest)):
                booked.append((target, side, taken))
    for target, side, taken in booked:
        if target.machine is None:
            (plan.work, plan.reserved)[side].update(taken)
        else:
            plan.awaiting.add(target.machine.id)
    if leaver.machine and all(target.machine and target.machine.running for target, _, _ in booked):
        plan.ready.append(leaver.machine.id)
    return True


def _undo(booked: list[tuple[_Place, int, Counter[Need]]]) -> None:
    for target, side, taken in booked:
        for need, count in taken.items():
            for name, amount in need.resources:
                target.rooms[side].free[name] += amount * count
