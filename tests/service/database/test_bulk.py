from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from service.database import postgres
from service.database.bulk import insert_rows, save_differences
from service.database.change import View
from service.database.engine import Database
from service.instances.queries import instance_rows, values_of
from service.instances.rules import InstanceRecord
from service.instances.tables import instances

texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8) | st.sampled_from(["null", "%s"])
times = st.floats(allow_nan=False, allow_infinity=False)
records = st.builds(
    InstanceRecord,
    cluster=st.just("prod"),
    instance_id=st.sampled_from(["NULL", 'a","b', "\\", "{ é\n}"]),
    position=st.integers(0, 2**63 - 1),
    created_at=times,
    status=texts,
    status_since=times,
    address=st.none() | texts,
    requested_at=st.none() | times,
    stand_in=st.booleans(),
)


def test_whatever_differs_is_read_back_exactly(database_url):
    database = Database(database_url)

    @settings(max_examples=60)
    @given(st.lists(records, unique_by=lambda record: record.instance_id))
    def check(batch):
        with database.transaction(write=True) as db:
            stored = {row.instance_id: tuple(row) for row in db.execute(select(instances))}
            save_differences(db, instances, [(stored.get(record.instance_id), values_of(record)) for record in batch])
            wanted = stored | {record.instance_id: values_of(record) for record in batch}
            assert {row.instance_id: tuple(row) for row in db.execute(select(instances))} == wanted
            keys = [record.instance_id for record in batch]
            assert sorted(row[1] for row in instance_rows(View(db, "prod", None, 0), keys)) == sorted(keys)

    check()
    database.close()


def test_postgresql_plans_freely_and_a_plan_does_not_outlive_the_small_table_that_it_was_for(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres, "_PLAN_SECONDS", 0)
    database = Database(postgres_url)

    def add(numbers):
        with database.transaction(write=True) as db:
            insert_rows(db, instances, [values_of(InstanceRecord("prod", f"i{n}", n, 0, "QUEUED", 0)) for n in numbers])

    def scans():
        counted = "SELECT seq_scan FROM pg_stat_xact_user_tables WHERE relname = 'instances'"
        with database.transaction(write=False) as db:
            before = db.exec_driver_sql(counted).scalar()
            assert all(instance_rows(View(db, "prod", None, 0), ["i1"]) for _ in range(20))
            return db.exec_driver_sql(counted).scalar() - before

    add(range(3))
    with database.transaction(write=True) as db:
        db.exec_driver_sql("ALTER TABLE instances SET (autovacuum_enabled = off); ANALYZE instances")
    assert scans() == 20
    add(range(3, 20_000))
    assert scans() == 0
    database.close()
