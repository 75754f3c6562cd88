"""Count a warned node's work as demand as soon as the warning comes. Plain Ray waits until the node dies."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from nodekeeper.adapter.steering.messages import Machine
from nodekeeper.adapter.steering.needs import Need, RecentShapes, Room

# Ignore deadlines further off than this, as the replacement would stand idle for long.
_HORIZON_SECONDS = 1_200
# After its node has died, work takes a moment to show up as pending.
_MOVING_SECONDS = 60


@dataclass
class _Warning:
    # The machines that existed before the warning, so that none is mistaken for its replacement.
    older: frozenset[str]
    load: Counter[Need] = field(default_factory=Counter)
    # Work of the same shapes that became pending after the warning, such as a Serve replica's successor.
    asked: Counter[Need] = field(default_factory=Counter)
    # The part of `asked` that is still pending or may run on a new machine. It needs no further replacement.
    moving: Counter[Need] = field(default_factory=Counter)
    ended_at: float | None = None


class Replacements:
    def __init__(self, shapes: RecentShapes, seconds_left: Callable[[], Mapping[str, float]]) -> None:
        """`seconds_left` gives the time to each draining node's deadline, by node id."""
        self._shapes, self._seconds_left = shapes, seconds_left
        self._warnings: dict[str, _Warning] = {}
        self._pending: Counter[Need] = Counter()

    def follow(
        self, machines: list[Machine], pending: Counter[Need], now: float, returning: Collection[str]
    ) -> list[str]:
        """Returns the types of the nodes that have been warned since the last loop."""
        draining = [machine for machine in machines if machine.draining]
        left = self._seconds_left() if draining else {}
        warned = {m.id: m for m in draining if m.id in returning or left.get(m.node_id, 0) <= _HORIZON_SECONDS}
        grown, self._pending = _plain(pending) - _plain(self._pending), pending
        for key, warning in list(self._warnings.items()):
            if key not in warned:
                warning.ended_at = now if warning.ended_at is None else warning.ended_at
                # New pending work that came from this dead node must not be credited to other warned nodes.
                landed = _plain(warning.load) & grown
                grown, warning.load = grown - landed, _plain(warning.load) - landed
                if now > warning.ended_at + _MOVING_SECONDS:
                    del self._warnings[key]
        fresh, present = [], frozenset(machine.id for machine in machines) if warned else frozenset()
        busy = frozenset(machine.id for machine in machines if machine.busy) if warned else frozenset()
        waiting = _plain(pending)
        for key, machine in warned.items():
            load = self._shapes.divide(machine.used, machine.labels)
            if load and key not in self._warnings:
                self._warnings[key] = _Warning(present)
                fresh.append(machine.node_type)
            if known := self._warnings.get(key):
                asked = (_plain(load) - known.asked) & grown
                grown, known.load, known.asked = grown - asked, load, known.asked + asked
                known.moving = known.asked & waiting if known.asked and busy <= known.older else known.asked
                waiting -= known.moving
        return fresh

    def needs(self, only: Collection[str] | None = None) -> Counter[Need]:
        needs: Counter[Need] = Counter()
        for key, warning in self._warnings.items():
            if warning.ended_at is None and (only is None or key in only):
                needs += Counter({need: n - warning.moving[Need(need.resources)] for need, n in warning.load.items()})
        return needs

    def homes(self, idle: list[tuple[Machine, Room]], now: float) -> set[str]:
        """The idle machines that are needed for the work of nodes that have just died, which has not shown up yet."""
        needed = set()
        for warning in self._warnings.values():
            if warning.ended_at is not None:
                orphans = warning.load.copy()
                unused = ((machine, room) for machine, room in idle if machine.idle_seconds >= now - warning.ended_at)
                needed |= {machine.id for machine, room in unused if room.take(orphans)}
        return needed


def _plain(needs: Counter[Need]) -> Counter[Need]:
    plain: Counter[Need] = Counter()
    for need, count in needs.items():
        plain[Need(need.resources)] += count
    return plain
