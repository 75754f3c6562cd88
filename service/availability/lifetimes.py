"""How often a pool's machines are preempted: its preemptions, over the time that its machines have run."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

# Pools change, and one with a bad record must get another try. What happened this long ago counts for about a third.
_MEMORY_SECONDS = 12 * 3_600
# Every pool starts with this much time without a preemption, so that one alone says little.
_PRIOR_SECONDS = 2 * 3_600


def _remembered(seconds: float) -> float:
    """What the latest `seconds` count for."""
    return _MEMORY_SECONDS * -math.expm1(-max(0, seconds) / _MEMORY_SECONDS)


@dataclass(slots=True)
class Lifetimes:
    """Both sums fade, and are as of `at`."""

    preemptions: float = 0
    seconds: float = 0
    at: float = 0

    def observe(self, at: float, *, preemptions: int = 0, lived: float = 0) -> None:
        latest = max(at, self.at)
        old, new = (math.exp((time - latest) / _MEMORY_SECONDS) for time in (self.at, at))
        self.preemptions = self.preemptions * old + preemptions * new
        self.seconds, self.at = self.seconds * old + _remembered(lived) * new, latest

    def preemptions_per_hour(self, now: float, ages: Iterable[float]) -> float:
        """Of one machine. `ages` are those of the machines that still run, which the sums do not have yet."""
        kept = math.exp(min(0, self.at - now) / _MEMORY_SECONDS)
        seconds = self.seconds * kept + sum(map(_remembered, ages)) + _PRIOR_SECONDS
        return round(self.preemptions * kept / seconds * 3_600, 3)
