"""What a head says of itself: its versions and features, that it runs as plain Ray, and that it is detached."""

import pytest

from nodekeeper import ApiError
from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.base.service_calls import HEAD_HEADER
from tests.rigs.agent import greeting
from tests.rigs.updates import installing, running

DAY = 86_400
VERSIONS = {"ray_version": "2.52.1", "client_version": "9.0"}
POLL = {"mark": "", "holding": [], "lease_seconds": 20, "beat_seconds": 1, "loop_age_seconds": 0}


def head(service, session="first", **more):
    (client := HeadClient(service.url, "prod", retries=0)).greet(greeting(session, **VERSIONS, **more))
    return client


def as_head(session):
    return {"headers": {HEAD_HEADER: session} if session else {}}


def absent(service, session=None, **more):
    return service.http.put(
        "/head/absence", json={"reason": "It lacks a part.", **VERSIONS, **more}, **as_head(session)
    )


def standing(service):
    summary = service.client.get_cluster()
    return summary["state"], summary["problems"]


def test_a_head_is_sent_only_the_work_that_it_has_named(service):
    def claimed():
        reply = service.http.post("/agent/poll", json=POLL, **as_head("first")).json()
        return [claim["work"]["kind"] for claim in reply["claims"]]

    head(service).send_updates([*installing("new"), *running("old")])
    head(service, features=["drain", "stop", "yet_to_come"], a_later_field=1)
    service.client.drain_instance("old", deadline_seconds=60)
    summary = service.client.get_cluster()
    assert summary["head"] == {**VERSIONS, "features": ["drain", "stop", "yet_to_come"]}
    assert not summary["capabilities"]["install"] and claimed() == ["drain"]
    head(service)
    assert "install" in claimed()


def test_a_head_that_is_too_old_is_refused_and_is_a_problem_until_it_is_upgraded(service):
    with pytest.raises(ApiError, match=r"9\.0, is too old.*lacks drain.*agent_outdated"):
        head(service, features=["stop"])
    assert standing(service) == ("silent", {"agent_outdated": 1})
    head(service)
    assert standing(service) == ("active", {})


def test_a_head_that_runs_as_plain_ray_has_that_one_problem_for_as_long_as_it_says_so(service):
    head(service).send_updates(running("a"))
    service.advance(2 * DAY)
    assert absent(service, "first").status_code == 204
    service.advance(100)
    absent(service, "first")
    (problem,) = service.client.list_problems()
    assert problem["kind"] == "agent_not_running" and "It lacks a part." in problem["detail"]
    assert problem["age_seconds"] >= 100 and standing(service)[0] == "silent"
    service.advance(121)
    assert standing(service) == ("ended", {"not_seen_to_end": 1})


def test_a_cluster_that_never_had_an_agent_ends_when_its_head_falls_silent(service):
    absent(service, outdated=True)
    assert standing(service) == ("silent", {"agent_outdated": 1})
    assert service.client.get_cluster()["head"] == {**VERSIONS, "features": []}
    service.advance(DAY + 1)
    assert standing(service) == ("ended", {})


@pytest.mark.parametrize("session", [None, "second"])
def test_another_head_can_neither_call_a_live_cluster_plain_nor_detach_it(service, session):
    head(service).send_updates(running("a"))
    replies = absent(service, session), service.http.post("/head/detach", **as_head(session))
    assert [reply.json()["code"] for reply in replies] == ["other_head"] * 2
    assert standing(service) == ("active", {}) and service.client.get_cluster()["live_instances"] == 1


def test_a_detach_waits_for_worker_groups_and_then_leaves_no_alarm_and_no_mark_on_a_score(service):
    head(service).send_updates(running("a"))
    service.client.put_worker_group("train", 1, {"CPU": 1})
    refused = service.http.post("/head/detach", **as_head("first")).json()
    assert refused["code"] == "wrong_state" and "train" in refused["detail"]
    service.client.delete_cluster(force=True)
    head(service, "second").send_updates(running("a"))
    assert service.http.post("/head/detach", **as_head("second")).json() == {"job_request": []}
    assert [item["counts"]["preemptions"] for item in service.client.get_availability()["items"]] == [0]
    service.advance(2 * DAY)
    assert standing(service) == ("ended", {})
    head(service, "third")
    assert standing(service) == ("active", {})


def test_steering_that_throws_is_a_problem(service):
    client = head(service)
    client.report_autoscaler({"ray_version": "2.70.0", "steering_error": "KeyError('x')"})
    (problem,) = service.client.list_problems()
    assert (
        problem["kind"] == "steering_failing" and "Ray 2.70.0" in problem["detail"] and "KeyError" in problem["detail"]
    )
    client.report_autoscaler({"ray_version": "2.70.0"})
    assert standing(service) == ("active", {})


@pytest.mark.parametrize("session", [None, "second"])
def test_another_head_cannot_end_a_cluster_that_runs_as_plain_ray(service, session):
    head(service).send_updates(running("a"))
    service.advance(100)
    absent(service, "first")
    farewell = service.http.post("/head/farewell", json={"ended": "all"}, **as_head(session))
    assert farewell.json()["code"] == absent(service, session).json()["code"] == "other_head"
    assert standing(service) == ("silent", {"agent_not_running": 1})
