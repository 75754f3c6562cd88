"""A notice reaches its agent whenever that polls."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.base.service_calls import HEAD_HEADER
from nodekeeper.protocol.wire import Poll
from tests.rigs.agent import greeting
from tests.rigs.updates import node_id, running
from tests.rigs.waiting import eventually


@pytest.fixture(autouse=True)
def attached(service):
    (client := HeadClient(service.url, "prod")).greet(greeting())
    client.send_updates(running("a"))


def poll(service, mark=""):
    body = asdict(Poll(mark, [], 20, 0.1, 0))
    return service.http.post("/agent/poll", json=body, headers={HEAD_HEADER: "first"}).raise_for_status().json()


def warn(service):
    service.client.send_interruption({"cloud_instance_id": "vm-a", "kind": "preemption"})


def drained(reply):
    return [claim["work"]["node_id"] for claim in reply["claims"]]


def test_a_poll_that_sleeps_gets_the_drain(service):
    mark = poll(service)["mark"]
    with ThreadPoolExecutor() as background:
        polling = background.submit(poll, service, mark)
        eventually(lambda: service.runtime.agent_polls._open_polls)
        warn(service)
        assert drained(polling.result(20)) == [node_id("a")]


def test_a_poll_that_comes_after_the_notice_gets_the_drain(service):
    warn(service)
    assert drained(poll(service)) == [node_id("a")]
