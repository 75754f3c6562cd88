"""The adapter of each release, as it was, runs a cluster on today's service."""

import zipfile

import pytest

from nodekeeper_server.demo.autoscaled import start_adapter, write_ray_file
from tests.rigs.service import CLUSTER, ROOT
from tests.rigs.waiting import eventually


@pytest.mark.parametrize("archive", sorted(ROOT.glob("tests/releases/*/client.zip")), ids=lambda path: path.parent.name)
def test_it_scales_up_and_down_through_the_service(ray, spawn, archive, tmp_path, monkeypatch):
    zipfile.ZipFile(archive).extractall(tmp_path / "client")
    file = write_ray_file(ray, {"plain": {"resources": {"CPU": 2}}}, idle_seconds=4)
    service = spawn({**ray.cluster_config, "ray_config": str(file)}, environment=ray.switches)
    monkeypatch.setitem(ray.switches, "PYTHONPATH", f"{tmp_path / 'client'}:{ROOT}")
    adapter, client = start_adapter(ray, service.url, CLUSTER, "--no-coordinator"), service.client
    with client.reserve([{"CPU": 2}]):
        eventually(lambda: next(client.list_instances(status="RAY_RUNNING", instance_type="plain"), None), 150, 0.25)
    eventually(lambda: client.get_cluster()["live_instances"] == 1, 150, 0.25)
    adapter.terminate()
    adapter.wait()
    assert [(item["kind"], item["state"]) for item in client.list_operations()] == [
        ("install", "succeeded"),
        ("drain", "succeeded"),
    ]
    summary = client.get_cluster()
    assert (summary["state"], summary["problems"]) == ("active", {})
    # That of 1.0.0 does not say which head it is, so this also shows that today's was not run in its place.
    assert bool(service.events("cluster.attached")) == (archive.parent.name != "1.0.0")
