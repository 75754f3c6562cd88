"""Whether the service has been there for owners to renew their leases."""

import time

# A gap this long between two looks means that the process was frozen, or its database stalled.
_GAP_SECONDS = 10


class Presence:
    """It is broken from the start, and after any outage, until owners have been given time to come back."""

    def __init__(self) -> None:
        # On the service's clock.
        self.back_at = 0.0
        self._confirmed_at: float | None = None

    @property
    def unbroken(self) -> bool:
        return self._confirmed_at is not None and time.monotonic() - self._confirmed_at < _GAP_SECONDS

    def resume(self, now: float) -> None:
        self.back_at, self._confirmed_at = now, time.monotonic()

    def confirm(self) -> None:
        if self.unbroken:
            self._confirmed_at = time.monotonic()

    def lose(self) -> None:
        self._confirmed_at = None
