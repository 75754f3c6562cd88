"""What a machine has room for."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nodekeeper.planner.work import GRAIN, Need
from nodekeeper.protocol.shapes import ACCELERATORS

_SLACK = GRAIN / 2
_ANY_NUMBER = 2**31
# Every node has one of each such resource, without saying so. Serve limits the replicas on a node with them.
_IMPLICIT = "node:__internal_implicit_resource_"


@dataclass
class Room:
    free: dict[str, float]
    labels: Mapping[str, str]
    # The names by which needs are kept off this machine.
    apart: set[str] = field(default_factory=set)
    # By accelerator, what is free on each device that is partly in use. `free` includes it.
    parts: dict[str, tuple[float, ...]] = field(default_factory=dict)

    @classmethod
    def left_by(cls, held: Iterable[Need], free: Mapping[str, float], labels: Mapping[str, str]) -> "Room":
        """`free` is what Ray says, in total. The work that is known to be there tells how that is divided."""
        seen, room = cls({}, {}), cls(dict(free), labels)
        for need in held:
            seen._book(need, 1)
        # Ray labels a node for each spread group that has a bundle on it.
        room.apart = seen.apart | {key for key in labels if key.startswith("_PG_")}
        room.free |= {name: left for name, left in seen.free.items() if name.startswith(_IMPLICIT)}
        for name in ACCELERATORS.intersection(room.free):
            parts = seen.parts.get(name, ())
            whole = round(free[name] - sum(parts), 4)
            room.parts[name] = parts if whole >= 0 and whole % 1 == 0 else (free[name] % 1,)
        return room

    def copy(self) -> "Room":
        return Room(self.free.copy(), self.labels, self.apart.copy(), self.parts.copy())

    def use(self, total: Mapping[str, float]) -> float:
        """The share that is taken of its scarcest resource."""
        return max((1 - self.free.get(name, 0) / amount for name, amount in total.items() if amount), default=0)

    def holds(self, need: Need) -> int:
        """How many of these fit."""
        count = 1 if need.apart else _ANY_NUMBER
        for name, amount in need.resources:
            if (free := self._free(name) + _SLACK) < amount:
                return 0
            if name in ACCELERATORS:
                parts = self.parts.get(name, ())
                whole = int(free - sum(parts))
                on_parts = sum(int((part + _SLACK) / amount) for part in parts)
                count = min(count, int(whole / amount) if amount >= 1 else whole * int(1 / amount) + on_parts)
            else:
                count = min(count, int(free / amount))
        return count if need.apart not in self.apart and need.accepts(self.labels) else 0

    def take(self, needs: Mapping[Need, int]) -> Counter[Need]:
        """Book what fits of `needs`, in their order, and return it."""
        taken: Counter[Need] = Counter()
        for need, wanted in needs.items():
            if count := min(wanted, self.holds(need)):
                taken[need] = count
                self._book(need, count)
        return taken

    def _free(self, name: str) -> float:
        return self.free[name] if name in self.free else name.startswith(_IMPLICIT)

    def _book(self, need: Need, count: int) -> None:
        if need.apart:
            self.apart.add(need.apart)
        for name, amount in need.resources:
            self.free[name] = self._free(name) - amount * count
            for _ in range(count if name in ACCELERATORS and amount < 1 else 0):
                # As in Ray, a fraction goes to the fullest device that has room for it.
                parts = sorted([*self.parts.get(name, ()), 1.0])
                parts[next(index for index, part in enumerate(parts) if part + _SLACK >= amount)] -= amount
                self.parts[name] = tuple(part for part in parts if _SLACK < part < 1)


def largest_first(needs: Mapping[Need, int]) -> Counter[Need]:
    """Those that are hardest to place come first."""

    def size(need: Need) -> tuple[bool, bool, float, int, float]:
        devices = sum(amount for name, amount in need.resources if name in ACCELERATORS)
        return bool(need.apart), bool(need.selectors), devices, len(need.resources), sum(n for _, n in need.resources)

    return Counter({need: needs[need] for need in sorted(needs, key=size, reverse=True) if needs[need] > 0})


def least_of(needs: Iterable[Need]) -> Need:
    """A machine that has no room for this has none for any of them."""
    amounts = [dict(need.resources) for need in needs] or [{}]
    return Need.of(
        {name: min(each.get(name, 0) for each in amounts) for name in amounts[0] if not name.startswith(_IMPLICIT)}
    )


def remove(needs: Counter[Need], taken: Mapping[Need, int]) -> None:
    """Like `-=`, which would go through all of `needs` each time."""
    for need, count in taken.items():
        needs[need] -= count
        if needs[need] <= 0:
            del needs[need]
