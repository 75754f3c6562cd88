"""Statements on the hot paths. SQLAlchemy compiles them once, and the driver runs them.

A database answers a query by key in less time than SQLAlchemy takes to wrap the call and its result.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

import orjson
import psycopg
from sqlalchemy import Boolean, ClauseElement, ColumnElement, Connection, bindparam
from sqlalchemy.dialects import registry
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

_DIALECTS = {
    "sqlite": registry.load("sqlite")(paramstyle="named"),
    "postgresql": registry.load("postgresql.psycopg")(paramstyle="pyformat"),
}


def run_sql(db: Connection, statement: str, values: Any = ()) -> list[Any]:
    """Run a statement in the driver's own dialect. Rows are plain tuples, and errors are the driver's."""
    driver: Any = db.connection.dbapi_connection
    try:
        cursor = driver.execute(statement, values)
    except psycopg.Error as error:
        if not driver.closed:
            raise
        # The pool must not hand this connection out again, whatever the server gave as its reason.
        db.invalidate(error)
        raise psycopg.OperationalError(str(error)) from error
    has_rows = db.dialect.name == "sqlite" or cursor.rownumber is not None
    return cursor.fetchall() if has_rows else []


def select_rows(db: Connection, query: ClauseElement, **values: object) -> list[Any]:
    """For a query that is built once, with a `bindparam` for each value. SQLite gives booleans as 0 and 1."""
    statement, constants = _compiled(query, db.dialect.name)
    return run_sql(db, statement, constants | values)


@lru_cache(maxsize=256)
def _compiled(query: ClauseElement, dialect: str) -> tuple[str, dict[str, Any]]:
    compiled = query.compile(dialect=_DIALECTS[dialect])
    return str(compiled), {name: value for name, value in (compiled.params or {}).items() if value is not None}


class _AmongKeys(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True
    # Or SQLite would be given `(...) = 1`, for which it uses no index.
    _is_implicitly_boolean = True


@compiles(_AmongKeys)
def _among_keys_sql(element: _AmongKeys, compiler: SQLCompiler, **options: Any) -> str:
    column, keys = (compiler.process(clause, **options) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({keys}))"
    return f"{column} = ANY(CAST({keys} AS TEXT[]))"


def among_keys(column: ColumnElement[Any]) -> ColumnElement[bool]:
    """For `select_in`. The keys travel as one parameter, so the statement is the same for any number."""
    return _AmongKeys(column, bindparam("keys"))


def as_keys(db: Connection, keys: Collection[str]) -> object:
    return orjson.dumps(list(keys)).decode() if db.dialect.name == "sqlite" else list(keys)


def select_in(db: Connection, query: ClauseElement, cluster: str, keys: Collection[str]) -> list[Any]:
    """Run a query whose parameters are `cluster` and that of `among_keys`."""
    return select_rows(db, query, cluster=cluster, keys=as_keys(db, keys)) if keys else []
