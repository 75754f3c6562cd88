import time

import pytest

from nodekeeper import Client
from service.database.change import read_counters
from service.database.store import Store
from tests.rigs.ports import free_port
from tests.rigs.timers import QUICK
from tests.rigs.updates import launch_failed, launched, running, update
from tests.rigs.waiting import eventually


def settle(service, cluster="prod"):
    """Returns how far off the cluster's next visit is, once the visits for its latest news are over."""

    def pause():
        return service.run(service.store.read(cluster, read_counters)).due_at - service.now()

    return eventually(lambda: (seconds := pause()) > 5 * QUICK.review and seconds)


@pytest.mark.parametrize("hooked", [False, True])
def test_nothing_at_all_is_read_or_written_for_an_idle_cluster(serve, monkeypatch, hooked):
    hooks = [{"name": "idle", "url": f"http://127.0.0.1:{free_port()}"}] * hooked
    service = serve({}, config={"webhooks": hooks})
    service.send(running("a"))
    assert settle(service) > 3_000
    touched = []
    for door in ("read", "write"):
        call = getattr(Store, door)
        monkeypatch.setattr(
            Store, door, lambda *given, call=call, **more: touched.append(given) or call(*given, **more)
        )
    time.sleep(3 * QUICK.review)
    assert touched == []
    service.send(running("b"))
    eventually(lambda: len(touched) > 1)


def test_the_end_of_a_rest_is_announced_with_no_write_to_bring_it_on(serve):
    service = serve({})
    service.send(launch_failed("a"))
    settle(service)
    service.advance(61)
    eventually(lambda: [event["data"]["state"] for event in service.events("steering.changed")] == ["resting", "open"])


def test_a_failure_in_a_shared_pool_is_announced_in_an_idle_cluster_that_names_it(serve):
    cluster = {"node_types": {"gpu": {"pool": "zone-a"}}}
    service = serve(cluster, config={"clusters": {"other": cluster}})
    settle(service)
    with Client(service.url, "other") as other:
        other.send_updates(launch_failed("a"))
    assert eventually(lambda: service.events("steering.changed"))[0]["data"]["state"] == "resting"


def test_a_score_that_drifts_is_sampled_a_few_times_and_then_left_alone(serve):
    service = serve({})
    service.send(launched("a"))
    waited = 0
    while (pause := settle(service)) < 2_400:
        service.advance(pause)
        waited += pause
    *samples, _now = service.client.get_history(seconds=waited + 600)["items"]
    scores = [sample["scores"]["gpu"] for sample in samples if sample["scores"]]
    assert 2 <= len(scores) <= 6 and scores == sorted(scores, reverse=True) and scores[0] - scores[-1] >= 0.05


def test_a_launch_that_hung_while_the_adapter_was_silent_counts_once_it_is_back(serve):
    service = serve({})
    service.client.report_autoscaler({})
    service.send(launched("a")[:2])
    service.advance(400)
    assert settle(service) > 1_000
    service.client.report_autoscaler({})
    service.advance(11)
    eventually(lambda: "launches_failing" in service.client.get_cluster()["problems"])


def test_retention_reaches_a_cluster_in_which_nothing_happens(serve):
    service = serve({})
    service.send(launch_failed("a"))
    service.advance(15 * 86_400)
    eventually(lambda: not list(service.client.list_instances()))


def test_a_pod_that_turns_out_unschedulable_in_a_quiet_cluster_is_announced(serve):
    service = serve({})
    service.client.report_autoscaler({"node_types": {"gpu": {}}, "unschedulable": {}})
    service.send(launched("a")[:3])
    assert settle(service) > 3_000
    service.client.report_autoscaler({"node_types": {"gpu": {}}, "unschedulable": {"vm-a": "0/3 nodes are available"}})
    assert eventually(lambda: service.events("steering.changed"))[0]["data"]["state"] == "resting"


def test_a_snapshot_that_changes_no_status_is_sampled_too(serve):
    service = serve({})
    service.client.send_snapshot([update("a", "RAY_RUNNING")])
    settle(service)
    service.client.send_snapshot([update("a", "RAY_RUNNING", instance_type="gpu")])
    eventually(lambda: service.client.get_history()["items"][-2]["instances"][0]["instance_type"] == "gpu")
