"""Places for `min_workers` and for the work that waits, at the lowest price."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from nodekeeper.planner.fleet import Fleet, Machine, Offer, Policy, Proposal, State, Unplaced
from nodekeeper.planner.layout import Layout, Place
from nodekeeper.planner.movable import in_use
from nodekeeper.planner.rooms import largest_first
from nodekeeper.planner.work import Gang, Work
from nodekeeper.protocol.quotas import fits, total
from nodekeeper.protocol.shapes import ACCELERATORS


@dataclass
class Placement:
    layout: Layout
    unplaced: Unplaced = field(default_factory=Unplaced)
    # Launches of resting types, which no work may count on.
    tries: Counter[str] = field(default_factory=Counter)
    # The gangs that hold machines while they wait for a closed type.
    stalled: set[str] = field(default_factory=set)
    # The gangs that wait for room under a quota.
    over_quota: set[str] = field(default_factory=set)


def place_demand(fleet: Fleet, work: Work, offers: Collection[Offer], policy: Policy) -> Placement:
    """Our own packing, unless Ray's places more or costs less."""
    ours = _pack(Layout(fleet, work, offers, spread=policy.spread, largest=False), work, policy)
    if (proposal := fleet.rays_proposal) and _may_follow(proposal, ours.layout):
        rays_cost = sum(ours.layout.rates[name] * count for name, count in proposal.launches.items())
        cheaper = proposal.unplaced <= ours.unplaced and rays_cost < 0.999_999 * _cost(ours.layout, policy)
        if (places_more := not ours.unplaced <= proposal.unplaced) or (cheaper and not policy.spread):
            rays, fractions_fit = _follow(proposal, Layout(fleet, work, offers, spread=False, largest=False), work)
            return rays if fractions_fit or places_more else ours
    elif ours.layout.crowded:
        # Under max_workers, a few large machines can hold what many cheap ones cannot.
        large = _pack(Layout(fleet, work, offers, spread=policy.spread, largest=True), work, policy)
        return min(ours, large, key=_shortfall)
    return ours


def _pack(layout: Layout, work: Work, policy: Policy) -> Placement:
    placement = Placement(layout)
    for offer in layout.offers.values():
        while offer.state is State.OPEN and layout.machines[offer.name] < offer.min_workers and layout.may_buy(offer):
            layout.buy(offer, "min_workers")
        layout.quota_misses += layout.machines[offer.name] < offer.min_workers and layout.lacks_quota(offer)
        if offer.state is State.DUE and (lacking := offer.min_workers - layout.machines[offer.name]) > 0:
            placement.tries[offer.name] = -(-lacking // offer.hosts) * offer.hosts
    reserved = _place_reserved(layout, work, policy)
    gangs = sorted(work.gangs, key=lambda gang: gang.bundles.total(), reverse=True)
    failed = frozenset(gang.key for gang in gangs if not _place_gang(placement, gang))
    waiting, rest = layout.place(work.pending, "work", "work")
    placement.unplaced = Unplaced(waiting + rest, failed, not reserved)
    return placement


def _place_reserved(layout: Layout, work: Work, policy: Policy) -> bool:
    """Machines at work come first, then stand-ins from the last to leave, and then idle ones, which it would keep."""
    mark, needs, turns = layout.mark(), largest_first(work.reserved), {key: n for n, key in enumerate(policy.stand_ins)}
    running = [place for place in layout.existing if needs and place.runs]

    def order(place: Place) -> tuple[bool, bool, int]:
        turn = turns.get(place.machine.cloud_id)
        return place.machine.ending, turn is None and not in_use(place.machine), -(len(turns) if turn is None else turn)

    running.sort(key=order)
    layout.book(needs, "reserved", running)
    misses = layout.quota_misses
    waiting, rest = layout.place(needs, "reserved", "work")
    if rest and not (layout.quota.reserves_in_part and layout.quota_misses > misses):
        # Ray drops all of a constraint if a part of it cannot be met.
        layout.undo(mark)
    return not (waiting or rest)


def _place_gang(placement: Placement, gang: Gang) -> bool:
    """A gang is bought whole or not at all. If it needs a resting type, only that part is tried at first."""
    layout, mark, misses = placement.layout, placement.layout.mark(), placement.layout.quota_misses
    waiting, rest = layout.place(gang.bundles, "work", "work", gang.avoids)
    if layout.quota_misses > misses:
        placement.over_quota.add(gang.key)
    new = layout.bought[mark[1] :]
    tries = Counter(place.node_type for place in new if layout.offers[place.node_type].state is State.DUE)
    held = (booking.place.machine for booking in layout.bookings[mark[0] :])
    if (waiting or tries) and any(_could_end(machine, layout) for machine in held):
        placement.stalled.add(gang.key)
    if not (waiting or rest or 0 < tries.total() < len(new)):
        return True
    layout.undo(mark)
    if not (waiting or rest):
        placement.tries |= tries
    return False


def _may_follow(proposal: Proposal, layout: Layout) -> bool:
    launches = ((layout.offers[name], count) for name, count in proposal.launches.items())
    usable = all(o.state is State.OPEN and not o.no_stand_in and count % o.hosts == 0 for o, count in launches)
    return usable and fits(total(proposal.launches, layout.charges), layout.quota.free)


def _follow(proposal: Proposal, layout: Layout, work: Work) -> tuple[Placement, bool]:
    """Also says whether its fractions fit. Ray's autoscaler adds them up across devices, and its nodes do not."""
    for name, count in proposal.launches.items():
        for _ in range(count // layout.offers[name].hosts):
            layout.buy(layout.offers[name], "work")
    places, unplaced = [place for place in layout.places if not place.machine.ending], proposal.unplaced
    layout.book(largest_first(work.reserved), "reserved", places)
    gangs = [gang.bundles for gang in work.gangs if gang.key not in unplaced.gangs]
    rests = [largest_first(needs) for needs in (*gangs, work.pending - unplaced.pending)]
    for needs in rests:
        layout.book(needs, "work", places)
    layout.crowded = bool(unplaced.pending or unplaced.gangs) and not any(map(layout.may_buy, layout.offers.values()))
    left_over = any(need.has_fraction for needs in rests for need in needs)
    return Placement(layout, unplaced), not (left_over and _has_odd_fractions(work))


def _has_odd_fractions(work: Work) -> bool:
    """Halves and quarters fill a device exactly, so for them it is right to add up."""
    held = (holding.need for holdings in work.holdings.values() for holding in holdings if holding.need)
    amounts = (n for need in {*held, *work.waiting} for name, n in need.resources if name in ACCELERATORS)
    return any(amount < 1 and math.log2(amount) % 1 for amount in amounts)


def _could_end(machine: Machine, layout: Layout) -> bool:
    offer = layout.offers.get(machine.node_type)
    above_minimum = offer is None or sum(p.node_type == offer.name for p in layout.existing) > offer.min_workers
    return bool(machine.id) and not (machine.busy or machine.is_head) and above_minimum


def _cost(layout: Layout, policy: Policy) -> float:
    """Of what it buys, and of what it keeps from ending. A stand-in is kept anyway, until its successor runs."""
    machines = [place.machine for place in layout.existing if place.bookings]
    kept = [machine.node_type for machine in machines if machine.ending and machine.cloud_id not in policy.stand_ins]
    return sum(layout.rates.get(name, 0) for name in (*kept, *(place.node_type for place in layout.bought)))


def _shortfall(placement: Placement) -> tuple[bool, int, int]:
    return placement.unplaced.reserved, len(placement.unplaced.gangs), placement.unplaced.pending.total()
