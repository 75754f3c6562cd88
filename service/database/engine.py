"""Connections and transactions."""

import hashlib
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import psycopg
import structlog
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from service.database.clock import DatabaseClock
from service.database.postgres import CALL_SECONDS, CONNECTION_DEFAULTS, LOCK_SPACE, Session, Timeouts, session_of
from service.database.restores import RestoreDetector
from service.database.statements import run_sql
from service.errors import DatabaseUnavailable, SetupError

log = structlog.get_logger()

POOL_SIZE = 12
# These numbers never change, as replicas of two releases meet during an upgrade.
_LOCKS = {"migration": 1, "replicas": 3}
# A server that has become a standby, or whose tables are being restored. Each connection is then opened anew.
_OTHER_SERVER = (
    psycopg.errors.ReadOnlySqlTransaction,
    psycopg.errors.ObjectNotInPrerequisiteState,
    psycopg.errors.UndefinedTable,
    psycopg.errors.UndefinedColumn,
)
_UNAVAILABLE = (exc.InterfaceError, exc.TimeoutError, psycopg.OperationalError, sqlite3.OperationalError)
_SQLITE_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "temp_store=MEMORY",
    "cache_size=-16000",
    "wal_autocheckpoint=8000",
    "journal_size_limit=67108864",
)


def parse_url(text: str) -> URL:
    usage = "use sqlite:///path/to/file.db or postgresql://user:password@host/database"
    try:
        url = make_url(text.strip())
    except (exc.ArgumentError, ValueError):
        raise SetupError(f"the database URL cannot be read; {usage}") from None
    backend = url.drivername.partition("+")[0]
    if backend in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if backend != "sqlite":
        raise SetupError(f"{backend} databases are not supported; {usage}")
    if url.database in (None, "", ":memory:"):
        raise SetupError(f"an in-memory database would forget everything; {usage}")
    return url.set(drivername="sqlite")


def driver_error(error: BaseException) -> BaseException:
    return getattr(error, "orig", None) or error


def is_outage(error: BaseException) -> bool:
    return isinstance(error, _UNAVAILABLE) or isinstance(driver_error(error), (*_UNAVAILABLE, *_OTHER_SERVER))


class Database:
    def __init__(self, url: str) -> None:
        self.url = parse_url(url)
        self.is_postgres = self.url.get_backend_name() == "postgresql"
        self.server_clock = DatabaseClock()
        self.clock: Callable[[], float] = self.server_clock if self.is_postgres else time.time
        self.restores = RestoreDetector(None if self.is_postgres else self.url.database, self.clock)
        # Whether SQLite's one write lock is ours at the moment.
        self.is_writing = False
        # When a connection last failed. All that were opened before then are replaced, as they are likely dead too.
        self._doubted_at = 0.0
        self.engine = self._create_engine(POOL_SIZE)
        # SQLite drops a connection's page cache whenever another has written, so the writer keeps its own.
        self._write_engine = self.engine if self.is_postgres else self._create_engine(1)

    def _create_engine(self, connections: int) -> Engine:
        # Transactions are begun by hand, because sqlite3 cannot be told to take the write lock up front.
        engine = create_engine(
            self.url,
            isolation_level="AUTOCOMMIT",
            pool_size=connections,
            max_overflow=0,
            pool_use_lifo=True,
            pool_reset_on_return=None,
            hide_parameters=True,
            connect_args={} if self.is_postgres else {"timeout": 15, "cached_statements": 512},
        )
        if self.is_postgres:
            event.listen(engine, "do_connect", lambda *call: Session.open({**CONNECTION_DEFAULTS, **call[-1]}))
        else:
            event.listen(engine, "connect", _set_pragmas)
        return engine

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    def postgres_arguments(self) -> dict[str, Any]:
        return {**CONNECTION_DEFAULTS, **self.engine.dialect.create_connect_args(self.url)[1]}

    @contextmanager
    def transaction(self, *, write: bool, timeouts: Timeouts = "usual") -> Iterator[Connection]:
        """Commit on a clean exit. A read sees one consistent snapshot."""
        connection, locks_sqlite = None, write and not self.is_postgres
        try:
            connection = self._begin(write, timeouts)
            self.is_writing |= locks_sqlite
            yield connection
            run_sql(connection, "COMMIT")
        except BaseException as error:
            if connection is not None and isinstance(driver_error(error), _OTHER_SERVER):
                # Close it with the transaction still open, so that a pooler drops its server connection too.
                connection.invalidate()
            if lost := connection is not None and connection.invalidated:
                self._doubted_at = time.monotonic()
            elif connection is not None:
                # SQLite has already rolled back after some errors, such as a full disk.
                with suppress(exc.DBAPIError):
                    connection.exec_driver_sql("ROLLBACK")
            if not (is_outage(error) or (lost and isinstance(error, exc.DBAPIError))):
                raise
            cause = str(driver_error(error)).strip().partition("\n")[0]
            log.warning("database_unavailable", cause=cause)
            raise DatabaseUnavailable(cause) from error
        finally:
            if connection is not None:
                if locks_sqlite:
                    self.is_writing = False
                connection.close()

    def _begin(self, write: bool, timeouts: Timeouts, retries: int = 2) -> Connection:
        connection = (self._write_engine if write else self.engine).connect()
        try:
            if self.is_postgres:
                self._begin_on_postgres(connection, write, timeouts)
            else:
                run_sql(connection, "BEGIN IMMEDIATE" if write else "BEGIN")
        except Exception as error:
            was_dead = connection.invalidated
            connection.close()
            if not was_dead or isinstance(error, _OTHER_SERVER):
                raise
            self._doubted_at = time.monotonic()
            if not retries:
                raise
            return self._begin(write, timeouts, retries - 1)
        return connection

    def _begin_on_postgres(self, connection: Connection, write: bool, timeouts: Timeouts) -> None:
        if session_of(connection).opened_at < self._doubted_at:
            # It connects again at its next use.
            connection.invalidate()
        session = session_of(connection)
        # Refuse a standby, whose data may be stale. Only a long read, for a copy, may use one.
        if session.on_standby and (write or timeouts != "long"):
            _leave_standby(connection)
        # Use the short timeout for BEGIN: nothing is done yet, so another connection can be tried.
        session.patience_seconds = CALL_SECONDS["brief"]
        try:
            run_sql(connection, session.beginning(write, timeouts))
        except psycopg.errors.FeatureNotSupported:
            _leave_standby(connection)
        session.patience_seconds = CALL_SECONDS[timeouts]

    def close(self) -> None:
        self.engine.dispose()
        self._write_engine.dispose()


def _leave_standby(connection: Connection) -> NoReturn:
    connection.invalidate()
    raise psycopg.errors.ReadOnlySqlTransaction("the server is read-only")


def _set_pragmas(connection: Any, _record: object) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def lock(connection: Connection, name: str) -> None:
    """Hold a database-wide lock until the transaction ends. SQLite's single writer has one already."""
    if connection.dialect.name == "postgresql":
        number = _LOCKS.get(name) or int.from_bytes(hashlib.sha256(name.encode()).digest()[:4], signed=True)
        run_sql(connection, "SELECT pg_advisory_xact_lock(%s::int, %s::int)", (LOCK_SPACE, number))
