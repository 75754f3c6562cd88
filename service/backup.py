"""Consistent copies of a database that may be in use."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from alembic.runtime.migration import MigrationContext
from sqlalchemy import func, select, tuple_

from service.database.bulk import insert_rows, upsert_rows
from service.database.engine import Database
from service.database.migration import migrate
from service.database.restores import BACKUP, MOVED
from service.database.tables import lineage
from service.errors import SetupError
from service.tables import metadata


def _require_file(database: Database) -> None:
    if not database.is_postgres and not Path(str(database.url.database)).is_file():
        raise SetupError(f"there is no database at {database.url.database}; name it with --database-url")


def back_up(database: Database, target: Path) -> None:
    if database.is_postgres:
        raise SetupError("this backs up SQLite; for PostgreSQL use pg_dump, or `nodekeeper copy` to a file")
    _require_file(database)
    if target.exists():
        raise SetupError(f"{target} exists; choose another name, or remove it first")
    # Renamed only when whole, so that an interrupted backup is never mistaken for a good one.
    partial = target.with_name(f"{target.name}.{os.getpid()}.partial")
    try:
        partial.touch(mode=0o600)
        with closing(sqlite3.connect(str(database.url.database), timeout=15)) as source:
            source.execute("VACUUM INTO ?", (str(partial),))
        with closing(sqlite3.connect(partial, isolation_level=None)) as copy:
            if copy.execute("SELECT 1 FROM sqlite_master WHERE name = 'lineage'").fetchone():
                copy.execute("UPDATE lineage SET place = ?", (BACKUP,))
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.rename(target)
    except (sqlite3.Error, OSError) as error:
        raise SetupError(f"cannot back up to {target}: {error}") from None
    finally:
        partial.unlink(missing_ok=True)


def copy_database(source: Database, target: Database) -> dict[str, int]:
    """Copy everything into an empty database of either kind, in one transaction. Returns rows by table."""
    _require_file(source)
    revision = migrate(target)
    copied = {}
    with (
        source.transaction(write=False, timeouts="long") as reader,
        target.transaction(write=True, timeouts="long") as writer,
    ):
        for db in (reader, writer):
            if db.dialect.name == "postgresql":
                db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        if MigrationContext.configure(reader).get_current_revision() != revision:
            raise SetupError("the source has another schema revision; run `nodekeeper migrate` on it first")
        for table in metadata.sorted_tables:
            if writer.execute(select(func.count()).select_from(table)).scalar_one():
                raise SetupError(f"the target is not empty (table {table.name}); copy into a new database")
            copied[table.name] = 0
            key = table.primary_key.columns
            page = query = select(table).order_by(*key).limit(2_000)
            while rows := reader.execute(page).all():
                page = query.where(tuple_(*key) > tuple_(*rows[-1][: len(key)]))
                insert_rows(writer, table, rows)
                copied[table.name] += len(rows)
        # A copy into a file is a backup. One into PostgreSQL is a move, after which the source is not written to.
        place = MOVED if target.is_postgres else BACKUP
        writer.execute(lineage.update().where(lineage.c.place != BACKUP).values(place=place))
    return copied


def mark_restored(database: Database) -> None:
    """For a restore that leaves no trace, such as that of a whole disk."""
    _require_file(database)
    migrate(database)
    with database.transaction(write=True) as db:
        upsert_rows(db, lineage, [(1, BACKUP, 0)], ("place",))
