"""Which node type to buy next."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from nodekeeper.planner.fleet import Offer, State
from nodekeeper.planner.work import Need
from nodekeeper.protocol.shapes import ACCELERATORS


class Option(NamedTuple):
    """One replica of a type, with the work that it would take."""

    offer: Offer
    taken: Counter[Need]
    # Its price, over the least that this work could cost on any type.
    cost: float
    # How much of its scarcest resource the work uses.
    fill: float
    # The least that this work could cost.
    worth: float

    @property
    def wastes_accelerators(self) -> bool:
        return has_accelerators(self.offer.resources) and not any(need.uses_accelerators for need in self.taken)


def has_accelerators(resources: Mapping[str, float]) -> bool:
    return any(resources[name] for name in ACCELERATORS.intersection(resources))


def share_of(need: Need, resources: Mapping[str, float]) -> float:
    return 1 if need.apart else max((amount / (resources.get(name) or 1) for name, amount in need.resources), default=0)


def choose(options: list[Option], machines: Counter[str], *, spread: bool, largest: bool) -> tuple[Option, list[Offer]]:
    """Returns the option, and the closed types that it stands in for. `machines` counts each type's.

    With `largest`, the most work on one machine counts before the price.
    """
    useful = [option for option in options if not option.wastes_accelerators] or options
    if (chosen := _best(useful, largest)).offer.state is not State.OPEN:
        first = min(map(_order_in_a_shortage, useful))
        chosen = _best([option for option in useful if _order_in_a_shortage(option) == first], largest)
    twins = [option for option in useful if _takes_turns_with(option, chosen, spread)]
    chosen = min([chosen, *twins], key=lambda option: machines[option.offer.name])
    return chosen, [other.offer for other in useful if other.offer.state > State.OPEN and other.cost <= chosen.cost]


def _order_in_a_shortage(option: Option) -> tuple[bool, State, float]:
    """Of the types that rest, the cheapest must not take every try."""
    offer = option.offer
    return offer.no_stand_in, offer.state, offer.tried_at if offer.state is State.DUE else 0


def _best(options: list[Option], largest: bool) -> Option:
    def rank(option: Option) -> tuple[float, ...]:
        offer = option.offer
        likely = -offer.recovery, -offer.priority, -offer.score
        return -option.worth * largest, option.cost, offer.state, -option.fill, *likely, -option.worth

    best = min(options, key=rank)
    # As in Ray, the user's priority decides among the types that the work fits at least as well.
    fitting = [option for option in options if option.fill >= best.fill and option.worth >= best.worth * largest]
    return min(fitting, key=lambda option: (-option.offer.priority, rank(option)))


def _takes_turns_with(option: Option, chosen: Option, spread: bool) -> bool:
    """Equal spot types do if the user asks, or to find in one round which of several has capacity again."""
    one, other = option.offer, chosen.offer
    same = (one.resources, one.state, one.priority, option.taken) == (
        other.resources,
        other.state,
        other.priority,
        chosen.taken,
    )
    probing = one.doubtful and other.doubtful and option.cost == chosen.cost
    return (
        same and one.market == other.market == "spot" and one.no_stand_in <= other.no_stand_in and (spread or probing)
    )
