from collections import Counter

import pytest
from alembic import command
from hypothesis import given
from hypothesis import strategies as st

from service.clusters.replicas import Duty, last_polled
from service.clusters.tables import facts
from service.config.model import Config
from service.database.bulk import insert_rows
from service.database.change import View
from service.database.engine import Database
from service.database.migration import alembic_config, migrate
from service.upkeep.assignment import assign
from tests.rigs.tables import row_counts
from tests.rigs.waiting import eventually

replica_ids = st.lists(st.text("0123456789abcdef", min_size=4, max_size=4), min_size=1, max_size=5, unique=True)


def poll_duties(count):
    return [Duty("watch", f"c{number}") for number in range(count)]


@given(replica_ids, st.integers(0, 300))
def test_no_replica_gets_a_whole_duty_more_than_its_share_whatever_the_order(replicas, count):
    assigned = assign(dict.fromkeys(poll_duties(count), replicas))
    assert len(assigned) == count and all(
        share < count / len(replicas) + 1 for share in Counter(assigned.values()).values()
    )
    assert assign(dict.fromkeys(reversed(poll_duties(count)), replicas[::-1])) == assigned


@given(st.lists(replica_ids, max_size=20))
def test_a_duty_goes_only_to_a_replica_that_offers_it(offers):
    offered = dict(zip(poll_duties(len(offers)), offers, strict=True))
    assert all(replica in offered[duty] for duty, replica in assign(offered).items())


def test_a_third_replica_moves_little_more_than_the_third_that_it_takes():
    before, after = (assign(dict.fromkeys(poll_duties(300), replicas)) for replicas in ("ab", "abc"))
    assert sum(before[duty] != after[duty] for duty in before) < 125


def test_replicas_share_the_gcs_polling_that_both_can_do_and_take_over_those_of_a_dead_one(spawn, serve, gcs, tmp_path):
    def config(replica, names):
        for name in names:
            (tmp_path / f"{replica}-{name}").write_text(f"{replica} {name}")
        return {"clusters": {n: {"gcs_address": gcs.address, "ray_token_file": f"{replica}-{n}"} for n in names}}

    def watchers():
        """Those that call the GCS while every cluster is looked at twice."""
        gcs.callers.clear()

        def calls():
            return [token.split() for token, _ in gcs.callers.copy()]

        eventually(lambda: sum(n > 1 for n in Counter(name for _, name in calls()).values()) == 7)
        return {replica: {name for who, name in calls() if who == replica} for replica in ("old", "new")}

    old = spawn(config=config("old", "abcdef"))
    serve(config=config("new", "abcdefz"))
    shares = eventually(lambda: len((found := watchers())["old"]) + len(found["new"]) == 7 and found)
    assert len(shares["old"]) == 3 and "z" in shares["new"]
    old.kill()
    eventually(lambda: watchers() == {"old": set(), "new": set("abcdefz")})


def test_restarts_leave_no_rows_behind(serve, gcs):
    service = serve({"gcs_address": gcs.address})
    for _ in range(3):
        service.stop()
        reads = gcs.reads
        service.start()
        eventually(lambda reads=reads: gcs.reads > reads)
    counts = row_counts(service.store.database)
    assert (counts["replicas"], counts["offers"]) == (1, 1)


def test_a_cluster_that_its_only_worker_drops_on_a_reload_is_said_to_be_unwatched(serve, gcs):
    worker, door = serve({"gcs_address": gcs.address}), serve({"gcs_address": gcs.address}, workers=False)
    eventually(lambda: door.client.get_cluster()["gcs"])
    worker.run(worker.runtime.configure(Config()))
    eventually(lambda: row_counts(door.store.database)["replicas"] == 2)
    door.advance(61)
    assert door.client.get_cluster()["problems"] == {"workers_silent": 1}


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_when_a_cluster_was_last_polled_survives_the_upgrade(kind, request, tmp_path):
    url = f"sqlite:///{tmp_path}/old.db" if kind == "sqlite" else request.getfixturevalue("postgres").new_database()
    database, config = Database(url), alembic_config()
    with database.transaction(write=True) as db:
        # Once it has been used, Alembic leaves the commit to us.
        db.exec_driver_sql("SELECT 1")
        config.attributes["connection"] = db
        command.upgrade(config, "0001")
        insert_rows(db, facts, [("prod", "duty:watch", '{"holder": "a", "until": 12.5}')])
    migrate(database)
    with database.transaction(write=False) as db:
        assert [last_polled(View(db, name, None, 0)) for name in ("prod", "other")] == [12.5, None]
    database.close()
