"""Bring a database to this version's schema."""

import time
from pathlib import Path

from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc

from service.database.engine import Database, lock
from service.errors import DatabaseUnavailable, SetupError


def alembic_config() -> AlembicConfig:
    package = Path(__file__).parent.parent
    # A wheel carries the migrations inside the package; a checkout has them at its top level.
    folder = package.parent / "alembic" if (package.parent / "alembic" / "env.py").exists() else None
    config = AlembicConfig()
    config.set_main_option("script_location", str(folder or package / "migrations").replace("%", "%%"))
    return config


def migrate(database: Database, patience_seconds: float = 0) -> str:
    """Upgrade in one transaction, under a lock, so that replicas starting together migrate once."""
    # SQLite refuses at once, without waiting, when two processes turn on WAL at the same moment.
    give_up_at = time.monotonic() + max(patience_seconds, 1)
    while True:
        try:
            with database.transaction(write=True, timeouts="long") as db:
                return _upgrade(db)
        except DatabaseUnavailable as error:
            if time.monotonic() >= give_up_at:
                raise SetupError(f"cannot open the database {database}: {error.cause}") from None
            time.sleep(0.5)
        except exc.DBAPIError as error:
            raise SetupError(f"cannot use the database {database}: {error.orig}") from None


def _upgrade(db: Connection) -> str:
    config = alembic_config()
    scripts = ScriptDirectory.from_config(config)
    lock(db, "migration")
    current = MigrationContext.configure(db).get_current_revision()
    head = str(scripts.get_current_head())
    if current is not None and current not in {script.revision for script in scripts.walk_revisions()}:
        raise SetupError(
            f"the database has schema revision {current}, which is newer than this Nodekeeper knows ({head}); "
            "upgrade Nodekeeper, or restore a backup made by this version"
        )
    if current != head:
        config.attributes["connection"] = db
        command.upgrade(config, "head")
    return head
