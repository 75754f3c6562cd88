from tests.rigs.updates import allocated, installing, joined, launch_failed, node_id, restarted, running


def found(service, search, **filters):
    return [instance["instance_id"] for instance in service.client.list_instances(search=search, **filters)]


def test_part_of_any_id_or_of_the_address_finds_the_machine_in_any_case(service):
    pod = {"host_id": "Rack-Seven", "host_provider_id": "aws:///us-east-1a/i-0Fee1"}
    service.send(running("First", address="10.0.3.17", cloud_instance_id="i-0Xyz"), running("second", **pod))
    for search in ("fIRs", "0xY", ".3.17", " 10.0.3.17\t", node_id("First")[20:32].upper()):
        assert found(service, search) == ["First"], search
    for search in ("rack-s", "I-0FEE"):
        assert found(service, search) == ["second"], search
    assert found(service, " ") == ["First", "second"]
    assert found(service, "third") == []


def test_a_search_is_text_and_never_a_pattern(service):
    names = ["50%", "a_b", "axb", "c/d", "e\\f", "Ünï.(1) [x]", "ünïx(1) [x]", "节点-1"]
    service.send(*map(allocated, names))
    for search, name in (("%", "50%"), ("_", "a_b"), ("/", "c/d"), ("\\", "e\\f"), ("üNÏ.(1) [", names[5])):
        assert found(service, search) == [name], search
    assert found(service, "节点-") == ["节点-1"]


def test_a_search_goes_with_the_other_filters_and_with_paging(service):
    service.send(running("web-1"), running("other"), allocated("web-2"), launch_failed("web-3"))
    assert found(service, "web", live=True) == ["web-1", "web-2"]
    assert found(service, "web", status="ALLOCATION_FAILED") == ["web-3"]
    first = service.http.get("/instances", params={"search": "web", "limit": 2}).json()
    rest = service.http.get("/instances", params={"search": "web", "cursor": first["next_cursor"]}).json()
    assert [item["instance_id"] for item in first["items"] + rest["items"]] == ["web-1", "web-2", "web-3"]


def test_a_machines_present_id_finds_its_records_and_operations_from_before_a_restart(service):
    (install,) = service.send(installing("first"), joined("first"))
    service.send(installing("other"), joined("other"), restarted("other", "another"))
    service.send(restarted("first", "second"), restarted("first", "third"))
    assert found(service, "THIR") == ["third"]
    assert found(service, "THIR", include_superseded=True) == ["first", "second", "third"]
    assert [operation["id"] for operation in service.client.list_operations(search="THIR")] == [install]


def test_a_search_that_no_id_could_hold_is_refused_by_name(service):
    for search in ("x" * 256, "a\0b"):
        reply = service.http.get("/instances", params={"search": search})
        assert reply.status_code == 422 and "search" in reply.json()["detail"]
