"""Ended clusters stay on record, and nothing that is done all the time reads them."""

import subprocess

import pytest

from nodekeeper import Client
from nodekeeper.base.service_calls import HEAD_HEADER
from service.database.change import read_counters
from tests.rigs.fleet import copy_cluster, run_a_job
from tests.rigs.service import COMMAND, token_entry
from tests.rigs.updates import running
from tests.rigs.waiting import eventually

PRICED = {"cluster_patterns": {"*": {"node_types": {"gpu": {"hourly_cost": 60}}}}}


def names_of(count, prefix="job"):
    return [f"{prefix}-{number:05}" for number in range(count)]


def test_with_10_001_clusters_and_a_webhook_it_starts_and_a_reload_revokes_a_token(serve, receiver):
    tokens = [token_entry("kept", "admin"), token_entry("revoked", "read")]
    config = {"open_clusters": True, "tokens": tokens, "webhooks": [{"name": "pager", "url": receiver.url}]}
    service = serve(config=config, token="kept", workers=False)
    service.client.send_updates([])
    copy_cluster(service, "prod", names_of(10_000))
    service.stop()
    service.start()
    service.reload({**config, **PRICED, "tokens": tokens[:1]})
    assert service.http.get("/events", headers={"Authorization": "Bearer revoked"}).status_code == 401
    assert service.client.get_availability()["items"][0]["hourly_cost"] == 60


@pytest.mark.parametrize("order", ["name", "cost"])
def test_ended_clusters_come_on_later_pages_but_for_ten_and_none_is_lost(serve, order):
    tokens = [token_entry("all", "admin"), {**token_entry("few", "read"), "cluster_patterns": ["job-0002*"]}]
    service = serve(config={**PRICED, "tokens": tokens}, token="all", workers=False)
    run_a_job(service, "left-behind", "all", ended="head")
    run_a_job(service, "job", "all")
    copy_cluster(service, "job", names_of(60))
    service.send(running("a"))

    def pages(limit, token="all", **query):
        headers, cursor = {"Authorization": f"Bearer {token}"}, {}
        while cursor is not None:
            params = {"order": order, "limit": limit, **query, **cursor}
            page = service.http.get(f"{service.url}/v1/clusters", params=params, headers=headers).json()
            yield [item["name"] for item in page["items"]]
            cursor = page["next_cursor"] and {"cursor": page["next_cursor"]}

    everything = sorted(["job", *names_of(60), "left-behind", "prod"])
    first, *rest = pages(25)
    assert len(first) == 11 and {"left-behind", "prod"} <= set(first) and list(map(len, rest)) == [25, 25, 2]
    assert sorted(name for page in pages(4) for name in page) == everything
    assert list(pages(25, all_ended=False)) == [first]
    (whole,) = pages(100)
    assert whole == everything if order == "name" else whole[:2] == ["left-behind", "prod"]
    assert sorted(name for page in pages(3, "few") for name in page) == names_of(30)[20:]
    assert service.client.get_metrics().count("nodekeeper_problem_cost{") == 11
    assert round(service.client.get_all_costs()["total"]) == 62 * 2
    status = [COMMAND, "status", "--check", "--url", service.url, "--token", "all"]
    shown = subprocess.run(status, capture_output=True, text=True)
    assert (shown.returncode, shown.stdout.count(": ended"), "--all" in shown.stderr) == (4, 10, True)


def test_an_ended_cluster_is_archived_by_itself_and_comes_back_at_the_present_price(serve):
    def is_archived():
        return service.run(service.store.read("prod", read_counters)).archived_at is not None

    service = serve(config=PRICED)
    run_a_job(service, "prod", ended=None)
    assert not is_archived()
    service.advance(86_500)
    eventually(is_archived)
    service.reload({"cluster_patterns": {"*": {"node_types": {"gpu": {"hourly_cost": 600}}}}})
    service.http.put("/autoscaler", json={}, headers={HEAD_HEADER: "first"}).raise_for_status()
    assert not is_archived()
    start = service.client.get_costs()["end"]
    service.advance(60)
    assert round(service.client.get_costs(start=start)["total"]) == 20


def test_a_cluster_that_cannot_be_read_hides_no_other(serve):
    service = serve(config=PRICED, workers=False)
    service.send(running("a"))
    with Client(service.url, "broken") as broken:
        broken.send_updates(running("a"))
    unreadable = """INSERT INTO facts VALUES ('broken', 'backlog', '{"items": 7}')"""
    service.write(lambda change: change.db.exec_driver_sql(unreadable))
    assert [item["name"] for item in service.client.list_clusters()] == ["prod"]
    assert 'cluster="prod"' in service.client.get_metrics()
