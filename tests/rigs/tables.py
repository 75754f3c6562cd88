from sqlalchemy import func, select

from service.tables import metadata


def row_counts(database):
    with database.transaction(write=False) as db:
        return {
            name: db.execute(select(func.count()).select_from(table)).scalar()
            for name, table in metadata.tables.items()
        }
