"""The amounts that quotas limit, and their arithmetic, which the service and a head must do alike."""

from collections.abc import Mapping

# By resource, and the cost of an hour under `COST`. In a limit, what is left out has no limit.
Amounts = Mapping[str, float]
COST = "hourly_cost"
# Sums of prices differ in their last digits, by the order in which they were added.
_SLACK = 1e-6


def total(machines: Mapping[str, int], charges: Mapping[str, Amounts]) -> dict[str, float]:
    """`charges` has what one machine of each node type counts for."""
    sums: dict[str, float] = {}
    for node_type, count in machines.items():
        for name, amount in charges.get(node_type, {}).items() if count else ():
            sums[name] = sums.get(name, 0) + amount * count
    return sums


def plus(amounts: Amounts, more: Amounts, times: float = 1) -> dict[str, float]:
    """Only for the names in `amounts`, so that a limit stays one."""
    return {name: amount + more.get(name, 0) * times for name, amount in amounts.items()}


def larger(one: Amounts, other: Amounts) -> dict[str, float]:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in {*one, *other}}


def smaller(one: Amounts, other: Amounts) -> dict[str, float]:
    return {name: min(amount, other.get(name, 0)) for name, amount in one.items()}


def fits(amounts: Amounts, room: Amounts, times: float = 1) -> bool:
    """What takes none of a resource fits even where that is over its limit."""
    return all(amounts.get(name, 0) * times <= max(0, free) + _SLACK for name, free in room.items())
