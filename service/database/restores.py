"""Detect that the database has gone back in time, as with a restored backup or a promoted standby.

Callers still hold the numbers that it gave out since: cursors, webhook ids and claims. So it starts a new epoch, a
number above all of those, from which each cluster counts on at its next write.
"""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import orjson
import psycopg
import structlog
from sqlalchemy import Connection, select

from service.database.bulk import upsert_rows
from service.database.postgres import session_of
from service.database.statements import run_sql, select_rows
from service.database.tables import clusters, lineage

log = structlog.get_logger()

# Special values of `place`: a backup starts a new epoch wherever it is opened, and a moved database does not.
BACKUP, MOVED = "backup", "moved"
# Epochs follow the clock, which a restore does not turn back, and run faster than any cluster makes events.
_YEAR_2026, _NUMBERS_A_SECOND = 1_767_225_600, 100_000
_RECHECK_SECONDS = 5
# A mark file whose ctime is later than its recorded time by more than this is a copy.
_MARK_SLACK_SECONDS = 1
_STORED = select(lineage.c.place, lineage.c.epoch)
# A restored dump has new files, and a promoted standby or a recovery to a point in time has a new timeline.
_FILES = "(SELECT oid FROM pg_database WHERE datname = current_database()), pg_relation_filenode('lineage')"
_TIMELINE = "(SELECT system_identifier FROM pg_control_system()), left(pg_walfile_name(pg_current_wal_lsn()), 8)"


class _Mark(NamedTuple):
    """The latest event that was committed to a SQLite file. It is kept beside the file."""

    epoch: int
    cluster: str = ""
    event: int = 0
    written_at: float = math.inf


def epoch_began_at(epoch: int) -> float:
    return _YEAR_2026 + epoch / _NUMBERS_A_SECOND if epoch else -math.inf


def _same_place(one: str, other: str) -> bool:
    """Compare only the common prefix, as a replica that cannot read the timeline gives fewer parts."""
    return all(ours == theirs for ours, theirs in zip(one.split(), other.split(), strict=False))


class RestoreDetector:
    def __init__(self, sqlite_file: str | None, clock: Callable[[], float]) -> None:
        self._mark_file = Path(f"{sqlite_file}-mark") if sqlite_file else None
        self._mark_works, self._clock = True, clock
        self._place_query: str | None = None
        # Checked once, before this process can have written the mark.
        self._is_copy = self._is_copied_mark()

    def epoch(self, db: Connection) -> int:
        """Call this first in a write. It checks each new connection, which may lead to another database."""
        epoch, good_until = db.info.get("epoch", (0, 0))
        if time.monotonic() < good_until:
            return int(epoch)
        place = self._place(db)
        for stored_place, epoch in select_rows(db, _STORED):
            if _same_place(stored_place, place) and not self._is_behind_its_mark(db, epoch):
                if self._mark_file or not session_of(db).pooled:
                    db.info["epoch"] = epoch, time.monotonic() + _RECHECK_SECONDS
                return int(epoch)
        return self._settle_in(db, place)

    def leave_mark(self, epoch: int, cluster: str = "", event: int = 0) -> None:
        """No fsync, and errors are ignored: losing the mark only starts an unneeded epoch."""
        if self._mark_file:
            with suppress(OSError), os.fdopen(os.open(self._mark_file, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
                file.write(orjson.dumps((epoch, cluster, event, time.time())) + b"\n")

    def forget(self, cluster: str) -> None:
        """Clear the mark if it names this cluster, so that deleting its row does not look like a restore."""
        if (mark := self._read_mark()) and mark.cluster == cluster:
            self.leave_mark(mark.epoch)

    def _settle_in(self, db: Connection, place: str) -> int:
        if not self._mark_file:
            run_sql(db, "LOCK TABLE lineage IN EXCLUSIVE MODE")
        epoch: int
        stored_place, epoch = next(iter(select_rows(db, _STORED)), (None, 0))
        if stored_place is None:
            # It is new, or from release 1.0.0. Only the second can be an old backup.
            used = db.execute(select(clusters.c.name).limit(1)).first()
            restored = bool(used and self._read_mark()) and self._is_behind_its_mark(db, epoch)
        else:
            restored = stored_place != MOVED and (
                not _same_place(stored_place, place) or self._is_behind_its_mark(db, epoch)
            )
        if restored:
            epoch = max(epoch + 1, int((self._clock() - _YEAR_2026) * _NUMBERS_A_SECOND))
            log.warning("database_restored", hint="or it has failed over; cursors of lost events now get 410")
        self.leave_mark(epoch)
        self._is_copy = False
        if self._mark_file and (self._read_mark() or ())[:3] != (epoch, "", 0):
            log.warning("mark_unusable", file=str(self._mark_file), hint="after a restore, run `nodekeeper restored`")
            self._mark_works = False
        upsert_rows(db, lineage, [(1, place, epoch)])
        return epoch

    def _place(self, db: Connection) -> str:
        if self._mark_file:
            return "sqlite"
        if self._place_query is None:
            # Some hosted servers have no write-ahead log to show.
            run_sql(db, "SAVEPOINT timeline")
            try:
                run_sql(db, query := f"SELECT {_FILES}, {_TIMELINE}")
            except psycopg.Error:
                run_sql(db, "ROLLBACK TO timeline")
                if run_sql(db, "SELECT pg_is_in_recovery()")[0][0]:
                    raise
                query = f"SELECT {_FILES}"
            self._place_query = query
        return " ".join(map(str, run_sql(db, self._place_query)[0]))

    def _read_mark(self) -> _Mark | None:
        if self._mark_file:
            with suppress(OSError, ValueError, TypeError):
                return _Mark(*orjson.loads(self._mark_file.read_bytes().partition(b"\n")[0]))
        return None

    def _is_copied_mark(self) -> bool:
        """Whether the mark was restored with its folder. A copy cannot preserve the file's ctime."""
        try:
            changed_at = self._mark_file.stat().st_ctime if self._mark_file else 0
        except OSError:
            return False
        return (mark := self._read_mark()) is not None and changed_at > mark.written_at + _MARK_SLACK_SECONDS

    def _is_behind_its_mark(self, db: Connection, epoch: int) -> bool:
        if not (self._mark_file and self._mark_works):
            return False
        if self._is_copy or (mark := self._read_mark()) is None:
            # The file was brought here from elsewhere.
            return True
        stored = db.execute(select(clusters.c.last_event).where(clusters.c.name == mark.cluster)).scalar()
        return (epoch, stored or 0) < (mark.epoch, mark.event)
