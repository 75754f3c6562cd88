"""PostgreSQL sessions that no stall can hold up for long, whichever side has gone quiet."""

import time
from typing import Any, Literal, TypeVar

import psycopg
import structlog
from psycopg.abc import PQGen
from sqlalchemy import Connection

from service.database.statements import run_sql

log = structlog.get_logger()
Result = TypeVar("Result")

# "brief" is for a replica's signs of life, and "long" for migrations and copies.
Timeouts = Literal["brief", "usual", "long"]
# In rising order: a frozen replica loses its locks, then its peers' statements time out, and last our own calls give up
# on a server that has not answered.
_FROZEN_SECONDS, _STATEMENT_SECONDS = 8, 11
CALL_SECONDS: dict[Timeouts, float] = {"brief": 3, "usual": 12, "long": 3_600}
CONNECTION_DEFAULTS = {
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
    "application_name": "nodekeeper",
}
_USUAL = {"idle_in_transaction_session_timeout": f"{_FROZEN_SECONDS}s", "statement_timeout": f"{_STATEMENT_SECONDS}s"}
_LONG = {"idle_in_transaction_session_timeout": "60s", "statement_timeout": "0", "application_name": "nodekeeper bulk"}
# PostgreSQL keeps a plan that it made for a small table until the next ANALYZE, however the table grows meanwhile.
_PLAN_SECONDS = 5
# All of our transactions but long ones hold this shared lock, which tells them from a person's sessions.
LOCK_SPACE, _OURS = 0x6E6B, 4
MARK_AS_OURS = f"SELECT pg_advisory_xact_lock_shared({LOCK_SPACE}, {_OURS})"
# Timed from the statement's start, as a client may freeze while it waits for a lock, and get the lock later.
_END_FROZEN = f"""
    SELECT pid, pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
        AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid = {LOCK_SPACE} AND objid = {_OURS})
        AND xact_start IS NOT NULL AND wait_event_type = 'Client'
        AND query_start < clock_timestamp() - interval '{_FROZEN_SECONDS} seconds'
        AND state_change < clock_timestamp() - interval '1 second'
"""


class Session(psycopg.Connection[Any]):
    """Times out on a server that does not answer. TCP timeouts are not enough, as a proxy may keep acknowledging."""

    patience_seconds = CALL_SECONDS["brief"]
    opened_at = 0.0
    # A pooler may give each transaction another server connection, so nothing can be kept on one.
    pooled = False
    on_standby = False
    _plans_until = 0.0

    @classmethod
    def open(cls, arguments: dict[str, Any]) -> "Session":
        opened_at, session = time.monotonic(), cls.connect(**arguments, autocommit=True)
        session.opened_at = opened_at
        try:
            ((pid, read_only),) = session.execute("SELECT pg_backend_pid(), current_setting('transaction_read_only')")
            if pid != session.info.backend_pid:
                session.pooled, session.prepare_threshold = True, None
            else:
                session.on_standby = read_only == "on"
                session.execute(_settings("SESSION", _USUAL))
        except BaseException:
            session.close()
            raise
        return session

    def wait(self, gen: PQGen[Result], interval: float = 0.1, timeout: float | None = None) -> Result:
        started = time.monotonic()
        try:
            return super().wait(gen, interval, timeout or self.patience_seconds)
        except psycopg.Error:
            if time.monotonic() - started < self.patience_seconds:
                raise
            self.close()
            raise psycopg.OperationalError(f"no answer in {self.patience_seconds:g} s") from None

    def beginning(self, write: bool, timeouts: Timeouts) -> str:
        """The statements that begin a transaction."""
        begin = "BEGIN ISOLATION LEVEL " + ("READ COMMITTED" if write else "REPEATABLE READ READ ONLY")
        if self.pooled and not write and timeouts != "long":
            # This transaction may get a standby, which refuses the first of these.
            begin += "; SET TRANSACTION READ WRITE; SET TRANSACTION READ ONLY"
        if timeouts == "long":
            return f"{begin}; {_settings('LOCAL', _LONG)}"
        if self.pooled:
            begin += f"; {_settings('LOCAL', _USUAL)}"
        elif time.monotonic() > self._plans_until:
            self._plans_until = time.monotonic() + _PLAN_SECONDS
            begin += "; DISCARD PLANS"
        return f"{begin}; {MARK_AS_OURS}"


def _settings(scope: str, values: dict[str, str]) -> str:
    return "; ".join(f"SET {scope} {name} = '{value}'" for name, value in values.items())


def session_of(db: Connection) -> Session:
    session = db.connection.dbapi_connection
    assert isinstance(session, Session)
    return session


def end_frozen_sessions(db: Connection) -> None:
    """No timeout of the server's ends a session whose client stopped halfway through a statement or its result."""
    for pid, _ in run_sql(db, _END_FROZEN):
        log.warning("frozen_session_ended", pid=pid)
