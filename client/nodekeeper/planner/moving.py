"""Moves: a place for the work of a machine that is draining, and the way back to spot for that of a stand-in."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

from nodekeeper.planner.choosing import has_accelerators
from nodekeeper.planner.fleet import Fleet, Machine, Offer, Policy, State
from nodekeeper.planner.layout import Layout, Place, Side
from nodekeeper.planner.movable import in_use, load_of, objections
from nodekeeper.planner.rooms import largest_first, least_of, remove
from nodekeeper.planner.work import Need, Work

# A restart is not worth less than this share of a machine's price.
_LEAST_SAVING = 0.1


@dataclass(eq=False)
class Move:
    kind: Literal["replace", "return"]
    machine: Machine
    load: dict[Side, Counter[Need]]
    owners: list[str]
    reason: str
    held_by: str | None = None
    targets: list[Place] = field(default_factory=list)
    # Whether running machines have room for all of its work.
    ready: bool = False
    # None unless all of the prices are known.
    hourly_saving: float | None = None


def plan_replacements(layout: Layout, fleet: Fleet, work: Work, policy: Policy) -> list[Move]:
    """A draining machine's work is demand from now on. Ray would wait until the machine has died."""
    moves = []
    for machine in (machine for machine in fleet.machines if machine.id in policy.warned):
        holdings = work.holdings.get(machine.node_id, [])
        # Serve asks for its replica's successor by itself.
        load = load_of(machine, holdings, layout.offers) - Counter(
            h.need for h in holdings if h.need and h.restart == "serve"
        )
        if load or holdings:
            moves.append(Move("replace", machine, {"work": load}, _owners(machine, work), "The machine is draining."))
    # All at once, as one large machine may be the cheapest place for the work of several.
    first = len(layout.bookings)
    layout.place(sum((move.load["work"] for move in moves), Counter[Need]()), "work", "replacement")
    unclaimed = [(booking.place, booking.taken.copy()) for booking in layout.bookings[first:]]
    for move in moves:
        rest = move.load["work"].copy()
        for place, taken in unclaimed:
            if rest and taken and (own := rest & taken):
                remove(rest, own)
                remove(taken, own)
                move.targets.append(place)
        move.ready = not rest and all(place.runs for place in move.targets)
    return moves


def plan_returns(layout: Layout, work: Work, policy: Policy) -> list[Move]:
    """Those that pay. One that may not be made has `held_by`, and nothing is bought or kept for it."""
    running = {place.machine.cloud_id: place for place in layout.existing if place.runs}
    wanted = [_return_of(running[key], work, layout.offers, policy) for key in policy.stand_ins if key in running]
    candidates = [move for move in wanted if move]
    sides: tuple[Side, Side] = "work", "reserved"
    loads = [(side, {need for move in candidates for need in move.load[side]}) for side in sides]
    kinds = [(side, needs, least_of(needs)) for side, needs in loads if needs]
    spot = {name for name, offer in layout.offers.items() if offer.market == "spot"}
    # Most machines are full, and every stand-in would ask each of them.
    targets = [p for p in layout.places if p.node_type in spot and any(p.holds_any(*kind) for kind in kinds)]
    made = _Returns(layout, targets).plan([move for move in candidates if not move.held_by], policy.return_at_once)
    mark = layout.mark()
    held = _Returns(layout, targets).plan([move for move in candidates if move.held_by], policy.return_at_once)
    layout.undo(mark)
    for move in held:
        move.targets, move.ready = [], False
    return made + held


def _return_of(place: Place, work: Work, offers: Mapping[str, Offer], policy: Policy) -> Move | None:
    machine = place.machine
    holdings = work.holdings.get(machine.node_id, [])
    reserved = place.booked("reserved")
    # Work that is about to land on it is not known yet. An idle one is Ray's to end, unless a reservation may keep it.
    if place.booked("work") or not (machine.busy or reserved or (work.reserved and not machine.ending)):
        return None
    move = Move(
        "return",
        machine,
        {"work": load_of(machine, holdings, offers), "reserved": reserved},
        _owners(machine, work),
        "",
    )
    by_service = policy.stand_ins[machine.cloud_id], "Spot would be cheaper for its work."
    move.held_by, move.reason = next(objections(machine, holdings, policy), by_service)
    return move


def _owners(machine: Machine, work: Work) -> list[str]:
    return sorted({holding.owner for holding in work.holdings.get(machine.node_id, ()) if holding.owner})


class _Returns:
    def __init__(self, layout: Layout, targets: list[Place]) -> None:
        self._layout, self._targets = layout, targets
        self._offers = [
            o for o in layout.offers.values() if o.market == "spot" and o.state is State.OPEN and not o.no_stand_in
        ]

    def plan(self, queue: list[Move], at_once: int) -> list[Move]:
        moves: list[Move] = []
        hopeless = []
        while queue and len(moves) < at_once:
            first = queue.pop(0)
            if (kind := (first.machine.node_type, first.load)) not in hopeless:
                moves += (group := self._plan_group(first, queue, at_once - len(moves)))
                queue = [move for move in queue if move not in group]
                hopeless += [] if group else [kind]
        return moves

    def _plan_group(self, first: Move, others: list[Move], most: int) -> list[Move]:
        """`first`, and those of the others that fit on the machines that it needs, if together they pay for those.

        Only `most` can drain at once. Any that had to wait might be held by then, and the bill would have risen.
        """
        layout, mark, targets = self._layout, self._layout.mark(), len(self._targets)
        paid_for = [place for place in self._targets if _stays_anyway(place)]
        idle = [place for place in self._targets if not _stays_anyway(place)]
        group = [first] if self._book(first, paid_for + idle, [first, *others[: most - 1]]) else []
        extra = [place for place in idle if place in first.targets] + layout.bought[mark[1] :]
        if group and extra:
            group += islice((move for move in others if self._book(move, extra)), most - 1)
        before, after = [move.machine.node_type for move in group], [place.node_type for place in extra]
        if not group or _sum(after, layout.prices) > (1 - _LEAST_SAVING) * _sum(before, layout.prices):
            layout.undo(mark)
            del self._targets[targets:]
            return []
        known = {name: offer.price for name, offer in layout.offers.items() if offer.price is not None}
        for move in group if known.keys() >= {*before, *after} else ():
            move.hourly_saving = known[move.machine.node_type] * (1 - _sum(after, known) / (_sum(before, known) or 1))
        return group

    def _book(self, move: Move, places: list[Place], buying_for: Collection[Move] = ()) -> bool:
        """All of its load, or none of it."""
        layout, mark = self._layout, self._layout.mark()
        if not any(need.uses_accelerators for needs in move.load.values() for need in needs):
            # It would keep such a machine from ever going idle.
            places = [place for place in places if not has_accelerators(place.machine.total)]
        for side, needs in move.load.items():
            layout.book(rest := largest_first(needs), side, places)
            while rest and buying_for and (new := self._buy(rest, side, move, buying_for)):
                layout.book(rest, side, new)
                places = places + new
            if rest:
                layout.undo(mark)
                return False
        move.targets = list(dict.fromkeys(booking.place for booking in layout.bookings[mark[0] :]))
        move.ready = all(place.runs for place in move.targets)
        return True

    def _buy(self, rest: Counter[Need], side: Side, move: Move, moves: Collection[Move]) -> list[Place]:
        """The type that is cheapest for `rest` together with the same work of the stand-ins that are to follow."""
        alike = Counter({need: n + sum(m.load[side][need] for m in moves if m is not move) for need, n in rest.items()})
        choice = self._layout.choose(alike, self._offers, {})
        new = self._layout.buy(choice[0].offer, "return") if choice and not choice[0].wastes_accelerators else []
        self._targets += new
        return new


def _stays_anyway(place: Place) -> bool:
    """Ray also calls a node busy for work that only follows the node, such as Serve's proxy. That uses no resources."""
    return bool(place.booked("work") or place.booked("reserved") or in_use(place.machine))


def _sum(node_types: Iterable[str], prices: dict[str, float]) -> float:
    return sum(prices.get(name, 0) for name in node_types)
