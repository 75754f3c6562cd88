"""Work that needs a place, and machines with room for it. Plain data."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_GRAIN = 1e-4
_SHAPES_KEPT = 64
_MOST_UNIT_PIECES = 1_024

# A label's key, whether the rule is negated, and the values that it lists.
Rule = tuple[str, bool, tuple[str, ...]]


class Need(NamedTuple):
    resources: tuple[tuple[str, float], ...]
    # Alternatives, best first. A node must keep all the rules of one.
    selectors: tuple[tuple[Rule, ...], ...] = ()

    @classmethod
    def of(cls, resources: Mapping[str, float], selectors: tuple[tuple[Rule, ...], ...] = ()) -> "Need":
        return cls(tuple(sorted((name, round(n, 4)) for name, n in resources.items() if n >= _GRAIN / 2)), selectors)

    @property
    def uses_gpus(self) -> bool:
        return any(name == "GPU" for name, _ in self.resources)

    def accepts(self, labels: Mapping[str, str]) -> bool:
        return not self.selectors or any(
            all((labels.get(key) in values) != negated for key, negated, values in rules) for rules in self.selectors
        )


@dataclass
class Room:
    free: dict[str, float]
    labels: Mapping[str, str]

    def holds(self, need: Need) -> int:
        """How many of these fit."""
        if not need.accepts(self.labels):
            return 0
        return min((int((self.free.get(name, 0) + _GRAIN / 2) / n) for name, n in need.resources), default=0)

    def take(self, needs: Counter[Need]) -> Counter[Need]:
        """Take what fits out of `needs`, the largest first, and return it."""
        taken: Counter[Need] = Counter()
        for need in sorted(needs, key=_size, reverse=True):
            if count := min(needs[need], self.holds(need)):
                taken[need] = count
                for name, amount in need.resources:
                    self.free[name] -= amount * count
        needs -= taken
        return taken


def _size(need: Need) -> tuple[int, float, bool]:
    return len(need.resources), sum(amount for _, amount in need.resources), bool(need.selectors)


@dataclass
class RecentShapes:
    """Ray gives only a node's total usage. Recently requested shapes are used to split that into bundles."""

    _seen: dict[Need, None] = field(default_factory=dict)

    def note(self, needs: Iterable[Need]) -> None:
        for need in needs:
            self._seen.pop(need, None)
            self._seen[need] = None
        while len(self._seen) > _SHAPES_KEPT:
            del self._seen[next(iter(self._seen))]

    def divide(self, used: Mapping[str, float], labels: Mapping[str, str]) -> Counter[Need]:
        """Split `used` into known shapes. If they do not add up, keep it whole: overestimating is the safe error."""
        whole = Need.of(used)
        if not whole.resources:
            return Counter()
        room = Room(dict(used), labels)
        pieces = room.take(Counter(dict.fromkeys(reversed(self._seen), 2**31)))
        return Counter({whole: 1}) if Need.of(room.free).resources else pieces


def spare_needs(spare: Mapping[str, float], node_types: Iterable[Mapping[str, float]]) -> Counter[Need]:
    """Split spare capacity into bundles: single units of small amounts (GPUs), larger pieces of big ones (memory)."""
    needs: Counter[Need] = Counter()
    sizes = list(node_types)
    for name, amount in spare.items():
        smallest = min((resources[name] for resources in sizes if resources.get(name)), default=amount)
        piece = min(1, smallest) if amount <= _MOST_UNIT_PIECES else max(smallest, amount / _MOST_UNIT_PIECES)
        count, rest = divmod(amount, piece or 1)
        needs[Need.of({name: piece})] += int(count)
        needs[Need.of({name: rest})] += 1
    del needs[Need(())]
    return +needs
