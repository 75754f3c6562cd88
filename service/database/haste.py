"""While a drain is under way, make threads take turns faster, and long reads and parses stand aside.

A drain lets go of the interpreter some two hundred times, for a statement or a socket, and the write that it waits for
may do so for each of thousands of rows. Each time it waits a whole switch interval for every busy thread. A short
interval slows those threads, so it is not kept for good.
"""

import asyncio
import sys
from typing import Any

from schemas.courtesy import calm

_INTERVAL_SECONDS = 0.00005
# Long enough to last from one write of a drain to the next.
_LINGERS_SECONDS = 0.15


class Haste:
    def __init__(self) -> None:
        self._usual = sys.getswitchinterval()
        self._awaited = 0
        self._timer: asyncio.TimerHandle | None = None

    def until(self, done: asyncio.Future[Any]) -> None:
        if self._timer:
            self._timer.cancel()
        sys.setswitchinterval(_INTERVAL_SECONDS)
        calm.clear()
        self._awaited += 1
        done.add_done_callback(self._linger)

    def _linger(self, done: asyncio.Future[Any]) -> None:
        self._awaited -= 1
        if not self._awaited:
            calm.set()
            self._timer = done.get_loop().call_later(_LINGERS_SECONDS, sys.setswitchinterval, self._usual)
