"""The largest bodies are refused before they take much memory, and the largest replies come in pages."""

import json
import tracemalloc
from itertools import islice

import pytest

from api import bodies, json_limits
from api.routes.heads import Message
from nodekeeper.protocol.wire import RenewRequest
from schemas import limits
from schemas.clusters import AutoscalerReport
from schemas.demand import ResourceRequestInput
from schemas.instances import Snapshot
from service.costs import ledger_updates
from service.demand.capacity import Capacity
from service.demand.planning import Item, Verdicts, make_plan
from service.demand.rules import ONE_CPU
from service.errors import ServiceError
from service.interruptions.notices import read_notices
from tests.rigs.updates import allocated, joined, running, stop_requested, update

LONG = "x" * limits.DETAILS_LENGTH


def refusal(value, model=ResourceRequestInput):
    with pytest.raises(ServiceError) as refused:
        bodies._parse(json.dumps(value).encode(), model, False)
    return refused.value


def keys(count, value=0):
    return dict.fromkeys(map(str, range(count)), value)


@pytest.fixture
def small_limits(monkeypatch):
    for name, limit in (("JSON_KEYS", 20), ("JSON_CONTAINERS", 30), ("JSON_ITEMS", 40)):
        monkeypatch.setattr(limits, name, limit)
    monkeypatch.setattr(json_limits, "_PIECE_BYTES", 7)


@pytest.mark.parametrize(
    ("make", "limit", "words"),
    [
        (keys, 20, "keys in one object"),
        (lambda count: {"a": [keys(count, {"b": ":"})]}, 20, "keys in one object"),
        (lambda count: [{}] * (count - 1), 30, "objects and lists"),
        (lambda count: {"a": ['",[{:\\'] * 20, "b": [0] * (count - 21) + [keys(15)]}, 40, "items"),
    ],
)
def test_json_is_refused_just_past_each_limit(small_limits, make, limit, words):
    json_limits.check_json_limits(json.dumps(make(limit)).encode())
    assert f"{limit} {words}" in refusal(make(limit + 1)).detail


@pytest.mark.parametrize(
    ("model", "value"),
    [
        (ResourceRequestInput, keys(150_000)),
        (ResourceRequestInput, {"shapes": [keys(100)] * 500}),
        (AutoscalerReport, {"node_types": keys(100, {"labels": keys(500)})}),
        (Snapshot, {"instances": [{}] * 25_000}),
        (Message[RenewRequest], {"tickets": [{}] * 25_000}),
    ],
)
def test_a_body_full_of_errors_is_refused_in_little_memory(model, value):
    raw = json.dumps(value).encode()
    tracemalloc.start()
    try:
        with pytest.raises(ServiceError):
            bodies._parse(raw, model, False)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_a_large_snapshot_is_still_told_of_each_entry_that_cannot_be_read():
    entries = [update(f"n{number}", "FLYING" if number in (3, 4, 10_999) else "QUEUED") for number in range(11_000)]
    named = [error["field"] for error in refusal({"instances": entries}, Snapshot).extra["errors"]]
    assert named == [f"instances[{number}].new_instance_status" for number in (3, 4, 10_999)]


@pytest.mark.parametrize(
    ("notice", "named"),
    [
        ({"Events": [{"EventType": "Preempt", "Resources": [0] * 100}] * 100}, ["Events[0].Resources[0]"]),
        ({"message": {"data": "e30=" + " " * 2**20}}, ["message.data"]),
    ],
)
def test_a_notice_is_read_no_further_than_its_first_excess(notice, named):
    with pytest.raises(ServiceError) as refused:
        read_notices(notice, 0)
    assert [error["field"] for error in refused.value.extra["errors"]] == named


@pytest.fixture
def long_history(service):
    """Of 72 entries, which is a little over a page."""
    steps = stop_requested("a", details=LONG, handled=True) + joined("a", details=LONG)
    service.send(running("a"), steps * 35)
    return service


def test_a_long_history_comes_in_pages_which_the_client_joins(long_history):
    service = long_history
    latest = service.http.get("/instances/a").json()
    earlier = service.http.get("/instances/a", params={"history_cursor": latest["history_cursor"]}).json()
    assert (len(latest["history"]), len(earlier["history"]), "history_cursor" in earlier) == (64, 8, False)
    assert service.client.get_instance("a") == {**earlier, "history": earlier["history"] + latest["history"]}


def test_the_ledger_enters_long_events_a_page_at_a_time(long_history):
    assert [long_history.write(ledger_updates.update_ledger) for _ in range(2)] == [True, False]


def test_a_list_of_large_requests_ends_its_pages_early_and_misses_none(service, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_PAGE_BYTES", 3_000)
    for name in "abcde":
        service.client.put_resource_request(name, [{"CPU": number + 1} for number in range(60)])
    assert [item["execution_id"] for item in service.http.get("/resource-requests").json()["items"]] == ["a", "b"]
    assert [item["execution_id"] for item in service.client.list_resource_requests()] == list("abcde")


def test_owners_are_gathered_from_runs_of_requests_up_to_a_limit(service, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_BYTES", 30)
    for priority, name in enumerate(('a"', "b", "c")):
        service.client.put_resource_request(name, [{"GPU": 1}] * (priority + 1), priority=priority)
    (shape,) = service.client.get_demand(owners=True)["shapes"]
    assert list(shape["owners"].items()) == [("c", 3), ("b", 2), ('a"', 1)]
    monkeypatch.setattr(limits, "OWNERS_BYTES", 15)
    assert "resource-requests" in service.http.get("/demand?owners=true").json()["detail"]


def test_a_filter_that_is_repeated_means_any_of_its_values(service):
    service.send(running("a", "x"), allocated("b", "y"), running("c", "z"), [update("c", "RAY_STOPPED")], running("d"))

    def found(query, path="instances", key="instance_id"):
        return "".join(item[key] for item in service.http.get(f"/{path}?{query}").json()["items"])

    assert found("status=RAY_RUNNING&status=allocated") == "abd"
    assert found("status=RAY_RUNNING&status=allocated&live=true&limit=2&order=newest") == "db"
    assert found("instance_type=x&instance_type=z") == found("cloud_instance_id=vm-a&cloud_instance_id=vm-c") == "ac"
    first, _ = (service.client.drain_instance(name)["id"] for name in "ad")
    service.client.cancel_operation(first)
    for query in ("state=cancelled&state=pending", "instance_id=a&instance_id=d", "kind=drain&kind=stop"):
        assert found(query, "operations") == "ad"
    service.client.put_worker_group("g", 1)
    assert found("state=failed&state=pending&state=stopped", "worker-groups", "name") == "g"


def test_long_events_come_in_short_pages_and_a_stream_misses_none(long_history):
    service = long_history
    assert len(service.http.get("/events?limit=1000").json()["items"]) == 66
    first = service.run(service.runtime.feed._read_frames("prod", 2))
    assert (first.cursor, first.more) == (4, True)
    with service.http.stream("GET", "/events/stream") as stream:
        ids = (int(line[4:]) for line in stream.iter_lines() if line.startswith("id: "))
        assert list(islice(ids, 72)) == list(range(1, 73))


def test_a_plan_counts_all_that_it_withholds_and_keeps_only_what_is_shown():
    items = [Item(f"job-{number}", ONE_CPU, 1) for number in range(250)]
    plan = make_plan(items, 0, Capacity(AutoscalerReport(), {}), 10, Verdicts())
    assert (len(plan.withheld), plan.withheld_count) == (100, 240)
