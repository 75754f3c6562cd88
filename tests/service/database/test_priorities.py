import asyncio
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from service.config.model import Config
from service.database import priorities
from service.database.engine import Database
from service.database.store import Store
from service.database.threads import Threads
from service.events.queries import events_after


@pytest.fixture
def stuck():
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def no_ageing(monkeypatch):
    monkeypatch.setattr(priorities, "_AGED_SECONDS", 3_600)


async def started(*works):
    tasks = [asyncio.create_task(work) for work in works]
    await asyncio.sleep(0.01)
    return tasks


def run(scenario):
    return asyncio.run(asyncio.wait_for(scenario(), 30))


@asynccontextmanager
async def opened(url):
    store = Store(Database(url), Config())
    await store.write("first", lambda _: None)
    yield store
    await store.close()


@pytest.mark.parametrize(
    ("aged_after", "ordinary_seconds", "order"), [(3_600, 1, "UUUUooo"), (0, 0.5, "oUoUoUU"), (0, 1.5, "oUUoUUo")]
)
def test_urgent_work_goes_first_until_ordinary_work_has_aged_and_then_each_gets_as_long(
    monkeypatch, aged_after, ordinary_seconds, order
):
    monkeypatch.setattr(priorities, "_AGED_SECONDS", aged_after)
    monkeypatch.setattr(priorities, "time", clock := SimpleNamespace(monotonic=lambda: clock.now, now=1))
    queues, done = priorities.TwoQueues(), ""
    for name in ("o1", "o2", "o3", "U1", "U2", "U3", "U4"):
        queues.add(name, "urgent" if "U" in name else "ordinary")
    clock.now += 1
    while queues:
        (name,) = queues.choose(1)
        queues.discard(name)
        done, clock.now = done + name[0], clock.now + (1 if "U" in name else ordinary_seconds)
    assert done == order


def test_work_that_fails_or_is_given_up_frees_its_thread(stuck):
    async def scenario():
        threads = Threads("test", 1)
        for task in await started(threads.run(stuck.wait, "urgent"), threads.run(stuck.wait, "urgent")):
            task.cancel()
        stuck.set()
        with pytest.raises(ZeroDivisionError):
            await threads.run(lambda: 1 / 0, "ordinary")
        return await threads.run(lambda: "passed", "ordinary")

    assert run(scenario) == "passed"


def test_an_endless_stream_of_urgent_writes_does_not_starve_another_clusters_update(database_url):
    async def scenario():
        async def beat(cluster):
            while True:
                await store.write(cluster, lambda _: None, priority="urgent")

        async with opened(database_url) as store:
            beats = await started(*(beat(f"c{number}") for number in range(128)))
            result = await store.write("quiet", lambda _: "stored")
            for task in beats:
                task.cancel()
            return result

    assert run(scenario) == "stored"


def test_a_notice_waits_for_the_write_under_way_which_runs_once_and_passes_those_that_are_queued(
    no_ageing, stuck, database_url
):
    ran, begun = [], threading.Event()

    def large(change):
        ran.append("large")
        change.emit("demand.overwritten", {})
        begun.set()
        stuck.wait()

    async def scenario():
        async with opened(database_url) as store:
            waiting = await started(store.write("prod", large))
            await asyncio.to_thread(begun.wait, 20)
            waiting += await started(
                store.write("prod", lambda _: ran.append("update")),
                store.write("prod", lambda _: ran.append("notice"), priority="urgent"),
            )
            stuck.set()
            await asyncio.gather(*waiting)
            return len((await store.read("prod", lambda view: events_after(view, None, 10))).items)

    assert (run(scenario), ran) == (1, ["large", "notice", "update"])


def test_a_notice_gets_the_last_thread_though_other_clusters_are_stuck_and_its_own_has_a_queue(
    no_ageing, stuck, postgres_url
):
    ran, last_thread = [], threading.Event()

    async def scenario():
        async with opened(postgres_url) as store:
            others = range(store._writers._size - 1)
            held = await started(*(store.write(f"stuck-{number}", lambda _: stuck.wait()) for number in others))
            waiting = await started(
                store.write("last", lambda _: last_thread.wait(20), priority="urgent"),
                store.write("other", lambda _: ran.append("other")),
                store.write("prod", lambda _: ran.append("update")),
            )
            waiting += await started(store.write("prod", lambda _: ran.append("notice"), priority="urgent"))
            last_thread.set()
            await waiting[-1]
            passed = list(ran)
            stuck.set()
            await asyncio.gather(*held, *waiting)
            return passed

    assert run(scenario) == ["notice"]
