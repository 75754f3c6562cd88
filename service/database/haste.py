"""Make threads take turns faster while a preemption is under way.

A drain lets go of the interpreter some two hundred times, for a statement or a socket. Each time it waits a whole
switch interval for every busy thread. A short interval slows those threads, so it is not kept for good.
"""

import asyncio
import sys

_INTERVAL_SECONDS = 0.00005
# Long enough to last from one write of a drain to the next.
_LASTS_SECONDS = 0.15


class Haste:
    def __init__(self) -> None:
        self._usual = sys.getswitchinterval()
        self._timer: asyncio.TimerHandle | None = None

    def renew(self, _write: object = None) -> None:
        if self._timer:
            self._timer.cancel()
        sys.setswitchinterval(_INTERVAL_SECONDS)
        self._timer = asyncio.get_running_loop().call_later(_LASTS_SECONDS, sys.setswitchinterval, self._usual)
