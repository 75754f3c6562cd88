"""When a metadata service is next asked."""

import random
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

# Azure allows a VM 5 requests a second. Turns this far apart make at most 4, which leaves one for other programs.
_TURN_SECONDS = 0.3
_TURNS = 8
# Caps the slow-down, so that a throttled watch still reads three times within Azure's 30 s of notice.
_MOST_ROUNDS = 4
_READS_TO_RECOVER = 30
_CLAIM_SECONDS = 10


class Pace(Protocol):
    def wait(self) -> None:
        """Sleep until the next request may be made."""

    def slow_down(self, seconds: float) -> None:
        """The service has answered 429, and asked for this pause."""


class Steady:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._began_at = self._held_until = float("-inf")

    def wait(self) -> None:
        time.sleep(max(0, max(self._began_at + self.seconds, self._held_until) - time.monotonic()))
        self._began_at = time.monotonic()

    def slow_down(self, seconds: float) -> None:
        self._held_until = time.monotonic() + seconds + random.random()


class Turns:
    """The pods on one VM share its rate limit, so each sends its requests in a time slot claimed in the GCS."""

    def __init__(self) -> None:
        self._turn, self._claimed = random.randrange(_TURNS), threading.Event()
        # One request is sent in every `_rounds` rounds. `_reads` counts the reads since that last changed.
        self._rounds, self._reads = 1, 0
        self._held_until = 0.0

    def take(self, turn: int | None) -> None:
        if turn is not None:
            self._turn = turn
        self._claimed.set()

    def wait(self) -> None:
        # Wait only briefly for a claimed turn: without the GCS, a random one is used.
        self._claimed.wait(_CLAIM_SECONDS)
        self._claimed.set()
        self._reads += 1
        if self._reads > _READS_TO_RECOVER:
            self._rounds, self._reads = max(1, self._rounds // 2), 0
        time.sleep(max(0, self._held_until - time.monotonic()))
        # Pods beyond the turns of one round share a turn, until a 429 sends them to different rounds.
        period, offset = self._rounds * _TURNS * _TURN_SECONDS, self._turn * _TURN_SECONDS
        time.sleep((offset - time.time()) % period)

    def slow_down(self, seconds: float) -> None:
        self._rounds, self._reads = min(_MOST_ROUNDS, self._rounds * 2), 0
        self._held_until = time.monotonic() + seconds


def host_id() -> str:
    """The same in all of a machine's containers, as they share its kernel."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return "unknown"
