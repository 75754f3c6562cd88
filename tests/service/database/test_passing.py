"""On SQLite, other clusters' writes are committed in the pauses of a large one."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from schemas.instances import Snapshot
from service.clusters.facts import Totals
from service.config.model import Config
from service.database import commit
from service.database.engine import Database
from service.database.store import Store
from service.errors import ServiceError
from service.events.queries import events_after
from service.updates.instances import apply_snapshot
from tests.rigs.updates import allocated


@pytest.fixture(autouse=True)
def all_is_large(monkeypatch):
    monkeypatch.setattr(commit, "_LARGE_SECONDS", 0)


def note(change):
    change.emit("demand.overwritten", {})


def beside(url, large, *others):
    """The others are queued while the large write runs. Returns what ran, the results, and each cluster's events."""

    async def scenario():
        store, ran, begun, queued = Store(Database(url), Config()), [], threading.Event(), threading.Event()
        for cluster in ("large", "other"):
            await store.write(cluster, lambda _: None)

        def first(change):
            ran.append("large begins")
            begun.set()
            queued.wait(20)
            large(change)
            ran.append("large ends")

        def logged(name, work):
            return lambda change: (ran.append(name), work(change))[1]

        tasks = [asyncio.create_task(store.write("large", first))]
        await asyncio.to_thread(begun.wait, 20)
        for cluster, priority, work in others:
            tasks.append(asyncio.create_task(store.write(cluster, logged(priority, work), priority=priority)))
        await asyncio.sleep(0)
        queued.set()
        results = await asyncio.gather(*tasks, return_exceptions=True)
        pages = await store.read_each(["large", "other"], lambda view: events_after(view, None, 10_000))
        await store.close()
        return ran, [type(result) for result in results if result], [len(page.items) for page in pages]

    return asyncio.run(asyncio.wait_for(scenario(), 30))


def pausing(change):
    note(change)
    change.give_way()


def test_other_clusters_pass_a_snapshot_which_loses_none_of_its_work(sqlite_url):
    snapshot = Snapshot.model_validate({"instances": [allocated(f"n{number}")[0] for number in range(1_100)]})
    others = ("large", "ordinary", note), ("other", "urgent", note), ("other", "preemption", note)
    assert beside(sqlite_url, lambda change: apply_snapshot(change, snapshot), *others) == (
        ["large begins", "preemption", "urgent", "large ends", "ordinary"],
        [],
        [1_101, 2],
    )


def test_what_has_passed_stays_and_is_not_repeated_when_the_large_write_fails(sqlite_url):
    def failing(change):
        pausing(change)
        raise KeyError

    others = ("other", "ordinary", note), ("other", "preemption", lambda change: (note(change), 1 / 0))
    assert beside(sqlite_url, failing, *others) == (
        ["large begins", "preemption", "ordinary"],
        [KeyError, ZeroDivisionError],
        [0, 1],
    )


def storing(change):
    assert not Totals.load(change).resources
    Totals(resources={"CPU": 1}).save(change)
    pausing(change)


def test_a_write_that_has_stored_something_is_undone_rather_than_committed_in_part(sqlite_url):
    ran = ["large begins", "preemption", "large begins", "large ends"]
    assert beside(sqlite_url, storing, ("other", "preemption", note)) == (ran, [], [1, 1])


@pytest.mark.parametrize(
    ("cluster", "hold_up", "refuse", "expected"),
    [
        ("other", 60, 60, (["large begins", "large ends", "preemption"], [], [1, 1])),
        ("other", 0, 60, (["large begins", "preemption", "large begins", "large ends"], [], [1, 1])),
        ("other", 0, -1, (["large begins", "preemption"], [ServiceError], [0, 1])),
        ("large", 0, -1, (["large begins", "large ends", "preemption"], [], [2, 0])),
    ],
)
def test_a_write_that_has_given_way_enough_holds_up_another_clusters_warning_only_briefly(
    sqlite_url, monkeypatch, cluster, hold_up, refuse, expected
):
    for name, seconds in {"_GIVE_WAY_SECONDS": 0, "_HOLD_UP_SECONDS": hold_up, "_REFUSE_SECONDS": refuse}.items():
        monkeypatch.setattr(commit, name, seconds)
    assert beside(sqlite_url, storing, (cluster, "preemption", note)) == expected


@pytest.mark.parametrize(
    ("cluster", "priority", "hold_up", "expected"),
    [
        ("other", "drain", 0, ["large begins", "drain", "large begins", "large ends"]),
        ("other", "drain", 60, ["large begins", "large ends", "drain"]),
        ("large", "drain", 0, ["large begins", "large ends", "drain"]),
        ("other", "urgent", 0, ["large begins", "large ends", "urgent"]),
    ],
)
def test_any_drain_of_another_cluster_undoes_a_large_write_once_it_has_waited(
    sqlite_url, monkeypatch, cluster, priority, hold_up, expected
):
    monkeypatch.setattr(commit, "_HOLD_UP_SECONDS", hold_up)
    assert beside(sqlite_url, storing, (cluster, priority, note))[0] == expected


def test_giving_way_to_another_drain_uses_up_none_of_the_patience_for_a_notice(sqlite_url, monkeypatch):
    monkeypatch.setattr(commit, "_HOLD_UP_SECONDS", 0)
    seen = []

    def large(change):
        seen.append(change.give_way.args[0].gave_way_at)
        storing(change)

    beside(sqlite_url, large, ("other", "drain", note))
    beside(sqlite_url, lambda change: (Totals().save(change), large(change)), ("other", "preemption", note))
    assert [at is not None for at in seen] == [False, False, False, True]


def test_a_small_write_is_committed_without_the_large_one_that_joined_its_group(sqlite_url, monkeypatch):
    monkeypatch.setattr(commit, "_GROUP_SECONDS", 60)
    answered = threading.Event()

    def large(change):
        pausing(change)
        return answered.wait(10)

    async def scenario():
        store = Store(Database(sqlite_url), Config())
        small, later = (asyncio.create_task(store.write(*each)) for each in (("other", note), ("large", large)))
        small.add_done_callback(lambda _: answered.set())
        assert await later
        pages = await store.read_each(["large", "other"], lambda view: events_after(view, None, 10))
        await store.close()
        return [len(page.items) for page in pages]

    assert asyncio.run(scenario()) == [1, 1]


def test_one_large_write_does_not_pass_another(sqlite_url):
    ran = ["large begins", "ordinary", "large ends", "ordinary"]
    assert beside(sqlite_url, pausing, ("other", "ordinary", pausing)) == (ran, [], [1, 1])


def test_it_starts_again_if_another_process_has_written_in_its_pause(sqlite_url, monkeypatch):
    let_pass = commit.Committer._pass

    def and_another_process(*arguments):
        let_pass(*arguments)
        with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as connection, connection:
            connection.execute("UPDATE clusters SET version = version + 1")

    monkeypatch.setattr(commit.Committer, "_pass", and_another_process)
    ran = ["large begins", "preemption", "large begins", "large ends"]
    assert beside(sqlite_url, pausing, ("other", "preemption", note)) == (ran, [], [1, 1])
