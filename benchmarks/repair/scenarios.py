"""What goes wrong. Faults are far more frequent than in a real fleet, so that a short run shows many."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.repair.world import CUDA_ERROR, TICK, Bug, Node, World

_SECONDS_BETWEEN_FAULTS = 240
_SOUND: dict[str, Bug | None] = dict.fromkeys(f"job-{number}" for number in range(8))


@dataclass(frozen=True)
class Scenario:
    # Called at each tick.
    strike: Callable[[World, random.Random], None]
    jobs: dict[str, Bug | None] = field(default_factory=_SOUND.copy)
    # Whether a node that joins now, of this type, has no GPU.
    arrives_empty: Callable[[str, float], bool] = lambda _node_type, _now: False


def _any_node(world: World, dice: random.Random) -> Node:
    return dice.choice(list(world.nodes.values()))


def _independent(world: World, dice: random.Random) -> None:
    _programs_xids(world, dice)
    if dice.random() < TICK / _SECONDS_BETWEEN_FAULTS:
        node, how = _any_node(world, dice), dice.choice(["xid", "silent", "nameless"])
        world.sicken(node, "ImportError" if how == "nameless" else CUDA_ERROR)
        node.xids += [79] * (how == "xid")


def _programs_xids(world: World, dice: random.Random) -> None:
    _any_node(world, dice).xids.append(dice.choice([13, 31, 43, 45]))


def _rack(world: World, _dice: random.Random) -> None:
    for node in list(world.nodes.values())[:32] if world.now == 120 else ():
        world.sicken(node, CUDA_ERROR)


def _driver(world: World, dice: random.Random) -> None:
    """An update breaks the driver of 35% of the nodes, which is too many to repair."""
    for node in dice.sample(list(world.nodes.values()), len(world.nodes) * 35 // 100) if world.now == 120 else ():
        world.sicken(node, CUDA_ERROR)


def _partition(world: World, dice: random.Random) -> None:
    """For five minutes, 35% of the nodes cannot reach their storage. No machine is at fault."""
    if world.now == 120:
        for node in dice.sample(list(world.nodes.values()), len(world.nodes) * 35 // 100):
            node.error = "OSError: Stale file handle"
    for node in world.nodes.values() if world.now == 420 else ():
        node.error = None


_BUGS: dict[str, Bug | None] = {
    "fails everywhere": lambda _node, _at, _dice: CUDA_ERROR,
    "often fails": lambda _node, _at, dice: CUDA_ERROR if dice.random() < 0.3 else None,
    "mostly fails": lambda _node, _at, dice: CUDA_ERROR if dice.random() < 0.9 else None,
    "has a bad shard": lambda node, _at, _dice: "ValueError" if node.rank == 3 else None,
    "has runs of bad input": lambda _node, at, _dice: CUDA_ERROR if at % 300 < 100 else None,
    "fails on one type": lambda node, _at, _dice: CUDA_ERROR if node.node_type == "a" else None,
    "has a greedy neighbour": lambda node, _at, _dice: "CUDA error: out of memory" if node.rank == 5 else None,
    "is sound": None,
}
SCENARIOS = {
    "independent faults": Scenario(_independent),
    "a rack of 32 breaks": Scenario(_rack),
    "a bad driver on 140": Scenario(_driver),
    "faults, and a bad image": Scenario(_independent, arrives_empty=lambda node_type, _now: node_type == "a"),
    "a partition": Scenario(_partition),
    "buggy jobs": Scenario(_programs_xids, _BUGS),
}
