"""The steerer under a quota, around Ray's real scheduler and against the real service."""

from dataclasses import replace

import pytest

from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.adapter.steering import steerer
from nodekeeper.adapter.steering.quota_keeper import QuotaKeeper
from nodekeeper.errors import NodekeeperError
from tests.rigs.quota_heads import attach
from tests.rigs.steering_bench import CPU, GPU, Bench

FOUR = {"GPU": 4, "CPU": 4}


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


class Held(Bench):
    def __init__(self, client, file, sizes, **settings):
        self.client, self.file, self.away, self.calls = client, file, False, 0
        attach(client, sizes)
        super().__init__(sizes, **settings)
        self.quota.applies = True

    def restart(self):
        self.quota = QuotaKeeper(self.send, lambda: not self.away, self.file)
        super().restart()

    def send(self, request):
        self.calls += 1
        return self.client.ask_for_room(request)

    def filled(self, *node_types):
        keys = [self.add(name, used=self.types[name].resources) for name in node_types]
        self.loop()
        return keys

    @property
    def infeasible(self):
        reply = self.reply
        gangs, constraints = reply.infeasible_gang_resource_requests, reply.infeasible_cluster_resource_constraints
        return [*reply.infeasible_resource_requests, *gangs, *constraints]


@pytest.fixture
def under(serve, tmp_path, request):
    def start(sizes, limit=4, prices=None, **settings):
        kinds = {name: {"hourly_cost": price} for name, price in (prices or {}).items()}
        quota = {"name": "q", **(limit if isinstance(limit, dict) else {"resources": {"GPU": limit}})}
        service = serve(config={"quotas": [quota], "cluster_patterns": {"*": {"node_types": kinds}}}, workers=False)
        both = [Held(HeadClient(service.url, n, retries=0), tmp_path / n, sizes, **settings) for n in ("a", "b")]
        for bench in both:
            bench.prices = prices or {}
            request.addfinalizer(bench.client.close)
        return both

    return start


@pytest.mark.parametrize("enabled", [True, False])
def test_a_smaller_type_takes_the_room_that_is_left_and_the_rest_is_not_infeasible(under, enabled):
    bench, other = under({"large": FOUR, "small": GPU}, 6, {"large": 1, "small": 1}, enabled=enabled)
    other.filled("large")
    assert (bench.loop(tasks=[GPU] * 8), bench.infeasible) == ({"small": 2}, [])


def test_a_cheaper_type_is_used_under_a_limit_on_the_hourly_cost_and_never_an_unpriced_one(under):
    bench, _ = under({"large": FOUR, "small": GPU, "unpriced": GPU}, {"hourly_cost": 2.5}, {"large": 3, "small": 1})
    assert bench.loop(tasks=[GPU] * 4) == {"small": 2}


def test_work_without_gpus_goes_on_when_those_are_used_up_and_is_not_given_any_for_want_of_cpus(under):
    bench, _ = under({"small": GPU, "cpu": {"CPU": 8}}, 0)
    assert bench.loop(tasks=[GPU, CPU]) == {"cpu": 1}
    bench, _ = under({"small": GPU, "cpu": {"CPU": 8}}, {"resources": {"CPU": 4}})
    assert bench.loop(tasks=[CPU]) == {}


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("kind", ["gang", "reserved"])
def test_a_gang_or_a_reservation_gets_all_or_none_and_starts_in_the_round_after_room_frees(under, kind, enabled):
    bench, other = under({"small": GPU}, enabled=enabled)
    key = other.add("small")
    other.loop()
    assert (bench.loop(**{kind: [GPU] * 4}), bench.infeasible) == ({}, [])
    del other.nodes[key]
    assert other.loop(tasks=[]) == {} and other.loop(tasks=[GPU]) == {}
    assert bench.loop(**{kind: [GPU] * 4}) == {"small": 4}


def test_a_gang_larger_than_the_quota_holds_up_nobody_and_such_a_reservation_gets_what_there_is(under):
    bench, other = under({"small": GPU})
    assert (bench.loop(gang=[GPU] * 5), bench.infeasible) == ({}, [])
    assert (other.loop(reserved=[GPU] * 9), other.infeasible) == ({"small": 4}, [])


@pytest.mark.parametrize("enabled", [True, False])
def test_a_gang_that_waits_for_room_keeps_no_idle_machine(under, enabled):
    bench, other = under({"small": GPU}, enabled=enabled)
    other.filled("small", "small")
    idle = bench.add("small", idle=999)
    assert [bench.loop(gang=[GPU] * 3) for _ in range(2)] == [{}, {}] and bench.ended == [idle]


def test_min_workers_and_spare_capacity_are_held_too(under):
    bench, _ = under({"small": GPU}, 3, spare={"GPU": 9})
    assert bench.loop() == {"small": 3}
    bench.types["small"] = replace(bench.types["small"], min_worker_nodes=5)
    bench.plan["spare"], bench.states = {}, {"small": "resting"}
    assert bench.loop(after=30) == {"small": 3}


def test_a_warned_machine_is_replaced_at_the_limit_and_only_once(under):
    bench, other = under({"small": GPU}, 1)
    (key,) = bench.filled("small")
    assert other.loop(tasks=[GPU]) == {}
    bench.add("small", "RAY_STOPPING", used=GPU, key=key)
    assert bench.loop() == {"small": 1}
    bench.add("small", "REQUESTED")
    assert bench.loop(tasks=[GPU]) == {} and other.loop(tasks=[GPU]) == {}


def test_a_drain_with_a_far_deadline_lends_no_room_unless_it_is_a_repair(under):
    bench, _ = under({"small": GPU}, 2)
    key, _ = bench.filled("small", "small")
    bench.left[bench.add("small", "RAY_STOPPING", used=GPU, key=key)] = 1e8
    assert bench.loop(tasks=[GPU]) == {}
    bench.plan["repairs"] = [{"cloud_instance_id": key, "certain": True}]
    assert bench.loop() == {"small": 1} and bench.client.get_quotas()["items"][0]["limits"][0]["granted"] == 2


@pytest.mark.parametrize(("seconds", "launches"), [(60, {"small": 1}), (1e8, {})])
def test_without_steering_too_only_a_near_deadline_lends_room(under, seconds, launches):
    bench, _ = under({"small": GPU}, 1, enabled=False)
    (key,) = bench.filled("small")
    bench.left[bench.add("small", "RAY_STOPPING", used=GPU, key=key)] = seconds
    assert bench.loop(tasks=[GPU]) == launches


@pytest.mark.parametrize("enabled", [True, False])
def test_a_cluster_whose_launches_keep_failing_goes_back_into_the_line(under, enabled):
    bench, other = under({"small": GPU}, 1, enabled=enabled)

    def tries():
        launches, bench.states = bench.loop(after=20, tasks=[GPU]), {"small": "resting"}
        if launches:
            key = bench.add("small", "REQUESTED")
            bench.loop(tasks=[GPU])
            del bench.nodes[key]
        return bool(launches)

    assert all(tries() for _ in range(10)) and other.loop(tasks=[GPU]) == {}
    assert not all(tries() for _ in range(10)) and other.loop(tasks=[GPU]) == {"small": 1}


def test_a_machine_that_dies_at_work_keeps_its_room_until_ray_has_noticed(under):
    bench, other = under({"small": GPU}, 1)
    del bench.nodes[bench.filled("small")[0]]
    assert bench.loop() == {} and other.loop(tasks=[GPU]) == {}
    assert bench.loop(after=60, tasks=[GPU]) == {"small": 1}


def test_a_failed_launch_keeps_its_room_for_the_next_type_and_one_that_hangs_is_cancelled_for_it(under):
    bench, other = under({"small": GPU, "steady": GPU}, 1)
    assert bench.loop(tasks=[GPU]) == {"small": 1} and other.loop(tasks=[GPU]) == {}
    key = bench.add("small", "ALLOCATED")
    bench.stuck = {key}
    assert (bench.loop(tasks=[GPU]), bench.ended) == ({}, [key])
    del bench.nodes[key]
    bench.states = {"small": "resting"}
    assert bench.loop(tasks=[GPU]) == {"steady": 1}


@pytest.mark.parametrize(("spot", "launches"), [(GPU, {"spot": 1}), (FOUR, {})])
def test_a_move_may_use_the_room_of_the_machine_that_leaves_and_no_more(under, spot, launches):
    bench, _ = under({"spot": spot, "steady": GPU}, 1, {"spot": 1, "steady": 9})
    bench.due(*bench.filled("steady"))
    assert bench.loop() == launches


@pytest.mark.parametrize("restarts", [False, True])
def test_in_an_outage_it_replaces_what_it_has_and_does_not_grow(under, restarts):
    bench, _ = under({"small": GPU})
    lost, _ = bench.filled("small", "small")
    bench.away = True
    assert bench.loop(tasks=[GPU]) == {}
    del bench.nodes[lost]
    bench.loop(after=100, advised=False)
    if restarts:
        bench.restart()
    assert (bench.loop(after=999, advised=False, tasks=[GPU] * 3), bench.infeasible) == ({"small": 1}, [])


def test_a_lost_reply_launches_nothing_and_a_damaged_file_does_not_lift_the_quota(under):
    bench, _ = under({"small": GPU})
    bench.loop()

    def lose(request):
        Held.send(bench, request)
        raise NodekeeperError("unreachable", "lost")

    bench.quota._send = lose
    assert bench.loop(tasks=[GPU]) == {}
    bench.file.write_text("{")
    bench.away = True
    bench.restart()
    assert bench.loop(tasks=[GPU]) == {}
    bench.quota.applies = False
    assert bench.loop(tasks=[GPU] * 9) == {"small": 9} and not bench.file.exists()


def test_a_round_in_which_steering_throws_is_still_held(under, monkeypatch, steering_never_falls_over):
    bench, _ = under({"small": GPU})
    monkeypatch.setattr(steerer.Steerer, "_policy", None)
    assert bench.loop(tasks=[GPU] * 9) == {"small": 4}
    monkeypatch.setattr(steerer, "plan", None)
    assert bench.loop(tasks=[GPU] * 9) == {} and len(steering_never_falls_over) == 3
    steering_never_falls_over.clear()


def test_a_calm_cluster_does_not_ask(under):
    bench, _ = under({"small": GPU})
    bench.filled("small")
    calls = bench.calls
    assert [bench.loop() for _ in range(10)] == [{}] * 10 and bench.calls == calls
