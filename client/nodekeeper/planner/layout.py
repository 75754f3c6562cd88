"""The cluster as it is being planned: its machines, those to be bought, and the work that is booked on each."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from nodekeeper.planner.choosing import Option, choose, share_of
from nodekeeper.planner.fleet import Fleet, Machine, Offer, State
from nodekeeper.planner.movable import is_occupied
from nodekeeper.planner.prices import ranking_prices, with_preemptions
from nodekeeper.planner.rooms import Room, largest_first, least_of, remove
from nodekeeper.planner.work import GRAIN, Holding, Need, Work
from nodekeeper.protocol.quotas import fits, plus, total

# Work takes what is free. A reservation counts all that a machine has, so each is booked by itself.
Side = Literal["work", "reserved"]
SIDES: tuple[Side, Side] = "work", "reserved"
Purpose = Literal["work", "min_workers", "replacement", "spare", "move"]


@dataclass(eq=False)
class Place:
    # For one that is to be bought, it is as it would come.
    machine: Machine
    held: Sequence[Holding] = ()
    purpose: Purpose = "work"
    instead_of: Sequence[Offer] = ()
    bookings: list["Booking"] = field(default_factory=list)
    rooms: dict[Side, Room] = field(default_factory=dict)

    def room(self, side: Side) -> Room:
        """Made on first use, as most rounds ask nothing of most machines."""
        if side not in self.rooms:
            machine, needs = self.machine, (holding.need for holding in self.held if holding.need)
            work = side == "work"
            self.rooms[side] = Room.left_by(
                needs if work else (), machine.free if work else machine.total, machine.labels
            )
        return self.rooms[side]

    def booked(self, side: Side) -> Counter[Need]:
        """Without work that uses no resources, which any machine may get and none is kept for."""
        if not self.bookings:
            return Counter()
        taken = sum((booking.taken for booking in self.bookings if booking.side == side), Counter[Need]())
        return Counter({need: count for need, count in taken.items() if need.resources})

    def holds_any(self, side: Side, needs: Collection[Need], least: Need) -> bool:
        """Most machines are too full even for `least`, which is quick to tell."""
        size = self.machine.free if side == "work" else self.machine.total
        too_full = any(size.get(name, 0) + GRAIN < amount for name, amount in least.resources)
        return not too_full and any(map(self.room(side).holds, needs))

    @property
    def node_type(self) -> str:
        return self.machine.node_type

    @property
    def runs(self) -> bool:
        return self.machine.phase == "running"


@dataclass(frozen=True)
class Booking:
    place: Place
    side: Side
    taken: Counter[Need]
    room_before: Room


class Layout:
    def __init__(self, fleet: Fleet, work: Work, offers: Collection[Offer], *, spread: bool, largest: bool) -> None:
        self.offers, self.prices = {offer.name: offer for offer in offers}, ranking_prices(offers)
        self.rates = {offer.name: with_preemptions(self.prices[offer.name], offer) for offer in offers}
        self._spread, self._largest, self._most = spread, largest, fleet.max_machines
        self.existing = [
            Place(m, work.holdings.get(m.node_id, ())) for m in fleet.machines if m.phase in ("coming", "running")
        ]
        # Idle machines that Ray would end are kept only for work that has no other running one.
        self.existing.sort(key=lambda place: (not place.runs, place.machine.ending))
        self.bought: list[Place] = []
        self.bookings: list[Booking] = []
        self._machines_before = Counter(place.node_type for place in self.existing)
        self.machines = self._machines_before.copy()
        # The closed types that work waits for, and whether any work has met a limit on the number of machines.
        self.awaited: Counter[str] = Counter()
        self.crowded = False
        # Room under the quotas, with that of launches which hang, as those are cancelled to make room.
        hanging = Counter(machine.node_type for machine in fleet.machines if machine.phase == "hanging")
        self.charges = {offer.name: offer.charge for offer in offers}
        self.quota = replace(fleet.quota, free=plus(fleet.quota.free, total(hanging, self.charges)))
        # How often something was not bought for want of that room.
        self.quota_misses = 0
        self._worth: dict[Need, float] = {}

    @property
    def places(self) -> list[Place]:
        return self.existing + self.bought

    def mark(self) -> tuple[int, int]:
        return len(self.bookings), len(self.bought)

    def undo(self, mark: tuple[int, int]) -> None:
        for booking in reversed(self.bookings[mark[0] :]):
            booking.place.rooms[booking.side] = booking.room_before
            booking.place.bookings.pop()
        self.machines.subtract(place.node_type for place in self.bought[mark[1] :])
        del self.bookings[mark[0] :], self.bought[mark[1] :]

    def book(self, needs: Counter[Need], side: Side, places: Iterable[Place]) -> None:
        """Takes out of `needs` what has found room."""
        least = least_of(needs)
        for place in places:
            if not needs:
                return
            if place.holds_any(side, needs, least):
                before = place.room(side).copy()
                remove(needs, taken := place.room(side).take(needs))
                place.bookings.append(booking := Booking(place, side, taken, before))
                self.bookings.append(booking)

    def place(
        self,
        needs: Mapping[Need, int],
        side: Side,
        purpose: Purpose,
        avoids: Collection[str] = (),
        besides: Collection[Place] = (),
    ) -> tuple[Counter[Need], Counter[Need]]:
        """Book, and buy for the rest. Returns what waits for a closed type, and what has no place at all."""
        rest, waiting, known = largest_first(needs), Counter[Need](), dict[str, Option | None]()
        self.book(rest, side, (place for place in self.places if place not in besides))
        offers = [offer for offer in self.offers.values() if offer.name not in avoids]
        while rest and (choice := self.choose(rest, offers, known)):
            option, instead_of = choice
            if option.offer.state <= State.DUE:
                self.book(rest, side, self.buy(option.offer, purpose, instead_of))
            else:
                self.awaited[option.offer.name] += option.offer.hosts
                remove(rest, option.taken)
                waiting.update(option.taken)
        self.crowded |= any(empty_room(offer).holds(need) for need in rest for offer in offers)
        self.quota_misses += any(self.lacks_quota(o) and any(map(empty_room(o).holds, rest)) for o in offers if rest)
        return waiting, rest

    def choose(
        self, needs: Counter[Need], offers: Iterable[Offer], known: dict[str, Option | None]
    ) -> tuple[Option, list[Offer]] | None:
        """`known` keeps each type's option between calls in which `needs` only shrink."""
        options = []
        for offer in filter(self._is_below_max_workers, offers):
            option = known.get(offer.name)
            if offer.name not in known or (option and any(needs[need] < n for need, n in option.taken.items())):
                option = known[offer.name] = self._option(offer, needs)
            if option:
                options.append(option)
        if self.quota.free:
            # Work that needs no accelerator waits for room, and does not take a machine that has some.
            useful = [option for option in options if not option.wastes_accelerators] or options
            options = [option for option in useful if self.may_buy(option.offer)]
        return choose(options, self.machines, spread=self._spread, largest=self._largest) if options else None

    def stays_anyway(self, place: Place) -> bool:
        offer, machine = self.offers.get(place.node_type), place.machine
        kept = offer is None or machine.is_head or self.machines[offer.name] <= offer.min_workers
        return kept or is_occupied(machine, place.held) or bool(place.booked("work") or place.booked("reserved"))

    def may_buy(self, offer: Offer) -> bool:
        return self._is_below_max_workers(offer) and self.quota_holds({offer.name: offer.hosts})

    def lacks_quota(self, offer: Offer) -> bool:
        return self._is_below_max_workers(offer) and not self.may_buy(offer)

    def quota_holds(self, more: Mapping[str, int]) -> bool:
        """Whether these machines fit, after those that are bought already."""
        if not self.quota.free:
            return True
        bought = total(self.machines - self._machines_before, self.charges)
        return fits(total(more, self.charges), plus(self.quota.free, bought, -1))

    def _is_below_max_workers(self, offer: Offer) -> bool:
        within_total = self._most is None or len(self.existing) + len(self.bought) + offer.hosts <= self._most
        return within_total and self.machines[offer.name] + offer.hosts <= offer.max_workers

    def buy(self, offer: Offer, purpose: Purpose, instead_of: Sequence[Offer] = ()) -> list[Place]:
        """One replica."""
        machine = Machine("", offer.name, "coming", offer.resources, offer.resources, offer.labels)
        self.bought += [Place(machine, (), purpose, instead_of) for _ in range(offer.hosts)]
        self.machines[offer.name] += offer.hosts
        return self.bought[-offer.hosts :]

    def _option(self, offer: Offer, needs: Counter[Need]) -> Option | None:
        taken = empty_room(offer).take(needs)
        for _ in range(offer.hosts - 1):
            taken += empty_room(offer).take(needs - taken)
        if not taken:
            return None
        worth, used = 0.0, dict.fromkeys(offer.resources, 0.0)
        for need, count in taken.items():
            worth += count * self.worth_of(need)
            for name, amount in need.resources:
                used[name] = used.get(name, 0) + count * amount
        fill = max((used[name] / amount for name, amount in offer.resources.items() if amount), default=0) / offer.hosts
        # Rounded, so that equal ones are equal.
        cost = float(f"{self.rates[offer.name] * offer.hosts / worth:.6g}")
        return Option(offer, taken, cost, round(fill, 6), worth)

    def worth_of(self, need: Need) -> float:
        """The least that its share of a machine costs."""
        if need not in self._worth:
            # Work may run on a machine that has more than its type declares.
            price = self.least_price(need, self.offers.values())
            self._worth[need] = price if price < math.inf else 0
        return self._worth[need]

    def least_price(self, need: Need, offers: Iterable[Offer]) -> float:
        holders = (offer for offer in offers if empty_room(offer).holds(need))
        return min((self.prices[o.name] * max(share_of(need, o.resources), GRAIN) for o in holders), default=math.inf)


def empty_room(offer: Offer) -> Room:
    return Room(dict(offer.resources), offer.labels)
