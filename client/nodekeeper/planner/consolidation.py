"""Moves that lower the bill: onto machines that have room, or onto fewer, smaller or cheaper ones."""

from collections import Counter, deque
from collections.abc import Iterable
from functools import cache
from itertools import islice

from nodekeeper.planner.destinations import Destinations, Group
from nodekeeper.planner.fleet import Policy, State
from nodekeeper.planner.layout import SIDES, Layout, Place, Side
from nodekeeper.planner.movable import load_of, objections, on_the_same_model, with_a_cpu
from nodekeeper.planner.moving import Move, owners_of
from nodekeeper.planner.payoff import LEAST_SAVING, Payoff, Verdict
from nodekeeper.planner.work import Need, Work

_MOST_SUGGESTIONS = 100
# Bounds a round's time in a large fleet. The most wasteful machines are tried first.
_MOST_VAIN_TRIES = 50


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
    held = with_a_cpu(load_of(machine, place.held, layout.offers), machine)
    # A stand-in was not the first choice for its work, so its model of accelerator is no guide.
    load: dict[Side, Counter[Need]] = {"work": held if stands_in else on_the_same_model(held, offer)}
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
        self._loads = {move: tuple(frozenset(move.load[side].items()) for side in SIDES) for move in candidates}
        least = cache(lambda need: layout.least_price(need, self._offers))
        worth = cache(lambda load: max(sum(least(need) * count for need, count in needs) for needs in load))
        # The share of each machine's price that is over the least that its work could cost on an open type.
        self._waste = {m: round(1 - worth(self._loads[m]) / layout.prices[m.machine.node_type], 6) for m in candidates}
        self._destinations = Destinations(layout, candidates, {*policy.expired, *policy.sick})

    def plan(self, candidates: list[Move], most: int) -> list[Move]:
        """Moves under way keep their machines. Of the others, the most wasteful go first."""
        under_way = self._policy.under_way
        queue = deque(sorted(candidates, key=lambda move: (move.machine.cloud_id not in under_way, -self._waste[move])))
        moves: list[Move] = []
        hopeless, vain_tries = set(), 0
        while queue and (room := most - len(moves)) > 0 and vain_tries < _MOST_VAIN_TRIES:
            first = queue.popleft()
            shape = first.kind, first.machine.node_type, self._loads[first]
            if shape not in hopeless and self._may_leave(first, []):
                group, verdict = self._plan_group(first, queue, room)
                moves += group
                vain_tries += not group
                if verdict == "no_saving":
                    hopeless.add(shape)
        return moves

    def _plan_group(self, first: Move, others: Iterable[Move], most: int) -> tuple[list[Move], Verdict]:
        """Only `most` can drain at once. Any that had to wait might be held by then, and the bill would have risen."""
        gang = self._gang_of(first, others)[:most]
        wasteful = (m for m in others if self._is_wasteful(m) and m not in gang and m.machine.id not in self._leaving)
        followers = list(islice(wasteful, most - len(gang))) if self._is_wasteful(first) else []
        group, verdict = self._try(gang, followers, others, most)
        if followers and verdict in ("no_saving", "not_worth_it"):
            self._layout.undo(group.mark)
            group, verdict = self._try(gang, [], others, most)
        if verdict == "go" or (verdict == "after_checkpoint" and first.held_by):
            self._keep(group)
            return group.moves, verdict
        self._layout.undo(group.mark)
        if verdict == "after_checkpoint":
            first.held_by, first.reason = "checkpoint", "It waits for its work's next checkpoint."
        return [], verdict

    def _try(self, gang: list[Move], followers: list[Move], others: Iterable[Move], most: int) -> tuple[Group, Verdict]:
        """Book `gang`, buying with its `followers` in mind, and then those of the others that fit on what it needs."""
        own = {move.machine.id for move in gang}
        rooms = [place for place in self._destinations.rooms if place.machine.id not in own]
        offers = [offer for offer in self._offers if offer.name in self._spot or self._may_consolidate(gang[0])]
        group = Group(self._usable(rooms, gang[0]), offers, self._layout.mark())
        for index, move in enumerate(gang):
            buying_for = [*gang[index:], *followers] if self._is_wasteful(gang[0]) else []
            if not self._destinations.add(group, move, group.usable + group.extra, buying_for):
                return group, "no_saving"
        too_large = set()
        for move in others if group.extra else ():
            may_join = len(group.moves) < most and self._loads[move] not in too_large and move not in group.moves
            if may_join and self._may_leave(move, group.moves) and not self._destinations.add(group, move, group.extra):
                too_large.add(self._loads[move])
        if not self._destinations.make_room_to_land(group, self._payoff.lowers_the_bill):
            return group, "no_saving"
        return group, self._payoff.judge(group.moves, group.extra)

    def _keep(self, group: Group) -> None:
        self._destinations.keep(group)
        names = " and ".join(sorted({place.node_type for place in group.extra}))
        why = f"Its work costs less on {names}." if names else "Others have room for its work."
        for move in group.moves:
            self._leaving[move.machine.id], move.reason = move.machine.node_type, move.reason or why
            if move.targets and self._spot.isdisjoint(place.node_type for place in move.targets):
                move.kind = "consolidate"

    def _usable(self, rooms: list[Place], move: Move) -> list[Place]:
        if not self._may_consolidate(move):
            return [place for place in rooms if place.node_type in self._spot]
        if move.kind == "return" or self._is_wasteful(move):
            return rooms
        # Its machine suits its work, and would be bought again once the tasks on a dearer one have ended.
        prices, own = self._layout.prices, self._layout.prices[move.machine.node_type]
        return [place for place in rooms if not (_runs_only_tasks(place) and prices.get(place.node_type, 0) > own)]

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
