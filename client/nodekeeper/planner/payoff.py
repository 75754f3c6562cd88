"""What a move gains and loses, and when it loses least. docs/reference/steering.md gives the rule in words."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from nodekeeper.planner.work import Holding, Need, Work
import os
T = lambda k, d: float(os.environ.get(k, d))

START_SECONDS = 180
_RELOAD_SECONDS = 60
# Work that has run for long tends to go on for longer.
_LEAST_REMAINING_SECONDS, _REMAINING_PER_AGE = T("BASE", 1_800), T("K", 2)
# Lost progress also delays its owner, so it weighs more than its price.
_DELAY_WEIGHT = T("W", 2)


@dataclass(frozen=True)
class Restart:
    """Work that starts again as one: an actor, a task, or all of a placement group."""

    hourly_price: float
    saved_at: float
    # Both are infinite unless it has been saving regularly.
    due_at: float = math.inf
    saves_every: float = math.inf

    def next_save(self, after: float) -> float:
        return self.due_at if after < self.due_at else after + (self.due_at - after) % self.saves_every

    def loss(self, at: float, grace: float) -> float:
        """For a drain that starts at `at`. A save that is due during the grace may come too late."""
        unsaved = max(0, at - self.saved_at) if at < self.due_at else (at - self.due_at) % self.saves_every
        return self.hourly_price * (_RELOAD_SECONDS + unsaved + grace) / 3_600


class Restarts:
    def __init__(self, work: Work, price_of: Callable[[Need], float], now: float) -> None:
        self._price_of, self._now = price_of, now
        self.gangs: dict[str, list[Holding]] = defaultdict(list)
        for holding in (h for holdings in work.holdings.values() for h in holdings if h.gang):
            self.gangs[holding.gang].append(holding)

    def of(self, holdings: Sequence[Holding]) -> list[Restart]:
        parts = [[holding] for holding in holdings if not holding.gang]
        parts += [self.gangs[gang] for gang in {holding.gang for holding in holdings if holding.gang}]
        return [restart for part in parts if (restart := self._restart(part))]

    def _restart(self, part: list[Holding]) -> Restart | None:
        if not (losing := [holding for holding in part if holding.restart not in ("serve", "no_loss")]):
            return None
        oldest = min(losing, key=lambda holding: holding.saved_at or self._now)
        saved_at, every = oldest.saved_at or self._now, oldest.saves_every
        price = sum(self._price_of(holding.need) for holding in part if holding.need)
        if not every or self._now > saved_at + 2 * every:
            return Restart(price, saved_at)
        # A save that is late, as the first after a restart is, may come at any moment.
        return Restart(price, saved_at, max(saved_at + every, self._now + 1), every)


def best_time(restarts: Sequence[Restart], earliest: float, grace: float, hourly_wait: float) -> tuple[float, float]:
    """When to drain, at once or just after some of the work will have saved; and the price of what is lost then."""
    times = [earliest, *{restart.next_save(earliest) + 1 for restart in restarts} - {math.inf}]
    losses = {at: sum(restart.loss(at, grace) for restart in restarts) for at in times}
    best = min(times, key=lambda at: _DELAY_WEIGHT * losses[at] + hourly_wait * (at - earliest) / 3_600)
    return best, losses[best]


def saving_lasts(holdings: Iterable[Holding], hazard: float, now: float) -> float:
    """In hours: until the work ends, or a preemption undoes the move or would have made it for nothing."""
    age = max((now - holding.started_at for holding in holdings if holding.started_at), default=0)
    return 1 / (3_600 / (_LEAST_REMAINING_SECONDS + _REMAINING_PER_AGE * age) + hazard)


def pays(hourly_saving: float, hours: float, loss: float, overlap: float) -> bool:
    return hourly_saving * hours > _DELAY_WEIGHT * loss + overlap
