"""Values as people type them are read as they were meant, or refused."""

import sys

import pytest
from click.testing import CliRunner

from nodekeeper import Client
from nodekeeper.adapter.main import _parse_arguments
from nodekeeper.cli.main import app
from schemas.fields import parse_time
from tests.rigs.updates import allocated


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def run(service, *words, code=0):
    result = CliRunner().invoke(app, [*words, "--url", service.url], catch_exceptions=False)
    assert result.exit_code == code, result.output


def test_resources_and_labels_may_be_apart_by_spaces_commas_or_semicolons(service):
    for apart in (";", " ; ", ",", " "):
        run(service, "request", f"CPU=4{apart}GPU=1", "--label", f"zone = in(a, b){apart}disk=ssd", "--id", "job")
        (shape,) = service.client.get_resource_request("job")["shapes"]
        assert shape["resources"] == {"CPU": 4, "GPU": 1}
        assert shape["label_selector"] == {"zone": "in(a, b)", "disk": "ssd"}


@pytest.mark.parametrize(
    "words",
    [
        ["CPU=4/GPU=1"],
        ['"CPU"=4'],
        ["CPU=4", "cpu=8"],
        ['{"CPU": 4, "CPU": 8}'],
        ["CPU=4", "--label", "spot"],
        ["CPU=4", "--label", "zone=a", "--label", "zone=b"],
    ],
)
def test_a_request_that_cannot_be_read_whole_is_refused(service, words):
    run(service, "request", *words, code=2)


def test_a_stray_space_makes_no_second_cluster(serve, monkeypatch):
    service = serve(workers=False)
    run(service, "request", "CPU=1", "-c", "prod ")
    monkeypatch.setenv("NODEKEEPER_CLUSTER", " prod\r")
    run(service, "request", "CPU=1")
    with Client(service.url) as client:
        client.send_updates(allocated("a"))
    assert [cluster["name"] for cluster in service.client.list_clusters()] == ["prod"]
    for flags in ([], ["--cluster", "prod "]):
        monkeypatch.setattr(sys, "argv", ["nodekeeper-autoscaler", *flags])
        assert _parse_arguments().cluster == "prod"


def test_no_time_is_read_as_1970_for_being_a_small_number(service):
    (update,) = allocated("a")
    replies = [
        service.http.post("/instance-updates", json={"updates": [{**update, "occurred_at": 120}]}),
        service.http.put("/autoscaler", json={"install_lease_until": 30}),
        service.http.get("/availability?at=3600"),
        service.http.get("/costs?from=20270304"),
    ]
    assert ["not seconds from now" in reply.text for reply in replies] == [True] * 4
    assert service.http.get("/costs?from=0").is_success
    service.send([{**update, "occurred_at": 0}])
    assert parse_time(service.client.get_instance("a")["status_since"]) == pytest.approx(service.now(), abs=600)
