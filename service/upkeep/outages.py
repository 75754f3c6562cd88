"""The times when the service was not there for owners to renew their leases."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from service.errors import Unavailable

# After an outage, news from the heads may still be on its way for this long.
CATCH_UP_SECONDS = 30


@dataclass(frozen=True)
class Outage:
    """On the service's clock. It ends once the service is back, and owners have been given time to come back too."""

    started_at: float
    ended_at: float | None = None


class OutageTracker:
    """An outage begins with the process, with a call that the database fails, or with too long a gap between calls."""

    def __init__(self, clock: Callable[[], float], gap_seconds: float) -> None:
        self._clock, self._gap_seconds = clock, gap_seconds
        self._outage = Outage(clock())
        self._seen_at = time.monotonic()

    @property
    def latest_outage(self) -> Outage:
        if (gap := time.monotonic() - self._seen_at) > self._gap_seconds:
            self._begin(self._clock() - gap)
        return self._outage

    def back_for(self, seconds: float = 0) -> bool:
        ended_at = self.latest_outage.ended_at
        return ended_at is not None and max(0, self._clock() - ended_at) >= seconds

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Wraps a call to the database."""
        try:
            yield
        except Unavailable:
            self._begin(self._clock())
            raise
        if self.latest_outage.ended_at is not None:
            self._seen_at = time.monotonic()

    def end_outage(self) -> None:
        self._outage, self._seen_at = Outage(self._outage.started_at, self._clock()), time.monotonic()

    def _begin(self, at: float) -> None:
        if self._outage.ended_at is not None:
            self._outage = Outage(at)
