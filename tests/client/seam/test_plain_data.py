"""Every message between the service and its executor is put through JSON, as it would be on a network."""

import inspect
from collections import Counter
from typing import get_type_hints

import pytest
from pydantic import TypeAdapter

from nodekeeper.executor.worker import Worker
from nodekeeper.seam.claims import Claim
from nodekeeper.seam.desk import Desk
from service.dispatch.desk import DirectDesk
from tests.rigs.fake_ray import FakeRay
from tests.rigs.updates import installing, joined, node_id, running, stop_requested
from tests.rigs.waiting import eventually

CALLS = [name for name in vars(Desk) if not name.startswith("_")]


def through_json(value, kind):
    adapter = TypeAdapter(kind)
    copy = adapter.validate_json(adapter.dump_json(value, warnings="error"))
    assert copy == value
    return copy


@pytest.fixture
def wire(monkeypatch):
    """Counts the calls that came through whole."""
    passed = Counter()

    def wrap(name):
        call, (*kinds, answer) = getattr(DirectDesk, name), get_type_hints(getattr(Desk, name)).values()
        assert inspect.signature(call).parameters.keys() == inspect.signature(getattr(Desk, name)).parameters.keys()

        async def wired(desk, *arguments):
            result = through_json(await call(desk, *map(through_json, arguments, kinds)), answer)
            passed[name] += 1
            return result

        monkeypatch.setattr(DirectDesk, name, wired)

    for name in CALLS:
        wrap(name)
    start = Worker.start
    monkeypatch.setattr(Worker, "start", lambda worker, claim, at: start(worker, through_json(claim, Claim), at))
    return passed


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_every_kind_of_work_is_done_through_json_alone(wire, serve, gcs, sshd, monkeypatch):
    FakeRay().stand_in(monkeypatch)
    gcs.restart("session")
    gcs.add_node(node_id("a"))
    gcs.job_requests(({"CPU": 0.5}, 2))
    service = serve({"gcs_address": gcs.address, "ssh": sshd.config, "install": {"commands": ["echo done"]}})
    client = service.client
    client.report_autoscaler({"node_types": {"gpu": {"resources": {"GPU": 1, "CPU": 4.5}, "labels": {"zone": "a"}}}})

    (install,) = service.send(installing("b", address="127.0.0.1"))
    eventually(lambda: wire["has_joined"] and wire["renew"])
    service.send(joined("b"))
    assert service.reaches(install, "succeeded")["attempts"][0]["output"] == "done\n"

    service.reaches(*service.send(running("a"), stop_requested("a")), "succeeded")
    client.put_resource_request("job", shapes=[{"resources": {"GPU": 1}, "label_selector": {"zone": "a"}}])
    eventually(lambda: gcs.bundles() == [({"CPU": 0.5}, 2), ({"GPU": 1}, 1)])

    client.put_worker_group("g", 2)
    eventually(lambda: len(client.get_worker_group("g")["workers"]) == 2)
    client.delete_worker_group("g")
    eventually(lambda: client.get_worker_group("g")["state"] == "stopped")
    gcs.stop()
    eventually(lambda: not client.get_cluster()["gcs"]["reachable"])
    assert set(wire) == set(CALLS)
