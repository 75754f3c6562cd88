"""Moves that lower the bill: onto machines that have room, or onto fewer, smaller or cheaper ones."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice

from nodekeeper.planner.choosing import has_accelerators
from nodekeeper.planner.fleet import Offer, Policy, State
from nodekeeper.planner.landing import stranded
from nodekeeper.planner.layout import Layout, Place, Side, empty_room
from nodekeeper.planner.movable import load_of, objections, with_a_cpu
from nodekeeper.planner.moving import Move, owners_of
from nodekeeper.planner.payoff import LEAST_SAVING, Payoff
from nodekeeper.planner.rooms import largest_first, least_of
from nodekeeper.planner.work import Need, Work

_MOST_SUGGESTIONS = 100
# Bounds a round's time in a large fleet. The most wasteful machines are tried first.
_MOST_VAIN_TRIES = 50
_SIDES: tuple[Side, Side] = "work", "reserved"


def plan_consolidation(layout: Layout, work: Work, policy: Policy) -> list[Move]:
    """Those that pay. One that may not be made has `held_by`, and nothing is bought or kept for it."""
    candidates = [move for place in layout.existing if (move := _candidate(place, layout, work, policy))]
    if not candidates:
        return []
    search = _Search(layout, work, policy, candidates)
    made = search.plan([move for move in candidates if not move.held_by], policy.moves_at_once)
    mark = layout.mark()
    held = search.plan([move for move in candidates if move.held_by], _MOST_SUGGESTIONS)
    layout.undo(mark)
    for move in held:
        move.targets, move.ready = [], False
    return made + held


def _candidate(place: Place, layout: Layout, work: Work, policy: Policy) -> Move | None:
    machine, key = place.machine, place.machine.cloud_id
    stands_in, offer = key in policy.stand_ins, layout.offers.get(machine.node_type)
    if key in policy.expired or key in policy.sick:
        return None
    # KubeRay would end all hosts of a replica with the one that is drained.
    if offer is None or not place.runs or not (stands_in or (key in policy.settled and offer.hosts == 1)):
        return None
    load: dict[Side, Counter[Need]] = {"work": with_a_cpu(load_of(machine, place.held, layout.offers))}
    load["reserved"] = place.booked("reserved")
    # An idle machine is Ray's to end. But a reservation may keep a stand-in that it is not booked on.
    has_reason = any(load.values()) or (stands_in and work.reserved and not machine.ending)
    # Work that is about to land on it is not known yet.
    if place.booked("work") or not has_reason:
        return None
    by_service = policy.stand_ins[key] if stands_in else policy.settled[key], ""
    held_by, reason = next(objections(machine, place.held, load["work"], offer, policy), by_service)
    return Move("return" if stands_in else "consolidate", machine, load, owners_of(machine, work), reason, held_by)


def _runs_only_tasks(place: Place) -> bool:
    """Or holds only what they returned."""
    return place.machine.busy and not place.machine.is_head and all(held.kind == "task" for held in place.held)


class _Search:
    def __init__(self, layout: Layout, work: Work, policy: Policy, candidates: list[Move]) -> None:
        self._layout, self._policy, self._payoff = layout, policy, Payoff(layout, work, policy)
        self._offers = [o for o in layout.offers.values() if o.state is State.OPEN and not o.no_stand_in]
        self._spot = {name for name, offer in layout.offers.items() if offer.market == "spot"}
        self._place_of = {place.machine.id: place for place in layout.existing}
        self._leaving: dict[str, str] = {}
        # As in the service's gate, a machine that has yet to come does not count for `min_workers`.
        self._running = Counter(place.node_type for place in layout.existing if place.runs and not place.machine.ending)
        # Many machines have the same load, which is then weighed only once.
        self._loads = {move: tuple(frozenset(move.load[side].items()) for side in _SIDES) for move in candidates}
        least = cache(lambda need: layout.least_price(need, self._offers))
        worth = cache(lambda load: max(sum(least(need) * count for need, count in needs) for needs in load))
        # The share of each machine's price that is over the least that its work could cost on an open type.
        self._waste = {m: round(1 - worth(self._loads[m]) / layout.prices[m.machine.node_type], 6) for m in candidates}
        # Most machines are full, and every candidate would ask each of them.
        loads = [(side, {need for move in candidates for need in move.load[side]}) for side in _SIDES]
        kinds = [(side, needs, least_of(needs)) for side, needs in loads if needs]
        unfit = {*policy.expired, *policy.sick}
        fit = (place for place in layout.places if place.machine.cloud_id not in unfit)
        self._rooms = [place for place in fit if any(place.holds_any(*kind) for kind in kinds)]
        self._rooms.sort(key=lambda p: (p.node_type not in self._spot, -p.room("work").use(p.machine.total)))
        self._idle = {place for place in self._rooms if not layout.stays_anyway(place)}

    def plan(self, candidates: list[Move], most: int) -> list[Move]:
        """Moves under way keep their machines. Of the others, the most wasteful go first."""
        under_way = self._policy.under_way
        queue = deque(sorted(candidates, key=lambda move: (move.machine.cloud_id not in under_way, -self._waste[move])))
        moves: list[Move] = []
        hopeless, vain_tries = set(), 0
        while queue and (room := most - len(moves)) > 0 and vain_tries < _MOST_VAIN_TRIES:
            first = queue.popleft()
            if (shape := (first.kind, first.machine.node_type, self._loads[first])) in hopeless or not self._may_leave(
                first, []
            ):
                continue
            gang = self._gang_of(first, queue)[:room]
            wasteful = (
                m for m in queue if self._is_wasteful(m) and m not in gang and m.machine.id not in self._leaving
            )
            followers = list(islice(wasteful, room - len(gang))) if self._is_wasteful(first) else []
            group = self._try(gang, followers, queue, room)
            if followers and not group and first.held_by != "checkpoint":
                group = self._try(gang, [], queue, room)
            moves += group or []
            if not group:
                vain_tries += 1
                hopeless |= {shape} if group is None else set()
        return moves

    def _try(self, gang: list[Move], followers: list[Move], others: Iterable[Move], most: int) -> list[Move] | None:
        """`gang`, and those of the others that fit on the machines that it needs, if together they pay for those.

        None if no work of this shape would lower the bill. Only `most` can drain at once: any that had to wait might be
        held by then, and the bill would have risen.
        """
        layout, mark, group = self._layout, self._layout.mark(), list(gang)
        own = {self._place_of[move.machine.id] for move in gang}
        rooms = [place for place in self._rooms if place not in own]
        usable = self._usable(rooms, gang[0])
        idle = [place for place in usable if place in self._idle and not layout.stays_anyway(place)]
        usable = [place for place in usable if place not in idle] + idle if idle else usable
        buying_for = [*gang, *followers] if self._is_wasteful(gang[0]) else []
        placed = all(self._book(move, usable + layout.bought[mark[1] :], buying_for) for move in gang)
        extra = [place for place in idle if any(place in move.targets for move in gang)] + layout.bought[mark[1] :]
        group += islice(self._fill(extra, others, group), most - len(group)) if placed and extra else ()
        leaving = {move.machine.id: move.machine.node_type for move in group}
        rooms = [place for place in rooms if place.machine.id not in leaving]
        if not (placed and self._make_room_to_land(group, rooms, idle, extra, mark)):
            layout.undo(mark)
            return None
        if (verdict := self._payoff.judge(group, extra)) == "not_worth_it":
            layout.undo(mark)
            return []
        if verdict == "after_checkpoint" and not gang[0].held_by:
            gang[0].held_by, gang[0].reason = "checkpoint", "It waits for its work's next checkpoint."
            layout.undo(mark)
            return []
        self._leaving |= leaving
        self._rooms = rooms + layout.bought[mark[1] :]
        bought = " and ".join(sorted({place.node_type for place in extra}))
        for move in group:
            if any(place.node_type not in self._spot for place in move.targets):
                move.kind = "consolidate"
            move.reason = move.reason or (
                f"Its work costs less on {bought}." if extra else "Others have room for its work."
            )
        return group

    def _usable(self, rooms: list[Place], move: Move) -> list[Place]:
        if not self._may_consolidate(move):
            return [place for place in rooms if place.node_type in self._spot]
        if move.kind == "return" or self._is_wasteful(move):
            return rooms
        # Its machine suits its work, and would be bought again once the tasks on a dearer one have ended.
        prices, own = self._layout.prices, self._layout.prices[move.machine.node_type]
        return [place for place in rooms if not (_runs_only_tasks(place) and prices.get(place.node_type, 0) > own)]

    def _make_room_to_land(
        self, group: list[Move], rooms: list[Place], idle: list[Place], extra: list[Place], mark: tuple[int, int]
    ) -> bool:
        """Add to `extra` until the work fits however Ray spreads it. Returns whether that still lowers the bill."""
        layout, load = self._layout, sum((move.load["work"] for move in group), Counter[Need]())
        while self._payoff.lowers_the_bill(group, extra):
            staying = (place for place in rooms if place not in self._idle or layout.stays_anyway(place))
            if not (rest := stranded(load, layout.bookings[mark[0] :], chain(staying, layout.bought[mark[1] :]))):
                return True
            more = replace(group[0], load={"work": rest})
            if not self._book(more, [place for place in idle if place not in extra], [more]):
                break
            extra += more.targets
            group[0].targets += more.targets
        return False

    def _fill(self, places: list[Place], others: Iterable[Move], group: list[Move]) -> Iterator[Move]:
        too_large = set()
        for move in others:
            if move not in group and self._loads[move] not in too_large and self._may_leave(move, group):
                if self._book(move, places):
                    yield move
                else:
                    too_large.add(self._loads[move])

    def _book(self, move: Move, places: list[Place], buying_for: Sequence[Move] = ()) -> bool:
        """All of its load, or none of it."""
        layout, mark = self._layout, self._layout.mark()
        if not any(need.uses_accelerators for needs in move.load.values() for need in needs):
            # It would keep such a machine from ever going idle.
            places = [place for place in places if not has_accelerators(place.machine.total)]
        for side, needs in move.load.items():
            layout.book(rest := largest_first(needs), side, places)
            while rest and buying_for and (offer := self._choose(rest, side, buying_for[buying_for.index(move) :])):
                layout.book(rest, side, new := layout.buy(offer, "move"))
                places = places + new
            if rest:
                layout.undo(mark)
                return False
        move.targets = list(dict.fromkeys(booking.place for booking in layout.bookings[mark[0] :]))
        return True

    def _choose(self, rest: Counter[Need], side: Side, moves: Sequence[Move]) -> Offer | None:
        """The type that is cheapest for `rest` of the first move, together with the work of those that follow."""
        following = sum((move.load[side] for move in moves[1:]), Counter[Need]())
        offers = [o for o in self._offers if o.name in self._spot or self._may_consolidate(moves[0])]
        fitting = [offer for offer in offers if empty_room(offer).holds(next(iter(rest)))]
        choice = self._layout.choose(rest + largest_first(following), fitting, {})
        return choice[0].offer if choice and not choice[0].wastes_accelerators else None

    def _gang_of(self, first: Move, others: Iterable[Move]) -> list[Move]:
        """A placement group restarts whole, so all of its wasteful machines go together."""
        nodes, gang = self._payoff.restarted_with(first), [first]
        for move in others if nodes else ():
            if move.machine.node_id in nodes and self._is_wasteful(move) and self._may_leave(move, gang):
                gang.append(move)
        return gang

    def _may_leave(self, move: Move, group: list[Move]) -> bool:
        """Not if other work is moving to it, or `min_workers` keeps it. The service sees to that for a stand-in."""
        if move.machine.id in self._leaving or self._place_of[move.machine.id].booked("work"):
            return False
        offer = self._layout.offers[move.machine.node_type]
        going = [*self._leaving.values(), *(other.machine.node_type for other in group)] if offer.min_workers else []
        return move.kind == "return" or self._running[offer.name] - going.count(offer.name) > offer.min_workers

    def _may_consolidate(self, move: Move) -> bool:
        """A stand-in may go to spot even while its work keeps changing, or consolidation is off."""
        return move.kind == "consolidate" or self._policy.settled.get(move.machine.cloud_id, "unsettled") is None

    def _is_wasteful(self, move: Move) -> bool:
        """For any other machine's work there is nothing cheaper to buy."""
        return self._waste[move] >= LEAST_SAVING
