"""Where Ray will put moved work. It spreads work over the emptiest machines, and does not pack it as a plan does."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from nodekeeper.planner.layout import Booking, Layout, Place
from nodekeeper.planner.moving import Move
from nodekeeper.planner.rooms import largest_first
from nodekeeper.planner.work import Need


def stranded(load: Counter[Need], bookings: Sequence[Booking], places: Iterable[Place]) -> Counter[Need]:
    """What finds no room in the worst order: the smallest piece first, each on the least used machine.

    The places count as they were before `bookings`.
    """
    left: Counter[Need] = Counter()
    if len(load) < 2:
        return left
    bookings = [booking for booking in bookings if booking.side == "work"]
    before = {booking.place: booking.room_before for booking in reversed(bookings)}
    rooms = [(before.get(place) or place.room("work"), place.machine.total) for place in places]
    rooms.sort(key=lambda pair: pair[0].use(pair[1]))
    # Of a large fleet, only the least used machines can get any.
    near = {n for need in load for n in islice((n for n, (r, _) in enumerate(rooms) if r.holds(need)), load.total())}
    rooms = [(rooms[n][0].copy(), rooms[n][1]) for n in sorted(near)]
    for need in reversed(list(largest_first(load).elements())):
        if fitting := [pair for pair in rooms if pair[0].holds(need)]:
            min(fitting, key=lambda pair: pair[0].use(pair[1]))[0].take({need: 1})
        else:
            left[need] += 1
    return left


def wait_for_strays(moves: Sequence[Move], layout: Layout) -> None:
    """A move is not ready while a machine that is meant to go has room for its work, which Ray might put there."""
    moves = [move for move in moves if not move.held_by]
    ready = {move.machine.id: move for move in moves if move.ready}
    waiting = {move.machine.id for move in moves} - ready.keys()
    running = {place.machine.id: place for place in layout.existing if ready and place.runs}
    strays = [p for key, p in running.items() if key in waiting or not (key in ready or layout.stays_anyway(p))]
    # The list grows, as a move that has to wait makes its own machine one of them.
    for stray in strays:
        for key, move in ready.items():
            if move.ready and any(need.resources and _would_get(stray, need) for need in move.load["work"]):
                move.ready = False
                strays.append(running[key])


def _would_get(place: Place, need: Need) -> bool:
    """Ray keeps work that needs no GPU off machines that have one, if it can."""
    return bool(place.room("work").holds(need)) and (need.uses_accelerators or not place.machine.total.get("GPU"))
