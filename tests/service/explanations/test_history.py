"""What the charts are drawn from: the worst of each stretch of time, and the times of which nothing is known."""

import json

import pytest

from schemas.fields import parse_time
from service.clusters.tables import samples
from service.database.bulk import insert_rows
from tests.rigs.updates import running
from tests.rigs.waiting import eventually

DAY, WEEK = 86_400, 604_800


def reading(score=0.9, requested=8, total=8, **counts):
    rows = [{"instance_type": "gpu", "status": status, "count": count} for status, count in counts.items()]
    return {"instances": rows, "scores": {"gpu": score}, "requested": {"GPU": requested}, "total": {"GPU": total}}


def store(service, readings):
    rows = [("prod", at, json.dumps(value)) for at, value in readings]
    service.write(lambda change: insert_rows(change.db, samples, rows))


def counts(item):
    return {row["status"]: row["count"] for row in item["instances"]}


def bucket_start(service, ago):
    return (service.now() - ago) // (WEEK / 240) * (WEEK / 240)


def gaps(service, **period):
    found = service.client.get_history(**{"seconds": WEEK, **period})["gaps"]
    return [(gap["cause"], round((parse_time(gap["end"]) - parse_time(gap["start"])) / 600)) for gap in found]


@pytest.mark.parametrize("pause", [30, DAY])
def test_a_ten_minute_shortage_is_in_the_week_however_many_samples_surround_it(service, pause):
    began, calm = bucket_start(service, 3 * DAY) + 300.5, reading(RAY_RUNNING=8)
    times = range(int(service.now() - WEEK), int(service.now()), pause)
    store(service, [(at, calm) for at in times if not began <= at <= began + 600])
    store(service, [(began, reading(0.1, 8, 2, RAY_RUNNING=2, REQUESTED=6)), (began + 600, calm)])
    items = service.client.get_history(seconds=WEEK)["items"]
    (index,) = [index for index, item in enumerate(items) if item["scores"].get("gpu") == 0.1]
    worst, after = items[index : index + 2]
    assert (counts(worst), worst["total"]) == ({"RAY_RUNNING": 2, "REQUESTED": 6}, {"GPU": 2})
    assert parse_time(worst["at"]) <= began < parse_time(after["at"]) < began + WEEK / 240
    assert counts(after) == {"RAY_RUNNING": 8} and len(items) <= 484


def test_the_worst_counts_no_machine_twice_and_invents_no_shortage(service):
    steps = [
        reading(0.9, 2, 2, RAY_RUNNING=2, TERMINATING=9),
        reading(0.5, 2, 4, RAY_RUNNING=2, QUEUED=5),
        reading(0.7, 7, 8, RAY_RUNNING=1, ALLOCATED=5),
        reading(RAY_RUNNING=7),
    ]
    began = bucket_start(service, DAY) + 1
    store(service, [(began + 10 * number, step) for number, step in enumerate(steps)])
    worst, last, _now = service.client.get_history(seconds=WEEK)["items"]
    assert (counts(worst), worst["scores"]) == ({"RAY_RUNNING": 1, "QUEUED": 5}, {"gpu": 0.5})
    assert (worst["requested"], worst["total"], counts(last)) == ({"GPU": 2}, {"GPU": 2}, {"RAY_RUNNING": 7})


def test_a_period_that_has_ended_reads_the_same_a_day_later(service):
    end = service.now() - 60
    store(service, [(end + ago, reading(RAY_RUNNING=count)) for count, ago in enumerate((-5_000, -100, 30), 1)])
    today = service.client.get_history(end=end)
    service.advance(DAY)
    assert service.client.get_history(end=end) == today
    assert [counts(item)["RAY_RUNNING"] for item in today["items"]] == [1, 2]
    assert service.client.get_history(end=service.now() + DAY) == {"items": [], "gaps": []}


def test_the_time_that_the_service_was_down_is_a_gap_and_a_restart_is_not(serve):
    service = serve({})
    service.send(running("a"))
    for away in (5, 7_200):
        eventually(lambda: service.runtime._duties._assigned_from)
        service.stop()
        service.advance(away)
        service.start()
    eventually(lambda: service.runtime._duties._assigned_from)
    assert gaps(service) == [("service_down", 12)]
    assert gaps(service, seconds=1_800, end=service.now() - 3_600) == [("service_down", 3)]


@pytest.mark.parametrize("sign", ["heartbeat", "update"])
def test_an_autoscalers_silence_is_a_gap_only_if_it_sends_heartbeats(service, sign):
    service.send(running("a"))
    service.advance(DAY)
    service.client.report_autoscaler({})
    assert gaps(service) == []
    service.advance(3_600)
    assert gaps(service) == [("autoscaler_silent", 6)]
    service.send(running("b")) if sign == "update" else service.client.report_autoscaler({})
    for _ in range(10):
        service.advance(100)
        service.client.report_autoscaler({})
    assert gaps(service) == [("autoscaler_silent", 6)]
