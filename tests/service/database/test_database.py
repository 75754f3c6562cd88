import asyncio
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from schemas.instances import UpdateBatch
from service.backup import copy_database
from service.database.change import Counters
from service.database.engine import Database
from service.database.migration import migrate
from service.errors import SetupError
from service.instances.queries import live_counts
from service.instances.rules import InstanceRecord
from service.operations.rules import OperationRecord
from service.steering.move_records import MoveRecord
from service.tables import metadata
from service.updates.instances import apply_updates
from tests.rigs.service import COMMAND, ThreadService
from tests.rigs.tables import row_counts
from tests.rigs.updates import allocated, installing, joined, launched


def test_the_migrations_equal_the_models(database_url):
    with Database(database_url).transaction(write=False) as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


@pytest.mark.parametrize(
    ("record", "table"),
    [(Counters, "clusters"), (InstanceRecord, "instances"), (OperationRecord, "operations"), (MoveRecord, "moves")],
)
def test_a_record_has_its_tables_columns_in_order(record, table):
    assert [field.name for field in fields(record)] == metadata.tables[table].columns.keys()


def test_sqlite_commits_are_durable(sqlite_url):
    with Database(sqlite_url).transaction(write=False) as db:
        assert [db.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")] == ["wal", 2]


def test_a_newer_schema_is_refused_clearly(database_url):
    database = Database(database_url)
    with database.transaction(write=True) as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(SetupError, match=r"9999.*newer.*upgrade Nodekeeper"):
        migrate(database)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_processes_that_start_together_migrate_once(kind, request, tmp_path):
    url = f"sqlite:///{tmp_path}/new.db" if kind == "sqlite" else request.getfixturevalue("postgres").new_database()
    processes = [subprocess.Popen([COMMAND, "migrate", "--database-url", url]) for _ in range(3)]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert set(row_counts(Database(url)).values()) == {0}


def test_a_write_that_fails_is_undone_alone_when_it_shares_a_commit(service):
    def write(number):
        updates = allocated(f"i{number}") + (joined("nobody") if number % 2 else [])
        return service.http.post("/instance-updates", json={"updates": updates}).status_code

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(write, range(64))) == [200, 409] * 32
    assert {item["instance_id"] for item in service.client.list_instances()} == {f"i{n}" for n in range(0, 64, 2)}
    cluster = service.client.get_cluster()
    assert (cluster["version"], cluster["live_instances"], cluster["event_cursor"]) == (32, 32, "32")


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_backup_taken_under_writes_is_whole_and_moves_to_postgresql(service, postgres, tmp_path, request):
    service.client.send_updates(installing("first"), idempotency_key="key")
    service.client.put_resource_request("job", [{"GPU": 0.5}], ttl_seconds=3600)
    backup, target = tmp_path / "backup.db", postgres.new_database()
    process = subprocess.Popen([COMMAND, "backup", backup, "--database-url", service.database_url])
    for number in range(5_000):
        service.send(launched(f"i{number}"))
        if process.poll() is not None:
            break
    assert process.wait(120) == 0
    assert sqlite3.connect(backup).execute("PRAGMA integrity_check").fetchone() == ("ok",)
    subprocess.run([COMMAND, "copy", target, "--database-url", f"sqlite:///{backup}"], check=True)
    assert row_counts(Database(target)) == row_counts(Database(f"sqlite:///{backup}"))
    assert copy_database(Database(target), Database(f"sqlite:///{tmp_path}/back.db")) == row_counts(Database(target))
    with pytest.raises(SetupError, match="not empty"):
        copy_database(Database(f"sqlite:///{backup}"), Database(target))

    moved = ThreadService(tmp_path, target, None, workers=False)
    request.addfinalizer(moved.close)
    client = moved.start().client
    assert len(list(client.list_instances())) == client.get_cluster()["version"] > 1
    assert (client.get_instance("first"), client.get_demand()) == (
        service.client.get_instance("first"),
        service.client.get_demand(),
    )
    assert client.send_updates(installing("first"), idempotency_key="key")["operations"] == ["op-1"]
    assert moved.send(installing("next")) == ["op-2"]


def test_a_write_sees_the_totals_of_those_before_it_in_the_same_commit(service):
    batch = UpdateBatch(updates=allocated("a"))

    async def together():
        writes = (lambda change: apply_updates(change, batch, partial=False), live_counts)
        return await asyncio.gather(*(service.store.write("prod", work) for work in writes))

    assert [(row.status, row.count) for row in service.run(together())[1]] == [("ALLOCATED", 1)]
