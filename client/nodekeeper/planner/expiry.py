"""Moves of the machines that are too old: their work gets another place, whatever that costs."""

from collections import Counter

from nodekeeper.planner.fleet import Policy, State
from nodekeeper.planner.layout import Layout, Place, Side
from nodekeeper.planner.movable import load_of, objections, on_the_same_model, with_a_cpu
from nodekeeper.planner.moving import Move, owners_of
from nodekeeper.planner.payoff import Payoff
from nodekeeper.planner.work import Need, Work


def plan_expiries(layout: Layout, work: Work, policy: Policy) -> list[Move]:
    old = [place for place in layout.existing if place.runs and place.machine.cloud_id in policy.expired]
    if not old:
        return []
    moves, going, payoff = [], Counter[str](), Payoff(layout, work, policy)
    for place in (place for place in old if place.node_type in layout.offers):
        machine, offer, mark = place.machine, layout.offers[place.node_type], layout.mark()
        # What is only booked on it, such as spare capacity, needs another place too.
        held = on_the_same_model(with_a_cpu(load_of(machine, place.held, layout.offers), machine), offer)
        load: dict[Side, Counter[Need]] = {"work": held + place.booked("work"), "reserved": place.booked("reserved")}
        by_service = policy.expired[machine.cloud_id], "It has reached drains.max_node_age_hours."
        held_by, reason = next(objections(machine, place.held, held, offer, policy), by_service)
        moves.append(move := Move("expire", machine, load, owners_of(machine, work), reason, held_by))
        if held_by:
            continue
        going[offer.name] += 1
        successors = _keep_min_workers(layout, place, going[offer.name])
        if any(any(layout.place(needs, side, "move", besides=old)) for side, needs in load.items()):
            layout.undo(mark)
            going[offer.name] -= 1
            move.held_by, move.reason = "no_room", "It is too old, but no other machine can be had for its work."
            continue
        move.targets = list(dict.fromkeys([*successors, *(booking.place for booking in layout.bookings[mark[0] :])]))
        payoff.schedule([move], [])
    return moves


def _keep_min_workers(layout: Layout, place: Place, going: int) -> list[Place]:
    """The machines that must run before this one goes, which is the `going`th of its type."""
    offer = layout.offers[place.node_type]
    if layout.machines[offer.name] - going < offer.min_workers and offer.state is State.OPEN and layout.may_buy(offer):
        layout.buy(offer, "move")
    alike = [other for other in layout.places if other.node_type == offer.name]
    lacking = offer.min_workers - (sum(other.runs for other in alike) - going)
    return [other for other in alike if not other.runs][: max(0, lacking)]
