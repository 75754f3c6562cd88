"""The service's side of steering: the advice, stand-ins, their return, and the record of decisions."""

import subprocess
from datetime import datetime

import pytest
import yaml

from nodekeeper import ApiError, Client
from nodekeeper.protocol.node_types import market_of
from service.steering.advice import announce_changes
from tests.rigs.service import COMMAND
from tests.rigs.updates import allocated, joined, launch_failed, launched, requested, running, update

_PRICES = {
    "small": {"market": "spot", "hourly_cost": 1},
    "medium": {"market": "Spot", "hourly_cost": 2},
    "steady": {"market": "On-Demand", "hourly_cost": 3},
}
_GPUS = {"small": 1, "medium": 2, "steady": 1}
_RETURNING = {"steering": {"return_to_spot": True}, "gcs_address": "127.0.0.1:1"}


def report(service, replaced=(), **changes):
    types = {name: {"resources": {"GPU": n}, "max_workers": 9, **changes.get(name, {})} for name, n in _GPUS.items()}
    service.client.report_autoscaler({"node_types": types, "replaced": list(replaced)})


@pytest.fixture
def start(serve):
    def started(**cluster):
        report(service := serve({"node_types": _PRICES, **cluster}, workers=False))
        return service

    return started


def refuse(service, node_type, words="InsufficientInstanceCapacity"):
    name = f"{node_type}-{service.now()}"
    service.send(requested(name, node_type), [update(name, "ALLOCATION_FAILED", details=words)])


def advice(service):
    return {item["node_type"]: item["steering"] for item in service.client.get_availability()["items"]}


def states(service):
    return {name: item["state"] for name, item in advice(service).items()}


def rest_of(service, node_type):
    return round(datetime.fromisoformat(advice(service)[node_type]["until"]).timestamp() - service.now(), -1)


def with_stand_ins(service, *names):
    refuse(service, "small")
    refuse(service, "medium")
    for name in names:
        service.send(launched(name, "steady"))
    return service


def returnable(service):
    return service.client.get_availability()["steering"]["returnable"]


@pytest.mark.parametrize(
    ("words", "rests"),
    [
        ("InsufficientInstanceCapacity", [60, 120, 240, 300]),
        ("VcpuLimitExceeded", [300, 600, 1_200, 1_800]),
        ("UnauthorizedOperation", [600, 1_200, 2_400, 3_600]),
    ],
)
def test_a_rest_grows_with_each_failure_by_its_cause_and_ends_by_itself(start, words, rests):
    service = start()
    for rest in rests:
        assert states(service) == {"small": "open", "medium": "open", "steady": "fallback"}
        refuse(service, "small", words)
        assert (states(service)["small"], rest_of(service, "small")) == ("resting", rest)
        service.advance(rest + 1)


def test_a_launch_that_works_ends_a_rest(start):
    refuse(service := start(), "small")
    service.send(launched("a", "small"))
    assert states(service)["small"] == "open"


def test_a_warning_rests_every_type_of_its_pool(start):
    service = start(node_types={**_PRICES, **{name: {**_PRICES[name], "pool": "zone"} for name in ("small", "medium")}})
    service.send(launched("a", "small"))
    service.client.send_interruption({"cloud_instance_id": "vm-a", "kind": "preemption"})
    assert (rest_of(service, "small"), rest_of(service, "medium")) == (300, 300)
    assert "taking such machines back" in advice(service)["medium"]["reason"]


def test_each_change_of_state_is_one_event_even_if_only_time_made_it(start):
    service = start()
    refuse(service, "small")
    refuse(service, "small")
    service.client.block_node_type("medium", reason="a bad image")
    assert "a bad image" in advice(service)["medium"]["reason"]
    service.advance(121)
    service.write(announce_changes)
    changes = [(event["data"]["node_type"], event["data"]["state"]) for event in service.events("steering.changed")]
    assert changes == [("steady", "fallback"), ("small", "resting"), ("medium", "blocked"), ("small", "open")]


@pytest.mark.parametrize("steady", [{"priority": 1}, {"resources": {"CPU": 4}}], ids=["ranked higher", "no GPU"])
def test_on_demand_is_no_fallback_where_spot_is_no_match(start, steady):
    report(service := start(), steady=steady)
    assert states(service)["steady"] == "open"


@pytest.mark.parametrize(("ratio", "too_dear"), [(2.9, True), (3, False)])
def test_a_stand_in_may_cost_only_so_much_more(start, ratio, too_dear):
    steady = advice(start(steering={"max_price_ratio": ratio}))["steady"]
    assert (steady["too_dear"], "3 times as much as" in steady["reason"]) == (too_dear, too_dear)


@pytest.mark.parametrize(
    ("cloud", "node_config", "market"),
    [
        ("aws", {"InstanceMarketOptions": {"MarketType": "spot"}}, "spot"),
        ("aws", {"InstanceType": "g5.xlarge", "TagSpecifications": [{"Tags": [{"Value": "spot"}]}]}, "on_demand"),
        ("gcp", {"scheduling": [{"preemptible": True}]}, "spot"),
        ("gcp", {"scheduling": {"provisioningModel": "SPOT"}}, "spot"),
        ("gcp", {"schedulingConfig": {"preemptible": False}}, "on_demand"),
        ("aws", {"LaunchTemplate": {"LaunchTemplateName": "unseen"}}, None),
        ("gcp", {"sourceInstanceTemplate": "global/instanceTemplates/unseen"}, None),
        ("gcp", {"sourceInstanceTemplate": "unseen", "scheduling": {"provisioningModel": "STANDARD"}}, "on_demand"),
        ("azure", {"azure_arm_parameters": {"priority": "Spot"}}, "spot"),
        ("azure", {"azure_arm_parameters": {"priority": "Regular"}}, "on_demand"),
    ],
)
def test_a_types_market_is_read_from_a_ray_up_file(serve, tmp_path, cloud, node_config, market):
    types = {
        "head": {"node_config": {}, "resources": {}},
        "worker": {"node_config": node_config, "resources": {"CPU": 1}},
    }
    content = {"provider": {"type": cloud}, "head_node_type": "head", "available_node_types": types}
    (tmp_path / "ray.yaml").write_text(yaml.safe_dump(content))
    items = serve({"ray_config": str(tmp_path / "ray.yaml")}, workers=False).client.get_availability()["items"]
    assert {item["node_type"]: item["market"] for item in items}["worker"] == market


@pytest.mark.parametrize(
    ("selector", "market"),
    [
        ({"karpenter.sh/capacity-type": "spot"}, "spot"),
        ({"karpenter.sh/capacity-type": "on-demand"}, "on_demand"),
        ({"eks.amazonaws.com/capacityType": "ON_DEMAND"}, "on_demand"),
        ({"cloud.google.com/gke-spot": "true"}, "spot"),
        ({"cloud.google.com/gke-provisioning": "standard"}, "on_demand"),
        ({"kubernetes.azure.com/scalesetpriority": "spot"}, "spot"),
        ({"team": "spot"}, None),
    ],
)
def test_a_pods_market_is_read_from_its_node_selector(selector, market):
    assert market_of(selector, on_demand_unless_said=False) == market


def test_only_a_machine_that_is_launched_for_want_of_spot_is_a_stand_in(start):
    service = start()
    service.send(launched("chosen", "steady"))
    service.send(requested("early", "steady"), allocated("early", "steady"))
    with_stand_ins(service, "forced").send(joined("early"))
    marks = {item["instance_id"]: item["stand_in"] for item in service.client.list_instances(instance_type="steady")}
    assert marks == {"chosen": False, "early": True, "forced": True}


def test_a_stand_in_that_lingers_is_a_problem_with_its_cost_and_the_key(start):
    def lingering():
        return [problem for problem in service.client.list_problems() if problem["kind"] == "stand_in_lingers"]

    service = with_stand_ins(start(), "a")
    assert lingering() == []
    service.advance(1_801)
    (problem,) = lingering()
    assert "It costs 3 an hour, 3 times the spot price." in problem["detail"]
    assert ("steering.return_to_spot" in problem["remedy"], returnable(service)) == (True, [])
    with_stand_ins(service)
    assert lingering() == []


def test_a_stand_in_is_drained_once_after_its_time_and_only_when_it_has_been_replaced(start):
    service = with_stand_ins(start(**_RETURNING), "a", "b")
    report(service, replaced=["a"])
    assert (returnable(service), list(service.client.list_operations())) == ([], [])
    service.advance(901)
    assert returnable(service) == ["a", "b"]
    for _ in range(2):
        report(service, replaced=["a", "unknown"])
    (drain,) = service.client.list_operations()
    assert (drain["instance_id"], drain["kind"], drain["origin"]) == ("a", "drain", "steering")
    assert datetime.fromisoformat(drain["deadline"]).timestamp() == pytest.approx(service.now() + 600, abs=30)
    service.client.cancel_operation(drain["id"])
    report(service, replaced=["a"])
    assert len(list(service.client.list_operations())) == 1


def test_protection_min_workers_and_the_budget_hold_the_return_back(start):
    service = with_stand_ins(start(**_RETURNING, drains={"budget": 1}), *"abcd")
    service.client.protect_instance("a")
    service.advance(901)
    report(service, replaced="abcd", steady={"min_workers": 2})
    assert returnable(service) == ["b", "c"]
    assert [drain["instance_id"] for drain in service.client.list_operations()] == ["b"]


def test_observe_mode_advises_and_drains_nothing(start):
    service = with_stand_ins(start(**_RETURNING, mode="observe"), "a")
    service.advance(901)
    report(service, replaced=["a"])
    assert (returnable(service), service.client.get_availability()["steering"]["acting"]) == (["a"], False)
    assert list(service.client.list_operations()) == []


def test_a_decision_shows_in_the_feed_the_metrics_and_the_command(start):
    refuse(service := start(), "small")
    service.client.send_decisions([{"kind": "passed_over", "node_type": "medium", "count": 2, "reason": "\x1b[2Jwhy"}])
    assert [event["data"]["kind"] for event in service.events("steering.decided")] == ["passed_over"]
    metrics = service.http.get(f"{service.url}/metrics").text
    assert 'steering_decisions_total{applied="true",cluster="prod",kind="passed_over"} 1' in metrics
    assert 'steering_state{cluster="prod",node_type="small",state="resting"} 1' in metrics
    shown = subprocess.run([COMMAND, "scores", "--url", service.url], capture_output=True, text=True, check=True).stdout
    assert all(word in shown for word in ("resting", "fallback", "why")) and "\x1b" not in shown
    with pytest.raises(ApiError, match=r"decisions\[0].count"):
        service.client.send_decisions([{"kind": "probe", "node_type": "small", "count": 0}])


def test_the_configs_max_workers_reach_the_head_and_bound_what_is_reserved(serve, gcs):
    service = serve({"gcs_address": gcs.address, "max_workers": 1, "node_types": {"gpu": {"max_workers": 2}}})
    service.client.report_autoscaler({"node_types": {"gpu": {"resources": {"GPU": 1}, "max_workers": 9}}})
    plan = service.client.get_availability()["steering"]
    assert (plan["max_workers"], plan["max_workers_by_type"]) == (1, {"gpu": 2})
    service.client.put_resource_request("job", [{"GPU": 1}] * 2)
    assert [item["code"] for item in service.client.get_demand()["withheld"]] == ["over_capacity"]


def test_a_notice_rests_a_pool_for_5_minutes_in_the_clusters_that_name_it_and_in_no_other(serve):
    pooled = {"node_types": {"gpu": {"pool": "shared"}}}
    service = serve(pooled, config={"clusters": {"same": pooled, "apart": {"node_types": {"gpu": {}}}}}, workers=False)

    def states():
        replies = (service.http.get(f"{service.url}/v1/clusters/{name}/availability") for name in ("same", "apart"))
        return [reply.json()["items"][0]["steering"]["state"] for reply in replies]

    service.send(running("a"))
    notice = {"cloud_instance_id": "vm-a", "kind": "preemption", "deadline": service.now() + 86_400}
    service.client.send_interruption(notice)
    assert states() == ["resting", "open"]
    service.advance(301)
    service.client.send_interruption({**notice, "deadline": service.now() + 60})
    assert states() == ["open", "open"]


def test_a_stand_in_has_lost_only_what_it_cost_over_spot_and_a_critical_cluster_comes_first(serve):
    kinds = {"spot": {"market": "spot", "hourly_cost": 3}, "steady": {"market": "on_demand", "hourly_cost": 4}}
    service = serve({"node_types": kinds}, config={"clusters": {"silent": {}}}, workers=False)
    with Client(service.url, "silent") as silent:
        silent.report_autoscaler({})
        silent.send_updates(running("a"))
    service.write(announce_changes)
    service.send(launch_failed("sold-out", "spot"))
    service.send(launched("a", "steady"))
    service.advance(36_000)
    (problem,) = service.client.list_problems()
    assert (problem["kind"], round(problem["cost"])) == ("stand_in_lingers", 10)
    assert [item["name"] for item in service.client.list_clusters(order="cost")] == ["silent", "prod"]
