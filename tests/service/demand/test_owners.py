from collections import Counter

from nodekeeper.protocol.shapes import Shape
from schemas import limits
from service.demand.requests import put_request


def ranking(service, **options):
    items = service.client.get_demand_owners(**options)["items"]
    return [(item["owner"] or item["execution_id"], item["requests"], item["requested"]) for item in items]


def test_owners_are_ranked_over_all_their_live_requests(service):
    def fill(change):
        for number in range(1_100):
            put_request(change, f"small-{number}", Counter({Shape.of({"CPU": 1, f"own-{number}": 1}): 1}), 600, False)
        for number in range(30):
            put_request(change, f"etl-{number}", Counter({Shape.of({"CPU": 0.1}): 3}), 600, False, "data")

    service.write(fill, reach="any")
    service.client.put_resource_request("late", [{"CPU": 5}], ttl_seconds=600)
    service.client.put_resource_request("train", [{"GPU": 1}], ttl_seconds=600, owner="research")
    service.client.put_resource_request("expired", [{"CPU": 5_000}], ttl_seconds=10, owner="data")
    service.advance(11)
    assert ranking(service, limit=4) == [
        ("research", 1, {"GPU": 1}),
        ("data", 30, {"CPU": 9}),
        ("late", 1, {"CPU": 5}),
        ("small-0", 1, {"CPU": 1, "own-0": 1}),
    ]
    owners = service.client.get_demand_owners()
    assert (len(owners["items"]), owners["total"], owners["requests"]) == (10, 1_103, 1_132)


def test_a_request_with_no_owner_of_its_own_is_merged_with_no_other(service):
    for name, cpus, owner in (("x", 4, None), ("y", 3, "x"), ("one", 2, "job"), ("two", 1, "job"), ("none", 0, "idle")):
        service.client.put_resource_request(name, [{"CPU": 1}] * cpus, owner=owner)
    named = [(item["owner"], item["execution_id"]) for item in service.client.get_demand_owners()["items"]]
    assert named == [(None, "x"), ("x", None), (None, "one"), (None, "two"), ("idle", None)]


def test_an_owner_is_told_what_of_its_requests_is_withheld(serve, gcs):
    service = serve({"gcs_address": gcs.address, "node_types": {"cpu": {"resources": {"CPU": 8}}}}, workers=False)
    for name, cpus in (("fits", 8), ("too-large", 9)):
        service.client.put_resource_request(name, [{"CPU": cpus}], owner="team")
    (team,) = service.client.get_demand_owners()["items"]
    assert (team["requested"], team["withheld"]) == ({"CPU": 17}, {"CPU": 9})


def test_past_the_limit_the_ranking_is_refused_and_the_demand_is_still_there(service, monkeypatch):
    monkeypatch.setattr(limits, "RANKED_REQUEST_BYTES", 50)
    for number in range(5):
        service.client.put_resource_request(f"job-{number}", [{"CPU": 1}])
    refusal = service.http.get("/demand/owners")
    assert (refusal.status_code, refusal.json()["code"]) == (422, "limit_exceeded")
    assert service.client.get_demand()["requested"] == {"CPU": 5}
