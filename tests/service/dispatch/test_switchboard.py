"""A notice reaches its agent while the service is so busy that nothing else gets a turn."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict

import pytest

from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.base.service_calls import HEAD_HEADER
from nodekeeper.seam.wire import Poll
from service.dispatch import switchboard
from tests.rigs.agent import greeting
from tests.rigs.updates import node_id, running
from tests.rigs.waiting import eventually


@pytest.fixture(autouse=True)
def attached(service, monkeypatch):
    monkeypatch.setattr(switchboard, "_HURRY_SECONDS", 3_600)
    (client := HeadClient(service.url, "prod")).greet(greeting())
    client.send_updates(running("a"))


@contextmanager
def overloaded(service):
    writers = service.store._writers

    async def allow(at_once):
        writers._at_once = at_once
        writers._admit()

    usual = writers._at_once
    with ThreadPoolExecutor() as background:
        service.run(allow(lambda: 0))
        try:
            yield background
        finally:
            service.run(allow(usual))


def poll(service, mark=""):
    body = asdict(Poll(mark, [], 20, 0.1, 0))
    return service.http.post("/agent/poll", json=body, headers={HEAD_HEADER: "first"}).raise_for_status().json()


def warn(service):
    service.client.send_interruption({"cloud_instance_id": "vm-a", "kind": "preemption"})


def a_look_is_queued(service):
    return any(lane.waiting("urgent") for lane in list(service.store._lanes.values()))


def drained(polling):
    return [claim["work"]["node_id"] for claim in polling.result(20)["claims"]]


def test_a_poll_that_sleeps_gets_the_drain(service):
    mark = poll(service)["mark"]
    with ThreadPoolExecutor() as background:
        polling = background.submit(poll, service, mark)
        eventually(lambda: service.runtime.switchboard._lines)
        with overloaded(service):
            warn(service)
            assert drained(polling) == [node_id("a")]


def test_a_poll_that_waits_for_its_turn_gets_the_drain(service):
    with overloaded(service) as background:
        polling = background.submit(poll, service)
        eventually(lambda: a_look_is_queued(service))
        warn(service)
        assert drained(polling) == [node_id("a")]


def test_a_poll_that_comes_just_after_the_notice_gets_the_drain(service):
    with overloaded(service) as background:
        warn(service)
        assert drained(background.submit(poll, service)) == [node_id("a")]


def test_later_polls_wait_their_turn_again(service, monkeypatch):
    warn(service)
    monkeypatch.setattr(switchboard, "_HURRY_SECONDS", 0)
    eventually(lambda: not service.runtime.switchboard._warned_at)
    with overloaded(service) as background:
        polling = background.submit(poll, service)
        assert eventually(lambda: a_look_is_queued(service))
    assert drained(polling) == [node_id("a")]
