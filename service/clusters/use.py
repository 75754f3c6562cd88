"""How much of a node its work holds."""

from collections.abc import Mapping

from nodekeeper.protocol.shapes import ACCELERATORS

# What a machine is paid for. Custom resources only label it.
_HARDWARE = frozenset({"CPU", "memory", "object_store_memory", *ACCELERATORS})
_LITTLE, _LITTLE_BESIDE_IDLE_ACCELERATORS = 0.25, 0.5


def hardware(resources: Mapping[str, float]) -> dict[str, float]:
    return {name: amount for name, amount in sorted(resources.items()) if amount > 0 and name in _HARDWARE}


def share_used(total: Mapping[str, float], used: Mapping[str, float]) -> float:
    """The largest share of any resource, as that decides how small a machine would do."""
    return max((used.get(name, 0) / amount for name, amount in hardware(total).items()), default=1)


def is_underused(total: Mapping[str, float], used: Mapping[str, float]) -> bool:
    accelerators = ACCELERATORS.intersection(hardware(total))
    all_idle = accelerators and accelerators.isdisjoint(hardware(used))
    return share_used(total, used) <= (_LITTLE_BESIDE_IDLE_ACCELERATORS if all_idle else _LITTLE)
