"""Let long work in memory leave the interpreter to a drain, and to the write that it waits for.

sqlite3 lets go of the interpreter at every row. Beside three busy threads, a write of 0.1 s has taken 3 s. This is in
the lowest layer because validation is such work.
"""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

# Short work never waits. In a storm of drains long work goes on in such turns, so that it cannot starve.
_WAIT_SECONDS = 0.1
_WORK_SECONDS = 0.01

# Cleared while a step of a drain waits for its commit.
calm = threading.Event()
calm.set()


class _Worker(threading.local):
    # None unless this thread's work can wait.
    resumed_at: float | None = None


_worker = _Worker()


def courteously(work: Callable[[], Result]) -> Result:
    """For work on a thread, which holds nothing that a drain needs."""
    _worker.resumed_at = time.monotonic()
    try:
        return work()
    finally:
        _worker.resumed_at = None


def stand_aside() -> None:
    """Call it between the steps of a long loop. Outside `courteously` it does nothing."""
    if not calm.is_set() and _worker.resumed_at is not None and time.monotonic() - _worker.resumed_at > _WORK_SECONDS:
        calm.wait(_WAIT_SECONDS)
        _worker.resumed_at = time.monotonic()
