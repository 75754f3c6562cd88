"""The database's clock, on which all replicas give and judge deadlines."""

import time

from sqlalchemy import Connection

from service.database.statements import run_sql


class DatabaseClock:
    """It runs on the monotonic clock between readings, so a step of this machine's own time does not move it."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def __call__(self) -> float:
        return time.monotonic() + self._offset

    def synchronize(self, db: Connection) -> None:
        """The server read its clock some time during the call, so adjust ours only if it falls outside that window."""
        before = time.monotonic()
        ((theirs,),) = run_sql(db, "SELECT extract(epoch FROM clock_timestamp())::float8")
        self._offset = min(max(self._offset, theirs - time.monotonic()), theirs - before)
