"""Connections and transactions."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import psycopg
import structlog
from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url

from service.database.statements import run_sql
from service.errors import DatabaseUnavailable, SetupError

log = structlog.get_logger()

POOL_SIZE = 12
# PostgreSQL keeps a plan that it made for a small table until the next ANALYZE, however the table grows meanwhile.
_PLAN_SECONDS = 5
_LOCKS = {"migration": 1, "shared pools": 2, "replicas": 3}
UNAVAILABLE = (
    exc.OperationalError,
    exc.InterfaceError,
    exc.TimeoutError,
    psycopg.OperationalError,
    sqlite3.OperationalError,
)
_POSTGRES_SETTINGS = {
    # A frozen replica must lose its locks well before its peers give up waiting for them.
    "idle_in_transaction_session_timeout": "8s",
    "lock_timeout": "15s",
}
_SQLITE_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "temp_store=MEMORY",
    "cache_size=-16000",
    "wal_autocheckpoint=8000",
    "journal_size_limit=67108864",
)
_POSTGRES_CONNECTION = {
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
    "application_name": "nodekeeper",
}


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


class Database:
    def __init__(self, url: str) -> None:
        self.url = parse_url(url)
        self.is_postgres = self.url.get_backend_name() == "postgresql"
        # The shortest that was seen, which is the network's own, as load only ever adds to it.
        self.round_trip_seconds: float | None = None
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
            connect_args=self.postgres_arguments() if self.is_postgres else {"timeout": 15, "cached_statements": 512},
        )
        event.listen(engine, "connect", self._prepare)
        return engine

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    def postgres_arguments(self) -> dict[str, Any]:
        given = self.url.translate_connect_args(username="user", database="dbname")
        return {**_POSTGRES_CONNECTION, **given, **self.url.query}

    def _prepare(self, connection: Any, _record: object) -> None:
        if self.is_postgres:
            connection.autocommit = True
            connection.execute("; ".join(f"SET {name} = '{value}'" for name, value in _POSTGRES_SETTINGS.items()))
            return
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        """Commit on a clean exit. A read sees one consistent snapshot."""
        try:
            with self._begin(write) as connection:
                try:
                    yield connection
                    run_sql(connection, "COMMIT")
                except BaseException as error:
                    if not connection.invalidated:
                        # SQLite has already rolled back after some errors, such as a full disk.
                        with suppress(exc.DBAPIError):
                            connection.exec_driver_sql("ROLLBACK")
                    elif isinstance(error, exc.DBAPIError):
                        raise DatabaseUnavailable(_first_line(error)) from error
                    raise
        except UNAVAILABLE as error:
            log.warning("database_unavailable", cause=_first_line(error))
            raise DatabaseUnavailable(_first_line(error)) from error

    def _begin(self, write: bool, retries: int = 2) -> Connection:
        if self.is_postgres:
            begin = "BEGIN ISOLATION LEVEL " + ("READ COMMITTED" if write else "REPEATABLE READ READ ONLY")
        else:
            begin = "BEGIN IMMEDIATE" if write else "BEGIN"
        connection = (self._write_engine if write else self.engine).connect()
        if self.is_postgres and time.monotonic() > connection.info.get("plans_until", 0):
            connection.info["plans_until"], begin = time.monotonic() + _PLAN_SECONDS, f"{begin}; DISCARD PLANS"
        started = time.perf_counter()
        try:
            run_sql(connection, begin)
        except Exception:
            was_dead = connection.invalidated
            connection.close()
            # The pool's connections died with a server that has since restarted.
            if was_dead and retries:
                return self._begin(write, retries - 1)
            raise
        seconds = time.perf_counter() - started
        self.round_trip_seconds = min(seconds, self.round_trip_seconds or seconds)
        return connection

    def clock_skew(self) -> float:
        """How far this machine's clock is ahead of the database's."""
        if not self.is_postgres:
            return 0
        with self.transaction(write=False) as db:
            theirs = db.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one()
            return time.time() - float(theirs)

    def close(self) -> None:
        self.engine.dispose()
        self._write_engine.dispose()


def lock(connection: Connection, name: Literal["migration", "shared pools", "replicas"]) -> None:
    """Hold a database-wide lock until the transaction ends. SQLite's single writer has one already."""
    if connection.dialect.name == "postgresql":
        run_sql(connection, f"SELECT pg_advisory_xact_lock({0x6E6B}, {_LOCKS[name]})")


def _first_line(error: Exception) -> str:
    return str(getattr(error, "orig", error)).strip().partition("\n")[0]
