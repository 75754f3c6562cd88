"""Many rows in few statements: always an INSERT, which finds a row by its key whatever the planner believes.

An UPDATE joined to its values, if planned for a small table, is quadratic on a large one.
SQLAlchemy's per-row parameter handling costs more than the database does. sqlite3's `executemany` gives up the GIL on
every row, so under load it waits for it on every row.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain, compress
from operator import itemgetter, ne
from typing import Any

import orjson
from sqlalchemy import Connection, Table

from service.database.statements import DIALECTS, run_sql

Values = Sequence[Any]
# Few sizes, so that sqlite3 keeps its prepared statements.
_ROWS_PER_STATEMENT = (256, 32, 8, 4, 2, 1)


def insert_rows(db: Connection, table: Table, rows: Sequence[Values]) -> None:
    """Each row has the table's columns, in order."""
    _insert(db, table, _names(table), rows, "")


def upsert_rows(db: Connection, table: Table, rows: Sequence[Values], changing: tuple[str, ...] | None = None) -> None:
    """Insert or overwrite. Naming the columns that can change spares the indexes of the others."""
    _insert(db, table, _names(table), rows, _on_conflict(table, changing, "excluded.{0}"))


def add_to_rows(db: Connection, table: Table, rows: Sequence[Values], *columns: str) -> None:
    _insert(db, table, _names(table), rows, _on_conflict(table, columns, table.name + ".{0} + excluded.{0}"))


def save_differences(db: Connection, table: Table, rows: Iterable[tuple[Values | None, Values]]) -> None:
    """For pairs of a stored row, or None, and its new values. Only the columns that differ are written."""
    nothing, groups = (None,) * len(table.columns), defaultdict(list)
    for stored, values in rows:
        groups[tuple(map(ne, stored or nothing, values))].append(values)
    for differs, members in groups.items():
        if any(differs):
            columns, pick, suffix = _narrowed(table, differs)
            _insert(db, table, columns, list(map(pick, members)), suffix)


@lru_cache(maxsize=512)
def _narrowed(table: Table, differs: tuple[bool, ...]) -> tuple[tuple[str, ...], Callable[[Values], Values], str]:
    pairs = list(zip(table.columns, differs, strict=True))
    sent = [differing or not column.nullable for column, differing in pairs]
    changing = tuple(column.name for column, differing in pairs if differing and not column.primary_key)
    pick = itemgetter(*compress(range(len(sent)), sent))
    return tuple(compress(_names(table), sent)), pick, _on_conflict(table, changing, "excluded.{0}")


def _insert(db: Connection, table: Table, columns: tuple[str, ...], rows: Sequence[Values], suffix: str) -> None:
    if db.dialect.name == "sqlite":
        done = 0
        for size in _ROWS_PER_STATEMENT:
            while len(rows) - done >= size:
                values = tuple(chain.from_iterable(rows[done : done + size]))
                run_sql(db, _from_values(table, columns, size) + suffix, values)
                done += size
    elif rows:
        # One parameter, as psycopg converts each in Python.
        run_sql(db, _from_json(table, columns) + suffix, (orjson.dumps(rows, default=list).decode(),))


@lru_cache(maxsize=1_024)
def _from_values(table: Table, columns: tuple[str, ...], rows: int) -> str:
    markers = f"({', '.join('?' * len(columns))})"
    return f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES {', '.join([markers] * rows)}"


@lru_cache(maxsize=1_024)
def _from_json(table: Table, columns: tuple[str, ...]) -> str:
    types = (table.c[name].type.compile(DIALECTS["postgresql"]) for name in columns)
    values = ", ".join(f"CAST(value ->> {index} AS {kind})" for index, kind in enumerate(types))
    return f"INSERT INTO {table.name} ({', '.join(columns)}) SELECT {values} FROM jsonb_array_elements(%s::jsonb)"


@cache
def _names(table: Table) -> tuple[str, ...]:
    return tuple(table.columns.keys())


@cache
def _on_conflict(table: Table, changing: tuple[str, ...] | None, new_value: str) -> str:
    keys = ", ".join(table.primary_key.columns.keys())
    names = changing or [column.name for column in table.columns if not column.primary_key]
    assignments = ", ".join(f"{name} = {new_value.format(name)}" for name in names)
    return f" ON CONFLICT ({keys}) DO UPDATE SET {assignments}"
