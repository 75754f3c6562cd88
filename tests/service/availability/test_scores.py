import pytest

from nodekeeper import Client
from tests.rigs.updates import allocated, installing, joined, launch_failed, launched, requested, update
from tests.rigs.waiting import eventually


def scores(client, at=None):
    return {item["node_type"]: item for item in client.get_availability(at=at)["items"]}


def timed_out(name, node_type, at):
    return [*launched(name, node_type, occurred_at=at - 5)[:3], update(name, "ALLOCATION_TIMEOUT", occurred_at=at)]


@pytest.fixture
def pair(serve):
    types = {"A": {"pool": "zone-a"}, "B": {"pool": "zone-b"}, "private": {}}
    other = {"node_types": {"also-A": {"pool": "zone-a"}, "private": {}}}
    service = serve({"node_types": types}, config={"clusters": {"other": other}}, workers=False)
    with Client(service.url, "other") as neighbour:
        yield service, neighbour


def test_a_failure_that_names_no_type_lowers_its_pool_in_every_cluster_and_no_other(pair):
    service, neighbour = pair
    prior = service.client.get_availability()["prior"]
    service.send(launch_failed("a", "A"), launch_failed("p", "private"))
    ours, theirs = scores(service.client), scores(neighbour)
    assert next(iter(ours)) == "B" and ours["B"]["score"] == pytest.approx(prior)
    assert ours["A"]["score"] < prior and theirs["also-A"]["score"] < prior
    assert theirs["private"]["score"] == pytest.approx(prior)
    assert (ours["A"]["cause"], ours["A"]["recovery"], ours["A"]["recency"]) == ("launch", 0, 1)
    service.stop()
    assert scores(service.start().client)["A"]["counts"]["failures"] == 1


def test_fifty_failures_of_one_launch_count_once_for_each_type(service):
    for half in range(2):
        service.send(
            *(launch_failed(f"a{half}-{n}", "A", "one") for n in range(25)), launch_failed(f"b{half}", "B", "one")
        )
    now = scores(service.client, service.now() + 300)
    assert now["A"]["counts"]["failures"] == now["B"]["counts"]["failures"] == 1
    assert now["A"]["recovery"] == pytest.approx(0.5, abs=0.05)


def test_a_late_success_of_an_older_launch_does_not_clear_a_failure_and_a_newer_one_does(service):
    service.send(requested("early"), launch_failed("bad"), allocated("early"), joined("early"))
    late = scores(service.client)["gpu"]
    assert (late["recovery"], late["counts"]["successes"]) == (0, 1) and late["score"] < 0.1
    service.send(launched("newer"))
    service.send(launch_failed("stale", occurred_at=service.now() - 3600))
    cleared = scores(service.client)["gpu"]
    assert (cleared["recovery"], cleared["cause"]) == (1, None) and cleared["score"] > 0.9


def test_recovery_waits_ten_seconds_and_its_window_doubles_to_2400(service):
    start = round(service.now()) - 100
    for count, window in enumerate((600, 1200, 2400, 2400)):
        service.send(launch_failed(f"i{count}", occurred_at=(at := start + count)))
        recoveries = [scores(service.client, at + age)["gpu"]["recovery"] for age in (9, 60, window, 9999)]
        assert recoveries == [0, pytest.approx(60 / window), 1, 1]


def test_recency_is_rays_formula(service):
    now = round(service.now())
    service.send(timed_out("a", "A", now - 100), timed_out("b", "B", now - 10))
    assert {name: item["recency"] for name, item in scores(service.client).items()} == {
        "A": 1 - (now - 100) / (now - 10),
        "B": 0,
    }
    service.send(allocated("c", "A"), joined("c"))
    assert scores(service.client)["A"]["recency"] < 1
    service.send(allocated("d", "A"), joined("d", instance_type="A"))
    assert scores(service.client)["A"]["recency"] == 1


def test_a_type_whose_nodes_are_preempted_ranks_below_one_whose_nodes_survive(service):
    service.send(*(launched(f"{kind}{n}", kind) for kind in ("fragile", "sturdy") for n in range(5)))
    for n in range(5):
        service.advance(45)
        service.client.send_interruption({"cloud_instance_id": f"vm-fragile{n}", "kind": "preemption"})
    for later in (0, 3600):
        assert list(scores(service.client, service.now() + later)) == ["sturdy", "fragile"]
    assert scores(service.client)["fragile"]["cause"] == "preemption"


def test_failed_installs_lower_a_type_in_its_own_cluster_until_an_operator_resets_it(pair):
    service, neighbour = pair
    for n in range(4):
        service.send(requested(f"i{n}", "A"), installing(f"i{n}", "A"), [update(f"i{n}", "RAY_INSTALL_FAILED")])
    lowered, prior = scores(service.client)["A"], service.client.get_availability()["prior"]
    assert lowered["cause"] == "install" and "install" in lowered["reason"] and lowered["score"] < prior / 2
    assert scores(neighbour)["also-A"]["score"] == pytest.approx(prior)
    assert [(item["kind"], item["node_type"]) for item in service.client.list_problems()] == [("install_failing", "A")]
    assert service.client.reset_node_type("A")["score"] == pytest.approx(prior)
    assert list(service.client.list_problems()) == []


def test_a_block_lasts_until_its_time_or_until_it_is_lifted(pair):
    service, neighbour = pair
    blocked = service.client.block_node_type("A", until=service.now() + 60, reason="bad driver")
    assert (blocked["score"], blocked["recovery"], blocked["cause"]) == (0, 0, "blocked") and "bad driver" in blocked[
        "reason"
    ]
    assert scores(service.client, service.now() + 61)["A"]["score"] > 0 and scores(neighbour)["also-A"]["score"] > 0
    assert service.client.unblock_node_type("A")["score"] > 0
    assert service.http.post("/availability/unheard-of/reset").status_code == 404


def test_history_keeps_earlier_scores_and_counts(serve):
    service = serve({"node_types": {"gpu": {}}})
    eventually(lambda: len(service.client.get_history()["items"]) == 2)
    service.send(launch_failed("a"), allocated("b"))
    first, *_, last = service.client.get_history()["items"]
    assert first["scores"]["gpu"] > last["scores"]["gpu"]
    assert (first["instances"], last["instances"]) == (
        [],
        [{"instance_type": "gpu", "status": "ALLOCATED", "count": 1}],
    )
    service.advance(7200)
    assert len(service.client.get_history()["items"]) >= 2
