"""Moves that lower the bill: onto machines that have room, or onto fewer, smaller or cheaper ones."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from nodekeeper.planner import payoff
from nodekeeper.planner.choosing import has_accelerators
from nodekeeper.planner.fleet import Policy, State
from nodekeeper.planner.landing import lands
from nodekeeper.planner.layout import Layout, Place, Side, empty_room
from nodekeeper.planner.movable import grace_for, in_use, load_of, objections
from nodekeeper.planner.moving import Move, owners_of
from nodekeeper.planner.rooms import largest_first, least_of
from nodekeeper.planner.work import Need, Work

# A restart is not worth less than this share of a machine's price.
_LEAST_SAVING = 0.1
_MOST_SUGGESTIONS = 100
_SIDES: tuple[Side, Side] = "work", "reserved"


def plan_consolidation(layout: Layout, work: Work, policy: Policy) -> list[Move]:
    """Those that pay. One that may not be made has `held_by`, and nothing is bought or kept for it."""
    candidates = [move for place in layout.existing if (move := _candidate(place, layout, work, policy))]
    if not candidates:
        return []
    search = _Search(layout, work, policy, candidates)
    made = search.plan([move for move in candidates if not move.held_by], policy.moves_at_once)
    search.wait_for_strays(made)
    mark = layout.mark()
    held = search.plan([move for move in candidates if move.held_by], _MOST_SUGGESTIONS)
    layout.undo(mark)
    for move in held:
        move.targets, move.ready = [], False
    return made + held


def _candidate(place: Place, layout: Layout, work: Work, policy: Policy) -> Move | None:
    machine, key = place.machine, place.machine.cloud_id
    offer = layout.offers.get(machine.node_type)
    if offer is None or not place.runs or machine.is_head:
        return None
    stands_in = key in policy.stand_ins
    # KubeRay would end all hosts of a replica with the one that is drained.
    if not stands_in and (key not in policy.settled or offer.hosts > 1):
        return None
    reserved = place.booked("reserved")
    # Work that is about to land on it is not known yet. An idle one is Ray's to end, unless a reservation may keep it.
    if place.booked("work") or not (machine.busy or reserved or (work.reserved and not machine.ending)):
        return None
    load: dict[Side, Counter[Need]] = {"work": load_of(machine, place.held, layout.offers), "reserved": reserved}
    move = Move("return" if stands_in else "consolidate", machine, load, owners_of(machine, work), "")
    by_service = policy.stand_ins[key] if stands_in else policy.settled[key], ""
    move.held_by, move.reason = next(objections(machine, place.held, offer, policy), by_service)
    return move


class _Search:
    def __init__(self, layout: Layout, work: Work, policy: Policy, candidates: list[Move]) -> None:
        self._layout, self._work, self._policy = layout, work, policy
        self._restarts = payoff.Restarts(work, layout.worth_of, policy.now)
        self._offers = [o for o in layout.offers.values() if o.state is State.OPEN and not o.no_stand_in]
        self._place_of = {place.machine.id: place for place in layout.existing}
        self._least_prices: dict[Need, float] = {}
        self._waste = {move: 1 - self._worth(move) / layout.prices[move.machine.node_type] for move in candidates}
        loads = [(side, {need for move in candidates for need in move.load[side]}) for side in _SIDES]
        kinds = [(side, needs, least_of(needs)) for side, needs in loads if needs]
        # Most machines are full, and every candidate would ask each of them.
        self._rooms = [place for place in layout.places if any(place.holds_any(*kind) for kind in kinds)]
        self._rooms.sort(key=lambda place: (self._market(place) != "spot", -place.room("work").use(place.machine.total)))
        self._leaving: set[str] = set()

    def plan(self, candidates: list[Move], most: int) -> list[Move]:
        """Moves under way keep their machines. Of the others, the most wasteful go first."""
        queue = sorted(candidates, key=lambda move: (not self._under_way(move), -round(self._waste[move], 6)))
        moves: list[Move] = []
        hopeless = set()
        while queue and len(moves) < most:
            first = queue.pop(0)
            kind = first.machine.node_type, *(frozenset(needs.items()) for needs in first.load.values())
            if kind in hopeless or not self._may_leave(first, []):
                continue
            room = most - len(moves)
            gang = [first, *self._same_gangs(first, queue)][:room]
            wasteful = (move for move in queue if self._is_wasteful(move) and move not in gang)
            followers = list(islice(wasteful, room - len(gang))) if self._is_wasteful(first) else []
            group = self._try(gang, followers, queue, room)
            if followers and not group:
                group = self._try(gang, [], queue, room)
            moves += group or []
            hopeless |= {kind} if group is None else set()
            queue = [move for move in queue if move.machine.id not in self._leaving] if group else queue
        return moves

    def _try(self, gang: list[Move], followers: list[Move], others: list[Move], most: int) -> list[Move] | None:
        """`gang`, and those of the others that fit on the machines that it needs, if together they pay for those.

        None if no work of this shape would save anything. Only `most` can drain at once: any that had to wait might be
        held by then, and the bill would have risen.
        """
        layout, mark = self._layout, self._layout.mark()
        going = self._leaving | {move.machine.id for move in gang}
        rooms = [place for place in self._rooms if place.machine.id not in going and self._may_take(place, gang[0])]
        idle = [place for place in rooms if not self._stays_anyway(place)]
        rooms = [place for place in rooms if self._stays_anyway(place)] + idle
        buying_for = [*gang, *followers] if self._is_wasteful(gang[0]) else []
        group = list(gang)
        if not all(self._book(move, rooms + layout.bought[mark[1] :], buying_for) for move in gang):
            layout.undo(mark)
            return None
        extra = [place for place in idle if any(place in move.targets for move in gang)] + layout.bought[mark[1] :]
        for move in others if extra else ():
            if len(group) < most and move not in group and self._may_leave(move, group) and self._book(move, extra):
                group.append(move)
        before, after = [move.machine.node_type for move in group], [place.node_type for place in extra]
        saves = _sum(after, layout.prices) <= (1 - _LEAST_SAVING) * _sum(before, layout.prices)
        going |= {move.machine.id for move in group}
        landing = [place for place in rooms + layout.bought[mark[1] :] if place.machine.id not in going]
        if not (saves and self._schedule(group, extra) and lands(layout.bookings[mark[0] :], landing)):
            layout.undo(mark)
            return [] if saves else None
        self._leaving = going
        self._rooms += layout.bought[mark[1] :]
        self._describe(group, after)
        return group

    def _book(self, move: Move, places: list[Place], buying_for: Sequence[Move] = ()) -> bool:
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
        return True

    def _buy(self, rest: Counter[Need], side: Side, move: Move, moves: Sequence[Move]) -> list[Place]:
        """The type that is cheapest for `rest` together with the work of the machines that are to follow."""
        following = sum((other.load[side] for other in moves[moves.index(move) + 1 :]), Counter[Need]())
        offers = [offer for offer in self._offers if empty_room(offer).holds(next(iter(rest)))]
        if not self._may_consolidate(move):
            offers = [offer for offer in offers if offer.market == "spot"]
        choice = self._layout.choose(rest + largest_first(following), offers, {})
        return self._layout.buy(choice[0].offer, "move") if choice and not choice[0].wastes_accelerators else []

    def _schedule(self, group: list[Move], extra: list[Place]) -> bool:
        """Say when the group's machines are to drain. Returns whether the move is worth making now."""
        layout, now = self._layout, self._policy.now
        holdings = [holding for move in group for holding in self._place_of[move.machine.id].held]
        restarts, grace = self._restarts.of(holdings), grace_for(holdings, group[0].machine, self._policy)
        before, after = [move.machine.node_type for move in group], [place.node_type for place in extra]
        saving = min(_sum(before, prices) - _sum(after, prices) for prices in (layout.prices, layout.rates))
        new_price = _sum(after, layout.prices)
        running = all(place.runs for move in group for place in move.targets)
        earliest = now if running else now + payoff.START_SECONDS
        end, loss = payoff.best_time(restarts, earliest, grace, saving + new_price * running)
        for move in group:
            move.grace_seconds, move.ready = grace, running and end == earliest
            move.lost_work_cost = loss / len(group)
        if all(map(self._under_way, group)) and extra:
            return True
        hazard = max(layout.offers[name].preemptions_per_hour for name in (*before, *after[: int(payoff.T("HA", 99))]) if name in layout.offers)
        hours = payoff.saving_lasts(holdings, hazard, now)
        on_time = end - earliest <= payoff.T("SLACK", 60) or bool(group[0].held_by)
        return on_time and payoff.pays(saving, hours, loss, new_price * (earliest + grace - now) / 3_600)

    def _describe(self, group: list[Move], after: list[str]) -> None:
        offers, before = self._layout.offers, [move.machine.node_type for move in group]
        known = {name: offer.price for name, offer in offers.items() if offer.price is not None}
        for move in group:
            to_spot = all(self._market(place) == "spot" for place in move.targets)
            move.kind = "return" if move.kind == "return" and to_spot else "consolidate"
            why = "is cheaper on " + " and ".join(sorted(set(after))) if after else "fits on machines that have room"
            move.reason = move.reason or f"Its work {why}."
            if known.keys() >= {*before, *after}:
                move.hourly_saving = known[move.machine.node_type] * (1 - _sum(after, known) / (_sum(before, known) or 1))
            if any(offer.price is None for offer in offers.values() if offer.max_workers):
                move.lost_work_cost = None

    def wait_for_strays(self, moves: list[Move]) -> None:
        """Ray restarts work on the emptiest machine. So no machine that is meant to go may have room for it."""
        idle = [p for p in self._rooms if p.runs and p.machine.id not in self._leaving and not self._stays_anyway(p)]
        strays = idle + [self._place_of[move.machine.id] for move in moves if not move.ready]
        for stray in strays:
            for move in moves:
                if move.ready and any(need.resources and stray.room("work").holds(need) for need in move.load["work"]):
                    move.ready = False
                    strays.append(self._place_of[move.machine.id])

    def _same_gangs(self, first: Move, others: list[Move]) -> list[Move]:
        """A placement group restarts whole, so its machines that are as wasteful go together."""
        gangs = {holding.gang for holding in self._place_of[first.machine.id].held if holding.gang}
        nodes = {holding.node_id for gang in gangs for holding in self._restarts.gangs[gang]}
        group = [first]
        for move in others if nodes else ():
            if move.machine.node_id in nodes and self._is_wasteful(move) and self._may_leave(move, group):
                group.append(move)
        return group[1:]

    def _may_leave(self, move: Move, group: list[Move]) -> bool:
        """Not if other work is moving to it. The service sees to `min_workers` for a stand-in."""
        offer = self._layout.offers[move.machine.node_type]
        going = (*self._leaving, *(other.machine.id for other in group)) if offer.min_workers else ()
        left = self._layout.machines[offer.name] - sum(self._place_of[key].node_type == offer.name for key in going)
        return not self._place_of[move.machine.id].booked("work") and (left > offer.min_workers or move.kind == "return")

    def _may_take(self, place: Place, move: Move) -> bool:
        return self._market(place) == "spot" or self._may_consolidate(move)

    def _may_consolidate(self, move: Move) -> bool:
        """A stand-in may return even while its work keeps changing, or consolidation is off."""
        return move.kind == "consolidate" or self._policy.settled.get(move.machine.cloud_id, "unsettled") is None

    def _stays_anyway(self, place: Place) -> bool:
        """Ray also calls a node busy for work that only follows the node, such as Serve's proxy."""
        offer = self._layout.offers.get(place.node_type)
        kept = place.machine.is_head or (offer is not None and self._layout.machines[offer.name] <= offer.min_workers)
        return kept or bool(place.booked("work") or place.booked("reserved") or in_use(place.machine))

    def _is_wasteful(self, move: Move) -> bool:
        """Nothing that can be bought is cheaper for the work of any other."""
        return self._waste[move] >= _LEAST_SAVING

    def _under_way(self, move: Move) -> bool:
        return move.machine.cloud_id in self._policy.under_way

    def _market(self, place: Place) -> str | None:
        return self._layout.offers[place.node_type].market if place.node_type in self._layout.offers else None

    def _worth(self, move: Move) -> float:
        """The least that its work could cost on the types that are open."""
        for need in {*move.load["work"], *move.load["reserved"]} - self._least_prices.keys():
            self._least_prices[need] = self._layout.least_price(need, self._offers)
        return max(sum(self._least_prices[need] * n for need, n in needs.items()) for needs in move.load.values())


def _sum(node_types: Iterable[str], prices: dict[str, float]) -> float:
    return sum(prices.get(name, 0) for name in node_types)
