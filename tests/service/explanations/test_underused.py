"""Machines whose work holds little of them: as waste, and as a problem."""

import subprocess

import pytest

from tests.rigs.nodes import busy, show_nodes
from tests.rigs.service import COMMAND
from tests.rigs.updates import restarted, running

_GPUS, _CPUS, _SMALL = {"CPU": 48, "GPU": 4, "memory": 2**37}, {"CPU": 192}, {"CPU": 8}


@pytest.fixture
def start(serve):
    def started(*nodes, min_workers=0, minutes=40, **cluster):
        cluster |= {"node_types": {"gpu": {"hourly_cost": 6}}, "gcs_address": "127.0.0.1:1"}
        service = serve(cluster, workers=False)
        service.send(*(running(node.cloud_instance_id.removeprefix("vm-")) for node in nodes))
        show_nodes(service, *nodes)
        # A GCS poller repeats itself every ten minutes.
        for _ in range(minutes // 10):
            service.advance(600)
            show_nodes(service, *nodes)
        report(service, min_workers=min_workers)
        return service

    return started


def report(service, *moves, min_workers=0):
    types = {"gpu": {"resources": _GPUS, "min_workers": min_workers}}
    service.client.report_autoscaler({"node_types": types, "moves": list(moves)})


def problems(service):
    return [problem for problem in service.client.list_problems() if problem["kind"] == "underused_machine"]


def test_waste_lists_underused_machines_with_their_owners_apart_from_the_idle(start):
    service = start(
        busy("gpus", _GPUS, {"CPU": 1}, vision=1),
        busy("cpus", _CPUS, {"CPU": 3, "marker": 1}, etl=2, speech=1),
        busy("no-gpu-used", _GPUS, {"CPU": 24}, etl=1),
        busy("two-gpus", _GPUS, {"CPU": 2, "GPU": 2}, vision=2),
        busy("by-memory", _GPUS, {"CPU": 1, "memory": 2**37}, etl=1),
        busy("head", _CPUS, {"CPU": 1}, is_head=True, etl=1),
        minutes=60,
    )
    service.send(restarted("gpus", "found-again"))
    waste = service.client.get_waste()
    assert (waste["items"], waste["total"]) == ([], 0)
    assert [(one["instance_id"], one["owners"], one["used"], one["cost"]) for one in waste["underused"]] == [
        ("cpus", ["etl", "speech"], {"CPU": 3}, pytest.approx(6 * 189 / 192, rel=0.03)),
        ("found-again", ["vision"], {"CPU": 1}, pytest.approx(6 * 47 / 48, rel=0.03)),
        ("no-gpu-used", ["etl"], {"CPU": 24}, pytest.approx(3, rel=0.03)),
    ]
    first = service.client.get_waste(limit=2)
    assert (len(first["underused"]), first["next_cursor"]) == (2, "2")
    assert first["underused_total"] == pytest.approx(14.8, rel=0.03)
    text = subprocess.check_output([COMMAND, "costs", "--url", service.url, "-c", "prod"], text=True)
    (line,) = (line for line in text.splitlines() if "vm-gpus" in line)
    assert all(part in line for part in ("vision", "1/48 CPU, 0/4 GPU", "5.88"))


def test_a_lasting_one_is_a_problem_that_says_what_holds_its_move_until_that_is_under_way(start):
    service = start(node := busy("a", _GPUS, {"CPU": 1}, vision=1), minutes=20)
    assert problems(service) == []
    service.advance(700)
    show_nodes(service, node)
    (problem,) = problems(service)
    assert "vision holds 1 of 48 CPU and 0 of 4 GPU." in problem["detail"]
    assert problem["cost"] == pytest.approx(6 * 1_900 / 3_600 * 47 / 48, rel=0.05)
    assert service.client.get_cluster()["problems"]["underused_machine"] == 1
    move = {"kind": "consolidate", "cloud_instance_id": "vm-a", "hourly_saving": 5}
    report(service, move | {"held_by": "no_restart"})
    (problem,) = problems(service)
    assert problem["detail"].endswith("A move would save 5 an hour, but Ray would not restart work on it.")
    assert "max_restarts" in problem["remedy"]
    assert service.client.get_waste()["underused"][0]["held_by"] == "no_restart"
    report(service, move)
    assert problems(service) == []


def test_a_machine_that_fills_up_starts_afresh(start):
    service = start(little := busy("a", _CPUS, {"CPU": 3}, etl=3))
    show_nodes(service, busy("a", _CPUS, {"CPU": 100}, etl=100))
    assert service.client.get_waste()["underused"] == []
    show_nodes(service, little)
    assert (len(service.client.get_waste()["underused"]), problems(service)) == (1, [])


@pytest.mark.parametrize("keeper", ["min_workers", "spare", "request", "tail"])
def test_a_machine_that_is_kept_on_purpose_or_is_the_last_small_one_is_no_problem(start, keeper):
    nodes = [busy(name, _SMALL if keeper == "tail" else _GPUS, {"CPU": 1}, etl=1) for name in "abc"]
    settings = {"min_workers": {"min_workers": 1}, "spare": {"steering": {"spare": {"GPU": 4}}}}
    service = start(*nodes, **settings.get(keeper, {}))
    if keeper == "request":
        service.client.put_resource_request("job", [{"GPU": 4}], ttl_seconds=3_600)
    assert (len(problems(service)), len(service.client.get_waste()["underused"])) == (2, 3)
