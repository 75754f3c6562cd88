"""The work of a machine that is too old gets another place."""

import pytest

from tests.rigs.steering_bench import fleet, job, planned


def expire(bench, *keys, held_by=None):
    bench.plan["expired"] = [{"cloud_instance_id": key, "held_by": held_by} for key in keys]
    return list(keys)


def test_an_old_machine_is_replaced_first_and_its_work_goes_to_no_other_old_one():
    bench = fleet({"g8": 8})
    old = expire(bench, *(bench.add("g8", work=[job(bench)] * 4) for _ in range(2)))
    assert bench.loop() == {"g8": 1}
    new = bench.add("g8", "RAY_INSTALLING")
    assert (bench.loop(), bench.ready) == ({}, [])
    bench.add("g8", idle=999, key=new)
    assert (bench.loop(), bench.ready, bench.ended) == ({}, old, [])
    assert planned(bench, "kind", "targets", "hourly_saving") == [("expire", [new], None)] * 2


def test_an_idle_old_machine_that_min_workers_keeps_goes_once_its_successor_runs():
    bench = fleet({"g8": 8})
    bench.types["g8"].min_worker_nodes = 1
    old = expire(bench, bench.add("g8", idle=999))
    assert (bench.loop(), bench.ready) == ({"g8": 1}, [])
    new = bench.add("g8", "RAY_INSTALLING")
    assert (bench.loop(), bench.ready, bench.ended) == ({}, [], [])
    bench.add("g8", key=new)
    assert (bench.loop(), {*bench.ready, *bench.ended}) == ({}, set(old))


@pytest.mark.parametrize(
    ("work", "most", "by_service", "held_by"),
    [({"restart": "never"}, 9, None, "no_restart"), ({}, 1, None, "no_room"), ({}, 9, "quiet_hours", "quiet_hours")],
)
def test_an_old_machine_stays_if_its_work_may_not_move_or_has_nowhere_to_go(work, most, by_service, held_by):
    bench = fleet({"g8": 8})
    bench.types["g8"].max_worker_nodes = most
    expire(bench, bench.add("g8", work=[job(bench, **work)]), held_by=by_service)
    assert (bench.loop(), planned(bench, "kind", "held_by")) == ({}, [("expire", held_by)])
