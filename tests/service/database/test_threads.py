import asyncio
import sys
import threading
from functools import partial

import pytest

from schemas import courtesy
from service.config.model import Config
from service.database import threads as threads_module
from service.database.engine import Database
from service.database.haste import Haste
from service.database.store import Store
from service.database.threads import Threads


@pytest.fixture
def endless_turns(monkeypatch):
    monkeypatch.setattr(threads_module, "_TURN_SECONDS", 3_600)


@pytest.fixture
def stuck():
    yield (event := threading.Event())
    event.set()


async def started(*works):
    tasks = [asyncio.create_task(work) for work in works]
    await asyncio.sleep(0.01)
    return tasks


def run(scenario):
    return asyncio.run(asyncio.wait_for(scenario(), 20))


@pytest.mark.parametrize(
    ("patience", "order"),
    [(3_600, ["preemption", "urgent", "ordinary"]), (0, ["preemption", "ordinary", "urgent"])],
)
def test_a_preemption_waits_for_no_turn_and_urgent_work_overtakes_for_a_while(
    endless_turns, stuck, monkeypatch, patience, order
):
    monkeypatch.setattr(threads_module, "_PATIENCE_SECONDS", patience)

    async def scenario():
        threads, done = Threads("test", 4, lambda: 1), []
        waiting = await started(
            threads.run(stuck.wait, "ordinary"),
            *(threads.run(partial(done.append, priority), priority) for priority in ("ordinary", "urgent")),
        )
        await threads.run(partial(done.append, "preemption"), "preemption")
        stuck.set()
        await asyncio.gather(*waiting)
        return done

    assert run(scenario) == order


def test_work_that_is_stuck_lets_others_by_until_only_the_thread_for_preemptions_is_left(stuck):
    async def scenario():
        threads = Threads("test", 4, lambda: 1)
        waiting = await started(*(threads.run(stuck.wait, "urgent") for _ in range(2)))
        assert await threads.run(lambda: "passed", "ordinary") == "passed"
        waiting += await started(*(threads.run(stuck.wait, "urgent") for _ in range(5)))
        await asyncio.sleep(0.5)
        assert await threads.run(lambda: "passed", "preemption") == "passed"
        stuck.set()
        await asyncio.gather(*waiting)

    run(scenario)


def test_the_search_for_due_work_gets_a_reader_while_all_the_others_are_stuck(stuck, sqlite_url):
    async def scenario():
        store, inside = Store(Database(sqlite_url), Config()), []
        waiting = await started(*(store.query(lambda _: (inside.append(1), stuck.wait())) for _ in range(6)))
        while len(inside) < 3:
            await asyncio.sleep(0.01)
        assert await store.query(lambda _: "passed", "urgent") == "passed"
        stuck.set()
        await asyncio.gather(*waiting)
        await store.close()

    run(scenario)


def test_threads_switch_faster_during_a_preemption_and_only_then(sqlite_url):
    async def scenario():
        store, usual = Store(Database(sqlite_url), Config()), sys.getswitchinterval()
        store.haste = Haste()
        assert await store.write("prod", lambda _: sys.getswitchinterval()) == usual
        await store.write("prod", lambda _: None, priority="preemption")
        assert sys.getswitchinterval() < usual / 10
        while sys.getswitchinterval() < usual / 2:
            await asyncio.sleep(0.01)
        await store.close()

    run(scenario)


def test_only_ordinary_reads_stand_aside_and_only_until_the_preemption_is_committed(sqlite_url, stuck, monkeypatch):
    monkeypatch.setattr(courtesy, "_WORK_SECONDS", 0)
    monkeypatch.setattr(courtesy, "_WAIT_SECONDS", 30)

    def work(_):
        courtesy.stand_aside()
        return courtesy.calm.is_set()

    async def scenario():
        store, usual = Store(Database(sqlite_url), Config()), sys.getswitchinterval()
        store.haste = Haste()
        notice, read = await started(
            store.write("prod", lambda _: stuck.wait() and work(_), priority="preemption"), store.query(work)
        )
        assert await store.query(work, "urgent") is False
        # Longer than haste lingers.
        await asyncio.sleep(0.3)
        assert not read.done() and sys.getswitchinterval() < usual / 10
        stuck.set()
        assert (await notice, await read) == (False, True)
        while sys.getswitchinterval() < usual / 2:
            await asyncio.sleep(0.01)
        await store.close()

    run(scenario)


def test_long_work_goes_on_beside_a_preemption_that_does_not_end(monkeypatch):
    monkeypatch.setattr(courtesy, "calm", threading.Event())
    monkeypatch.setattr(courtesy, "_WORK_SECONDS", 0)
    assert courtesy.courteously(lambda: courtesy.stand_aside() or "done") == "done"


def test_work_that_fails_or_is_given_up_frees_its_place(endless_turns, stuck):
    async def scenario():
        threads = Threads("test", 2, lambda: 1)
        for task in await started(threads.run(stuck.wait, "urgent"), threads.run(stuck.wait, "urgent")):
            task.cancel()
        with pytest.raises(ZeroDivisionError):
            await threads.run(lambda: 1 / 0, "ordinary")
        return await threads.run(lambda: "passed", "ordinary")

    assert run(scenario) == "passed"


def test_a_preemption_is_not_held_up_by_its_own_clusters_wait_for_a_turn(endless_turns, stuck, postgres_url):
    async def scenario():
        store, done = Store(Database(postgres_url), Config()), []
        await store.write("first", lambda _: None)
        waiting = await started(*(store.write(f"other-{number}", lambda _: stuck.wait()) for number in range(8)))
        waiting += await started(store.write("prod", lambda _: done.append("update")))
        await store.write("prod", lambda _: done.append("notice"), priority="preemption")
        assert done == ["notice"]
        stuck.set()
        await asyncio.gather(*waiting)
        await store.close()
        return done

    assert run(scenario) == ["notice", "update"]


@pytest.mark.parametrize(("round_trip", "at_once"), [(0.0001, 2), (0.0013, 5)])
def test_more_writes_run_at_once_when_the_database_is_far(
    endless_turns, stuck, postgres_url, monkeypatch, round_trip, at_once
):
    async def scenario():
        store, inside = Store(Database(postgres_url), Config()), []
        await store.write("first", lambda _: None)
        assert 0 < store.database.round_trip_seconds < 5
        fixed = property(lambda _: round_trip, lambda *_: None)
        monkeypatch.setattr(Database, "round_trip_seconds", fixed, raising=False)

        def work(change):
            inside.append(change.cluster)
            stuck.wait()

        waiting = await started(*(store.write(f"c{number}", work) for number in range(8)))
        while len(inside) < at_once:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.3)
        running = len(inside)
        stuck.set()
        await asyncio.gather(*waiting)
        await store.close()
        return running

    assert run(scenario) == at_once
