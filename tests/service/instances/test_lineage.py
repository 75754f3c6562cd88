"""A machine's history, across restarts of the autoscaler."""

from service.instances import history
from tests.rigs.updates import launched, restarted, running, update


def steps(lineage):
    return [(entry["instance_id"], entry["status"]) for entry in lineage["history"]]


def test_every_record_of_a_machine_has_the_steps_of_them_all(service):
    service.send(launched("a"), running("other"))
    service.send(restarted("a", "b"))
    service.send([update("a", "TERMINATED")], restarted("a", "c"), [update("c", "RAY_STOPPED")])
    for name in "abc":
        lineage = service.client.get_instance(name)["lineage"]
        assert (lineage["instance_ids"], lineage["cut"]) == (["a", "b", "c"], False)
        assert steps(lineage) == [
            *(("a", status) for status in ("QUEUED", "REQUESTED", "ALLOCATED", "RAY_RUNNING")),
            *(("b", status) for status in ("ALLOCATED", "RAY_RUNNING")),
            *(("c", status) for status in ("ALLOCATED", "RAY_RUNNING", "RAY_STOPPED")),
        ]
    assert [entry["status"] for entry in service.client.get_instance("b")["history"]] == ["ALLOCATED", "RAY_RUNNING"]
    assert service.client.get_instance("other")["lineage"] is None


def test_a_machine_id_that_is_used_again_after_an_end_starts_afresh(service):
    service.send(running("a"), restarted("a", "b"), [update("b", "TERMINATED")])
    service.send(running("new", cloud_instance_id="vm-a"))
    assert service.client.get_instance("new")["lineage"] is None
    assert service.client.get_instance("a")["lineage"]["instance_ids"] == ["a", "b"]


def test_a_long_lineage_keeps_its_latest_part_and_says_so(service, monkeypatch):
    service.send(running("a"), *(restarted("a", f"r{number}") for number in range(101)))
    lineage = service.client.get_instance("r100")["lineage"]
    assert (lineage["instance_ids"], lineage["cut"]) == ([f"r{number}" for number in range(1, 101)], True)
    assert list(service.client.list_operations(instance_id=lineage["instance_ids"])) == []

    monkeypatch.setattr(history, "_LINEAGE_LENGTH", 3)
    service.send(running("x"), restarted("x", "y"))
    lineage = service.client.get_instance("y")["lineage"]
    assert (steps(lineage), lineage["cut"]) == ([("y", "ALLOCATED"), ("y", "RAY_RUNNING")], True)
