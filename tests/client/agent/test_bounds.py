"""One bad value of a head's stops nothing else, and harms no other cluster."""

from contextlib import closing
from dataclasses import replace

import pytest

from nodekeeper.protocol.claims import AttemptReport, Failed, Retry
from nodekeeper.protocol.exchange import ClusterReport, NodeChanges, SeenNode, Slot
from nodekeeper.protocol.exchange import Head as SeenHead
from nodekeeper.protocol.pending import Backlog, Pending
from nodekeeper.protocol.shapes import Shape
from nodekeeper.protocol.trimming import codec, trim_to_bounds
from service.dispatch import work_api
from tests.rigs.agent import TIMERS, Head, greeting
from tests.rigs.updates import node_id, running
from tests.rigs.waiting import eventually

NODE = SeenNode("n", "RUNNING", "vm-a", False, {"CPU": 1}, {}, {}, [], 0, {"vision": 0.5})
WAITS = Pending(Shape.of({"CPU": 1}), 1, "task")
GOOD = ClusterReport("prod", SeenHead("first", Slot([], False, False), {}, {}), NodeChanges([NODE], None))
GOOD = replace(GOOD, backlog=Backlog([WAITS]))


def with_nodes(*nodes):
    return replace(GOOD, nodes=NodeChanges(list(nodes), None))


BAD = {
    "backlog.items.1.shape": replace(GOOD, backlog=Backlog([WAITS, replace(WAITS, shape=Shape((("CPU", 0),)))])),
    "nodes.changed.1.idle_seconds": with_nodes(NODE, replace(NODE, node_id="m", idle_seconds=-1e10)),
    "nodes.changed.0.owners": with_nodes(replace(NODE, owners={"vision": 0.5, "x" * 3_200: 0.5})),
    "nodes.changed.0.total": with_nodes(replace(NODE, total={"CPU": 1, "GPU": 1e300})),
    "head.Head.resources": replace(GOOD, head=replace(GOOD.head, resources={"CPU": -1})),
}


@pytest.mark.parametrize("place", BAD)
def test_a_value_past_its_bound_is_refused_by_the_service_and_left_out_by_the_head(service, place):
    service.http.headers.update({"Nodekeeper-Head": "first", "Content-Type": "application/json"})
    service.http.put("/head", json=greeting()).raise_for_status()
    assert service.http.post("/agent/exchange", content=codec(ClusterReport).dump_json(BAD[place])).status_code == 422
    fitting, (note, *_) = trim_to_bounds(BAD[place])
    assert fitting == GOOD and note.startswith(place) and trim_to_bounds(GOOD) == (GOOD, [])
    service.http.post("/agent/exchange", content=codec(ClusterReport).dump_json(fitting)).raise_for_status()


def test_what_cannot_be_left_out_is_cut_to_size():
    assert trim_to_bounds(AttemptReport(Retry(1e30, "x" * 300, "y"), exit_code=2**40))[0] == AttemptReport(
        Retry(1e9, "x" * 255, "y"), exit_code=2**31 - 1
    )
    assert trim_to_bounds(ClusterReport("prod", Failed("gcs_error", "y" * 100_000)))[0].head.message == "y" * 65_536
    assert (
        len(trim_to_bounds(with_nodes(replace(NODE, activity=["z" * 5_000] * 200)))[0].nodes.changed[0].activity) == 100
    )


@pytest.mark.both_modes
def test_a_jobs_outsize_request_is_withheld_or_left_out_and_others_are_served(serve, gcs):
    gcs.add_node(node_id("head"), "vm-head", {"CPU": 0}, head=True)
    service = serve({"gcs_address": gcs.address}, config={"limits": {"shapes_per_cluster": 2}})
    service.client.report_autoscaler({"node_types": {"gpu": {"resources": {"GPU": 1, "memory": 1e9}}}})
    service.client.put_resource_request("other", [{"GPU": 1}])
    gcs.job_requests(({"memory": 1.9e15}, 1), ({"x" * 300: 1}, 1), ({"GPU": 0.5}, 1))
    eventually(lambda: gcs.bundles() == [({"GPU": 0.5}, 1), ({"GPU": 1}, 1)])
    assert [item["resources"] for item in service.client.get_demand()["withheld"]] == [{"memory": 1.9e15}]
    eventually(lambda: service.client.get_cluster()["problems"].keys() == {"demand_withheld", "values_left_out"})


def test_a_report_loses_only_the_value_that_is_refused(service, gcs):
    with closing(Head(service.url, {"gcs_address": gcs.address})) as head:
        resources = {"GPU": 1, "example.com/huge": 1e15}
        head.link.reconciled({"node_types": {"g5.xlarge": {"resources": resources}}, "of_a_later_release": 1})
        (problem,) = eventually(lambda: list(service.client.list_problems()))
        assert "node_types.g5.xlarge.resources.example.com/huge: must be less" in problem["detail"]
        assert [item["resources"] for item in service.client.get_availability()["items"]] == [{"GPU": 1}]


def test_an_agent_whose_calls_keep_being_refused_gives_up_and_says_why(service, gcs, monkeypatch):
    async def fails(*_):
        raise KeyError

    monkeypatch.setattr(work_api, "exchange", fails)
    with closing(Head(service.url, {"gcs_address": gcs.address}, timers=replace(TIMERS, refusals=1))) as head:
        head.tell(running("a"))
        assert "refused the agent's exchange calls" in str(eventually(lambda: head.link.fatal_error))
