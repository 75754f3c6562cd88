"""Let other clusters' writes pass a large one on SQLite, which has one writer.

A large write spends most of its time in memory. Until it has stored something, its transaction can be lent and
committed, and a new one begun, at no loss: PostgreSQL would have run those writes beside it.
"""

import sqlite3
from collections.abc import Callable
from typing import cast

from sqlalchemy import Connection

from service.database.statements import run_sql


class Overtaken(Exception):
    """Another process wrote while the lock was let go, perhaps to this cluster."""


class Lender:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._driver = cast(sqlite3.Connection, db.connection.dbapi_connection)
        self._changes = self._changes_so_far()

    @property
    def can_lend(self) -> bool:
        return self._changes_so_far() == self._changes

    def _changes_so_far(self) -> int:
        return self._driver.total_changes

    def lend(self, borrower: Callable[[Connection], None]) -> None:
        """The borrower commits. What it leaves uncommitted is rolled back."""
        version = run_sql(self._db, "PRAGMA data_version")
        borrower(self._db)
        if self._driver.in_transaction:
            run_sql(self._db, "ROLLBACK")
        run_sql(self._db, "BEGIN IMMEDIATE")
        self._changes = self._changes_so_far()
        if run_sql(self._db, "PRAGMA data_version") != version:
            raise Overtaken
