from tests.rigs.updates import installing, node_id, running, stop_requested


def test_part_of_an_id_or_an_address_finds_its_operations(service):
    service.send(installing("Alpha-1", address="10.0.3.17"), installing("b_%", cloud_instance_id="i-0ABC"))
    service.send(running("c"), stop_requested("c"))
    service.http.put("/worker-groups/trainers", json={"num_workers": 1}).raise_for_status()
    service.client.cancel_operation("op-1")
    service.http.post(
        f"{service.url}/v1/clusters/other/instance-updates", json={"updates": installing("c", address="10.0.3.17")}
    )

    def found(search, **more):
        return [
            item["id"] for item in service.http.get("/operations", params={"search": search, **more}).json()["items"]
        ]

    assert found(" alpha ") == found("0.3.17") == found("OP-1") == ["op-1"]
    assert found("0abc") == found("%") == found("_") == ["op-2"]
    assert found(node_id("c")[10:20]) == ["op-3"]
    assert found("train") == ["op-4"]
    assert found("nowhere") == found("alpha", live=True) == found("", live=True, state="cancelled") == []
    assert found(" ", live=True) == ["op-2", "op-3", "op-4"]
    assert found("vm-", state=["pending", "cancelled"], order="newest", limit=1) == ["op-3"]
