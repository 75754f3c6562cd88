"""Where the work of machines that could go would be put: on those with room, or on new ones."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from nodekeeper.planner.choosing import has_accelerators
from nodekeeper.planner.fleet import Offer
from nodekeeper.planner.landing import stranded
from nodekeeper.planner.layout import SIDES, Layout, Place, Side, empty_room
from nodekeeper.planner.moving import Move
from nodekeeper.planner.rooms import largest_first, least_of
from nodekeeper.planner.work import Need


@dataclass
class Group:
    """Moves that are made together."""

    # Where their work may go, and what may be bought for it.
    usable: list[Place]
    offers: list[Offer]
    # The layout as it was before them.
    mark: tuple[int, int]
    moves: list[Move] = field(default_factory=list)
    # The machines that are bought, or kept from ending, only for them.
    extra: list[Place] = field(default_factory=list)


class Destinations:
    def __init__(self, layout: Layout, candidates: Sequence[Move], unfit: Collection[str]) -> None:
        """`unfit` are the cloud ids of the machines that are to get no work."""
        self._layout = layout
        loads = [(side, {need for move in candidates for need in move.load[side]}) for side in SIDES]
        kinds = [(side, needs, least_of(needs)) for side, needs in loads if needs]
        # Most machines are full, and every candidate would ask each of them.
        fit = (place for place in layout.places if place.machine.cloud_id not in unfit)
        self.rooms = [place for place in fit if any(place.holds_any(*kind) for kind in kinds)]
        self._idle = {place for place in self.rooms if not layout.stays_anyway(place)}
        spot = {name for name, offer in layout.offers.items() if offer.market == "spot"}
        self.rooms.sort(key=lambda p: (p in self._idle, p.node_type not in spot, -p.room("work").use(p.machine.total)))

    def add(self, group: Group, move: Move, places: list[Place], buying_for: Sequence[Move] = ()) -> bool:
        """Book all of its load, or none. What it buys is chosen for the moves of `buying_for`, which begin with it."""
        if booked := self._book(group, move, places, buying_for):
            group.moves.append(move)
        return booked

    def make_room_to_land(self, group: Group, pays: Callable[[Sequence[Move], Sequence[Place]], bool]) -> bool:
        """Add machines until the work fits however Ray spreads it. Returns whether the group still `pays`."""
        layout, first = self._layout, group.moves[0]
        load = sum((move.load["work"] for move in group.moves), Counter[Need]())
        while pays(group.moves, group.extra):
            staying = (place for place in self._remaining(group) if not self._is_idle(place))
            if not (rest := stranded(load, layout.bookings[group.mark[0] :], staying)):
                return True
            more = replace(first, load={"work": rest})
            if not self._book(group, more, list(filter(self._is_idle, group.usable)), [more]):
                break
            first.targets += more.targets
        return False

    def keep(self, group: Group) -> None:
        self.rooms = self._remaining(group)

    def _remaining(self, group: Group) -> list[Place]:
        leaving = {move.machine.id for move in group.moves}
        return [p for p in self.rooms if p.machine.id not in leaving] + self._layout.bought[group.mark[1] :]

    def _is_idle(self, place: Place) -> bool:
        return place in self._idle and not self._layout.stays_anyway(place)

    def _book(self, group: Group, move: Move, places: list[Place], buying_for: Sequence[Move]) -> bool:
        layout, mark = self._layout, self._layout.mark()
        idle = set(filter(self._is_idle, self._idle))
        if not any(need.uses_accelerators for needs in move.load.values() for need in needs):
            # It would keep such a machine from ever going idle.
            places = [place for place in places if not has_accelerators(place.machine.total)]
        for side, needs in move.load.items():
            layout.book(rest := largest_first(needs), side, places)
            while rest and buying_for and (offer := self._choose(group.offers, rest, side, buying_for[1:])):
                layout.book(rest, side, new := layout.buy(offer, "move"))
                places = places + new
            if rest:
                layout.undo(mark)
                return False
        move.targets = list(dict.fromkeys(booking.place for booking in layout.bookings[mark[0] :]))
        group.extra += [place for place in move.targets if place in idle] + layout.bought[mark[1] :]
        return True

    def _choose(self, offers: list[Offer], rest: Counter[Need], side: Side, followers: Sequence[Move]) -> Offer | None:
        """The type that is cheapest for `rest`, together with the work of the moves that follow."""
        following = sum((move.load[side] for move in followers), Counter[Need]())
        fitting = [offer for offer in offers if empty_room(offer).holds(next(iter(rest)))]
        choice = self._layout.choose(rest + largest_first(following), fitting, {})
        return choice[0].offer if choice and not choice[0].wastes_accelerators else None
