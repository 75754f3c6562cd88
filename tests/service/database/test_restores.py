"""A database that has gone back in time gives out no number twice, and one that has not skips none."""

import shutil
import subprocess
import time
from pathlib import Path

import pytest

from nodekeeper import ApiError
from service.backup import back_up, copy_database, mark_restored
from service.database import restores
from service.database.engine import Database
from service.database.migration import migrate
from service.database.tables import clusters
from tests.rigs.service import ROOT, ThreadService
from tests.rigs.updates import allocated, installing, node_id, running
from tests.rigs.waiting import eventually


def file_of(service):
    return Path(service.database_url.removeprefix("sqlite:///"))


def put_in_place(backup, service, and_its_mark=False):
    for suffix in ("", "-wal", "-shm", *["-mark"] * and_its_mark):
        Path(f"{file_of(service)}{suffix}").unlink(missing_ok=True)
    shutil.copy(backup, file_of(service))


def own_backup(service, request):
    back_up(service.store.database, backup := service.folder / "backup.db")
    return lambda: put_in_place(backup, service)


def file_copy(service, request, and_its_mark=False):
    service.stop()
    shutil.copy(file_of(service), backup := service.folder / "backup.db")
    service.start()
    return lambda: put_in_place(backup, service, and_its_mark)


def file_copy_on_a_new_machine(service, request):
    return file_copy(service, request, and_its_mark=True)


def whole_folder(service, request):
    restore, mark = file_copy(service, request), Path(f"{file_of(service)}-mark")
    kept = shutil.copy2(mark, service.folder / "kept-mark")
    return lambda: (time.sleep(1.1), restore(), shutil.copy2(kept, mark))


def disk_snapshot(service, request):
    restore, mark = file_copy(service, request), Path(f"{file_of(service)}-mark")
    marked = mark.read_bytes()
    return lambda: (restore(), mark.write_bytes(marked), mark_restored(Database(service.database_url)))


def dump(service, request):
    postgres, url = request.getfixturevalue("postgres"), service.database_url
    text = subprocess.check_output([postgres.program("pg_dump"), "--clean", url])
    return lambda: subprocess.run([postgres.program("psql"), url], input=text, check=True, capture_output=True)


def copy_to_a_file(service, request):
    postgres, url = request.getfixturevalue("postgres"), service.database_url
    copy_database(service.store.database, backup := Database(f"sqlite:///{service.folder}/backup.db"))

    def restore():
        postgres.drop(url)
        postgres.execute(f"CREATE DATABASE {url.rpartition('/')[2]}")
        copy_database(backup, Database(url))

    return restore


WAYS = [
    *(("sqlite", way) for way in (own_backup, file_copy, file_copy_on_a_new_machine, whole_folder, disk_snapshot)),
    *(("postgres", way) for way in (dump, copy_to_a_file)),
]
ONE_WAY_EACH = pytest.mark.parametrize(("database_url", "way"), [WAYS[0], WAYS[5]], indirect=["database_url"])


def apply_diff(service, restore):
    service.stop()
    restore()
    service.start()


def fate(service, cursor, cluster="prod"):
    reply = service.http.get(f"{service.url}/v1/clusters/{cluster}/events", params={"after": cursor})
    return [event["instance_id"] or event["type"] for event in reply.json()["items"]] if reply.is_success else 410


@pytest.mark.parametrize(("database_url", "way"), WAYS, indirect=["database_url"])
def test_a_cursor_gets_410_or_misses_nothing(serve, way, request):
    def write(cluster, *names):
        updates = [update for name in names for update in allocated(name)]
        service.http.post(f"{service.url}/v1/clusters/{cluster}/instance-updates", json={"updates": updates})

    service = serve(workers=False)
    write("prod", "kept-1", "kept-2")
    restore = way(service, request)
    write("prod", "lost")
    write("later", "lost")
    apply_diff(service, restore)
    for cluster in ("prod", "later"):
        write(cluster, "new-1", "new-2")
    assert fate(service, 1) == ["kept-2", "cluster.restored", "new-1", "new-2"]
    assert fate(service, 2) == ["cluster.restored", "new-1", "new-2"]
    assert (fate(service, 3), fate(service, 1, "later"), fate(service, 0, "later")) == (410, 410, ["new-1", "new-2"])

    tail = service.client.poll_events(after="latest", back=4)["items"]
    assert [event["instance_id"] for event in tail] == ["kept-2", None, "new-1", "new-2"]

    # The same backup again loses the numbers of the first restore too.
    lost_again = service.events()[-2]["id"]
    apply_diff(service, restore)
    write("prod", "a", "b", "c")
    assert fate(service, lost_again) == 410


def test_restarts_and_a_move_to_postgresql_skip_no_number(sqlite_url, postgres, tmp_path, request):
    for url, name in ((sqlite_url, "a"), (sqlite_url, "b"), (postgres.new_database(), "c")):
        if url != sqlite_url:
            copy_database(Database(sqlite_url), Database(url))
        request.addfinalizer((service := ThreadService(tmp_path, url, None, workers=False)).close)
        time.sleep(1.1)
        service.start().send(allocated(name))
        events = service.events()
        service.stop()
    assert [(event["id"], event["instance_id"]) for event in events] == [("1", "a"), ("2", "b"), ("3", "c")]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_backup_of_release_1_0_keeps_its_cursors_and_is_noticed_when_it_is_restored(serve):
    def put_back():
        put_in_place(ROOT / "tests/releases/1.0.0/nodekeeper.db", service)
        migrate(Database(service.database_url))

    service = serve(workers=False)
    service.stop()
    Path(f"{file_of(service)}-mark").unlink()
    apply_diff(service, put_back)
    last = int(service.client.get_cluster()["event_cursor"])
    service.send(allocated("lost"))
    assert (fate(service, last), service.events()[-1]["id"]) == (["lost"], str(last + 1))
    apply_diff(service, put_back)
    service.send(allocated("new"), allocated("newer"))
    assert (fate(service, last), fate(service, last + 1)) == (["cluster.restored", "new", "newer"], 410)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_mark_that_cannot_be_kept_or_whose_cluster_is_dropped_is_no_restore(serve, monkeypatch):
    monkeypatch.setattr(restores, "_RECHECK_SECONDS", 0)
    service = serve(config={"open_clusters": True})
    service.send(allocated("a"))
    service.http.post(f"{service.url}/v1/clusters/gone/instance-updates", json={"updates": allocated("b")})
    assert service.http.delete(f"{service.url}/v1/clusters/gone?force=true").is_success
    service.write(lambda change: change.db.execute(clusters.delete().where(clusters.c.name == "gone")), "gone", "any")
    service.send(allocated("b"))
    assert service.events("cluster.restored") == []

    (mark := Path(f"{file_of(service)}-mark")).unlink()
    mark.mkdir()
    for name in "cde":
        service.send(allocated(name))
    assert len(service.events("cluster.restored")) == 1


@ONE_WAY_EACH
def test_a_machine_is_installed_though_it_remembers_later_attempts(serve, way, request):
    service = serve({"runner": "local", "install": {"commands": ["true"], "max_attempts": 1}})
    restore = way(service, request)
    for operation in service.send(installing("other"), installing("a")):
        service.reaches(operation, "succeeded")
    apply_diff(service, restore)
    service.reaches(*service.send(installing("a")), "succeeded")


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_running_replicas_meet_a_restored_database_that_lacks_a_cluster(serve, gcs, request):
    service = serve(config={"clusters": {"other": {}}})
    restore = dump(service, request)
    gcs.add_node(node_id("a"), resources={"GPU": 2})
    service.reload({"clusters": {"other": {}, "prod": {"gcs_address": gcs.address}}})
    service.send(running("a"))
    eventually(lambda: service.client.get_resources()["total"])
    restore()

    def is_known_again():
        try:
            return service.client.get_resources()["total"] == {"GPU": 2} and not list(service.client.list_instances())
        except ApiError as error:
            assert error.status in (404, 503)

    eventually(is_known_again)
