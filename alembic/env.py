"""Alembic's entry. The service passes its own connection; `alembic` by hand uses NODEKEEPER_DATABASE_URL."""

import os

from alembic import context
from sqlalchemy import Connection

from service.database.engine import Database
from service.tables import metadata


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True)
    context.run_migrations()


if (given := context.config.attributes.get("connection")) is not None:
    run(given)
else:
    database = Database(os.environ.get("NODEKEEPER_DATABASE_URL", "sqlite:///nodekeeper.db"))
    with database.transaction(write=True, timeouts="long") as own:
        run(own)
