"""Thousands of ended clusters, as copies of one that went through the API."""

from sqlalchemy import select

from nodekeeper.adapter.head_client import HeadClient
from service.database.bulk import insert_rows
from service.tables import metadata
from service.upkeep.review import review
from tests.rigs.agent import greeting
from tests.rigs.updates import launched, running


def run_a_job(service, name, token=None, ended="all"):
    """With `ended="head"` its worker is left behind, as a problem."""
    with HeadClient(service.url, name, token) as head:
        head.greet(greeting())
        head.send_updates([*running("head", node_kind="HEAD"), *launched("a")])
        service.advance(60)
        if ended:
            head.say_farewell(ended)
    service.write(review, name)


def copy_cluster(service, original, names):
    def copy(db):
        for table in metadata.sorted_tables:
            key = "name" if table.name == "clusters" else "cluster"
            if key in table.c:
                rows = db.execute(select(table).where(table.c[key] == original)).mappings().all()
                insert_rows(db, table, [tuple({**row, key: name}.values()) for name in names for row in rows])

    with service.store.database.transaction(write=True, timeouts="long") as db:
        copy(db)
