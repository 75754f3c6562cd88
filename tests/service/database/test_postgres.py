"""Stalls, standbys, poolers and locks. tests/proof has the same on a network, with the time that each may take."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from service.database import postgres as sessions
from service.database.engine import Database
from service.database.migration import migrate
from service.database.statements import run_sql
from service.errors import DatabaseUnavailable
from tests.rigs.postgres import Pooler, Postgres, find_pooler
from tests.rigs.relay import Relay
from tests.rigs.service import QUICK_COMMAND, ProcessService, ThreadService
from tests.rigs.updates import allocated, installing, launch_failed
from tests.rigs.waiting import eventually

LOCAL = {"runner": "local", "install": {"commands": ["true"]}}


@pytest.fixture
def database_url(postgres_url):
    return postgres_url


@pytest.fixture
def through(postgres, postgres_url, tmp_path, request):
    """Start a service that reaches the database at another address."""

    def start(address, kind=ThreadService, **options):
        url = postgres_url.replace(f"127.0.0.1:{postgres.port}", address)
        request.addfinalizer((service := kind(tmp_path, url, {"clusters": {"prod": LOCAL}}, **options)).close)
        return service.start()

    return start


@pytest.fixture
def relay(postgres):
    with closing(Relay(postgres.port)) as relay:
        yield relay


def status_of_a_write(service, name):
    return service.http.post("/instance-updates", json={"updates": allocated(name)}).status_code


def readiness(service):
    return service.http.get(f"{service.url}/readyz").status_code


def test_a_call_that_stalls_within_a_write_gets_503_and_the_next_a_new_connection(relay, through, monkeypatch):
    service = through(f"127.0.0.1:{relay.port}", workers=False)

    def stall_halfway(change):
        monkeypatch.setattr(sessions.session_of(change.db), "patience_seconds", 0.3)
        relay.stall()
        run_sql(change.db, "SELECT 1")

    with pytest.raises(Exception, match="database is unavailable"):
        service.write(stall_halfway, cluster="other")
    assert status_of_a_write(service, "a") == 200


def test_sigterm_ends_a_replica_whose_every_connection_stalls(relay, through):
    service = through(f"127.0.0.1:{relay.port}", ProcessService, command=(*QUICK_COMMAND, "serve"))
    relay.stalls_new = True
    relay.stall()
    assert readiness(service) == 503
    service.process.terminate()
    assert service.process.wait(60) == 0


def test_a_server_that_is_made_read_only_gives_503_until_it_can_write_again(service, postgres, postgres_url):
    name = postgres_url.rpartition("/")[2]
    postgres.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'")
    assert (status_of_a_write(service, "a"), readiness(service)) == (503, 503)
    postgres.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    eventually(lambda: status_of_a_write(service, "a") == 200 == readiness(service))


@pytest.mark.parametrize("statement", ["copy", "pipeline", "unread result"])
def test_a_session_that_stops_within_a_statement_is_ended_but_not_a_strangers(
    service, postgres_url, statement, monkeypatch
):
    monkeypatch.setattr(sessions, "_END_FROZEN", sessions._END_FROZEN.replace("'8 seconds'", "'1 second'"))
    frozen, stranger = (psycopg.connect(postgres_url, application_name=name) for name in ("replica-b", "nodekeeper"))
    frozen.execute(sessions.MARK_AS_OURS)
    stranger.execute("SELECT 1")
    frozen.execute("SELECT * FROM clusters FOR UPDATE")
    if statement == "pipeline":
        frozen.pgconn.enter_pipeline_mode()
        frozen.pgconn.send_query_params(b"SELECT 1", None)
        frozen.pgconn.send_flush_request()
    else:
        frozen.pgconn.send_query(b"COPY tallies FROM STDIN" if statement == "copy" else b"SELECT repeat('x', 30000000)")
    frozen.pgconn.flush()
    assert status_of_a_write(service, "a") == 200
    assert stranger.execute("SELECT 1").fetchone() == (1,)
    for connection in (frozen, stranger):
        connection.close()


def test_a_replica_is_known_as_one_whatever_name_its_url_gives_it(service, postgres_url, monkeypatch):
    monkeypatch.setattr(sessions, "_END_FROZEN", sessions._END_FROZEN.replace("'8 seconds'", "'1 second'"))
    with (
        closing(Database(f"{postgres_url}?application_name=replica-b")) as other,
        pytest.raises(DatabaseUnavailable),
        other.transaction(write=True) as db,
    ):
        db.exec_driver_sql("SELECT * FROM clusters FOR UPDATE")
        started = time.monotonic()
        # Sooner than the server's own timeout would free the lock.
        assert status_of_a_write(service, "a") == 200 and time.monotonic() - started < 7


def test_a_pools_lock_holds_up_only_its_users_and_two_that_cross_both_commit(serve):
    pools = {"prod": "a", "same": "a", "other": "b"}
    service = serve(config={"clusters": {name: {"node_types": {"gpu": {"pool": p}}} for name, p in pools.items()}})
    holding, go_on = threading.Barrier(2), threading.Event()

    def fail_a_launch(cluster):
        url = f"{service.url}/v1/clusters/{cluster}/instance-updates"
        return service.http.post(url, json={"updates": launch_failed("x")}).status_code

    with ThreadPoolExecutor() as threads:
        threads.submit(service.write, lambda change: (change.lock_shared(["pool a"]), holding.wait(), go_on.wait(30)))
        holding.wait(30)
        same = threads.submit(fail_a_launch, "same")
        assert fail_a_launch("other") == 200 and not same.done()
        go_on.set()
        assert same.result() == 200

        tries = []

        def cross(first, second):
            def work(change):
                change.lock_shared([first])
                tries.append(first)
                eventually(lambda: len(tries) > 1)
                change.lock_shared([second])

            return work

        writes = [threads.submit(service.write, cross(*pair), name) for pair, name in (("ab", "same"), ("ba", "other"))]
        assert [write.result() for write in writes] == [None, None] and len(tries) == 3


@pytest.mark.parametrize("pooling", ["transaction", "session"])
def test_behind_pgbouncer_work_is_done_and_no_setting_is_left_on_its_connections(postgres, through, pooling, request):
    if not find_pooler():
        pytest.skip("pgbouncer is not installed (apt-get install pgbouncer)")
    request.addfinalizer((pooler := Pooler(f"127.0.0.1:{postgres.port}", mode=pooling)).close)
    door, _ = through(pooler.address, workers=False), through(pooler.address)
    for number in range(8):
        door.reaches(*door.send(installing(f"i{number}")), "succeeded")
    assert door.run(door.store.query(lambda db: run_sql(db, "SHOW statement_timeout"))) == [("11s",)]
    with psycopg.connect(door.database_url) as stranger:
        assert stranger.execute("SHOW statement_timeout").fetchone() == ("0",)
    with door.store.signals.listen("demand", "prod") as woken, psycopg.connect(door.database_url) as peer:
        peer.autocommit = True
        if pooling == "session":
            woken.clear()
            eventually(lambda: peer.execute("NOTIFY nodekeeper, 'peer demand prod'") and woken.is_set())
        else:
            assert ("nodekeeper",) not in peer.execute("SELECT pg_listening_channels()").fetchall()


@pytest.mark.parametrize("pooled", [False, True])
def test_a_standby_gives_no_old_news_but_can_be_copied(postgres, postgres_url, pooled, request):
    if not find_pooler():
        pytest.skip("pgbouncer is not installed (apt-get install pgbouncer)")
    request.addfinalizer((standby := Postgres(standby_of=postgres)).close)
    request.addfinalizer((pooler := Pooler(address := f"127.0.0.1:{standby.port}")).close)
    url = f"postgresql://test@{pooler.address if pooled else address}/{postgres_url.rpartition('/')[2]}"
    with closing(Database(url)) as database:
        with pytest.raises(DatabaseUnavailable), database.transaction(write=False):
            pass
        with database.transaction(write=False, timeouts="long") as db:
            assert run_sql(db, "SELECT pg_is_in_recovery()") == [(True,)]


def test_an_owner_with_no_other_rights_can_do_it_all(postgres, tmp_path, request):
    postgres.execute("CREATE ROLE plain LOGIN")
    postgres.execute("CREATE DATABASE plain OWNER plain")
    migrate(database := Database(url := postgres.url("plain").replace("test@", "plain@")))
    request.addfinalizer((service := ThreadService(tmp_path, url, None, workers=False)).close)
    assert (status_of_a_write(service.start(), "a"), readiness(service)) == (200, 200)
    with database.transaction(write=False) as db:
        assert len(run_sql(db, "SELECT place FROM lineage")[0][0].split()) == 4


def test_the_clock_is_the_databases_whatever_the_machines_says(postgres_url, monkeypatch):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + 3_600)
    database = Database(postgres_url)
    with database.transaction(write=False) as db:
        database.server_clock.synchronize(db)
    assert abs(database.clock() - true_time()) < 60
