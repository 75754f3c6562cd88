"""Things that last only while they are renewed."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from nodekeeper.errors import ApiError, NodekeeperError
from nodekeeper.routes import Json, Resources, Routes

log = logging.getLogger("nodekeeper")


@contextmanager
def renewing(what: str, ttl_seconds: float, renew: Callable[[], object], overdue: bool = False) -> Iterator[None]:
    """Renew on a thread until the block ends. A failure is logged and tried again, sooner, as is one `overdue`."""
    done = threading.Event()

    def keep_renewing() -> None:
        failing = overdue
        while not done.wait(min(ttl_seconds / 4, 1) if failing else ttl_seconds / 4):
            try:
                renew()
                failing = False
            except NodekeeperError as error:
                final = isinstance(error, ApiError) and error.code in ("wrong_state", "not_found")
                # One warning for an outage, and not one for each second of it.
                if final or not failing:
                    log.warning("Could not renew %s: %s", what, error)
                if final:
                    return
                failing = True

    thread = threading.Thread(target=keep_renewing, name="nodekeeper-renew", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        # Wait for the thread, as a renewal still in flight would recreate a released request.
        thread.join()


class Reservation:
    """A standing resource request. `Client.reserve` makes one."""

    def __init__(
        self, routes: Routes, execution_id: str, ttl_seconds: float, priority: int = 0, owner: str | None = None
    ) -> None:
        self.execution_id = execution_id
        self._routes = routes
        self._ttl_seconds, self._priority, self._owner = ttl_seconds, priority, owner
        self._shapes: list[Json] = []
        self._lock = threading.RLock()

    def update(self, bundles: Iterable[Resources] | None = None, *, shapes: Iterable[Json] | None = None) -> None:
        """Replace what is reserved."""
        with self._lock:
            stored = self._routes.put_resource_request(
                self.execution_id,
                bundles,
                shapes=shapes,
                ttl_seconds=self._ttl_seconds,
                pad=False,
                priority=self._priority,
                owner=self._owner,
            )
            self._shapes = list(stored["shapes"])

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            with renewing(f"the request {self.execution_id!r}", self._ttl_seconds, self._renew):
                yield
        finally:
            try:
                self._routes.delete_resource_request(self.execution_id)
            except NodekeeperError as error:
                if error.code != "not_found":
                    log.warning("Could not release %r, which will expire instead: %s", self.execution_id, error)

    def _renew(self) -> None:
        with self._lock:
            self.update(shapes=self._shapes)
