"""Whether moved work finds room when Ray places it. Ray spreads work, and does not pack it as a plan does."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from nodekeeper.planner.layout import Booking, Place
from nodekeeper.planner.rooms import largest_first
from nodekeeper.planner.work import Need


def lands(bookings: Sequence[Booking], places: Sequence[Place]) -> bool:
    """In the worst order: the smallest piece first, each on the least used machine that has room."""
    bookings = [booking for booking in bookings if booking.side == "work"]
    load = sum((booking.taken for booking in bookings), Counter[Need]())
    if len(load) < 2:
        return True
    before = {booking.place: booking.room_before for booking in reversed(bookings)}
    rooms = [(before.get(place) or place.room("work"), place.machine.total) for place in places]
    rooms.sort(key=lambda pair: pair[0].use(pair[1]))
    # Of a large fleet, only the least used machines can get any.
    near = {n for need in load for n in islice((n for n, (r, _) in enumerate(rooms) if r.holds(need)), load.total())}
    rooms = [(rooms[n][0].copy(), rooms[n][1]) for n in sorted(near)]
    for need in reversed(list(largest_first(load).elements())):
        if not (fitting := [pair for pair in rooms if pair[0].holds(need)]):
            return False
        min(fitting, key=lambda pair: pair[0].use(pair[1]))[0].take({need: 1})
    return True
