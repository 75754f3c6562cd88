"""The closed-loop replay, on traces that are made up here."""

import json
import random
import subprocess
import sys

import pytest

from benchmarks.spot_replay import Family, Pool
from benchmarks.steering import autoscalers, scenarios
from benchmarks.steering.policies import POLICIES
from benchmarks.steering.requests import rays
from benchmarks.steering.world import World
from tests.rigs.pages import ROOT


def runs(rng, ticks):
    made, available = [], rng.random() < 0.5
    while sum(length for _, length in made) < ticks:
        made.append([int(available := not available), 1 + int(rng.expovariate(1 / 24))])
    return made


def family(seed, hours):
    """Each pool is short half of the time, in spells of two hours on average."""
    rng = random.Random(seed)
    return Family(f"made-up-{seed}", [Pool(300, runs(rng, hours * 12)) for _ in range(3)])


def replay(scenario, policy, **options):
    return World(scenario).run(POLICIES[policy](scenario), **options)


def test_the_accounts_of_a_day_that_can_be_worked_out_by_hand():
    # Spot ends at noon. Plain Ray loses the afternoon, and steering the 60 s by which a boot outlasts a warning.
    scenario = scenarios.standard(Family("noon", [Pool(43_200, [(1, 1), (0, 1)])]))[0]
    plain, steered = replay(scenario, "ray"), replay(scenario, "nodekeeper")
    assert plain.unserved == pytest.approx((180 + 43_200 - 120) / 86_400)
    assert steered.unserved == pytest.approx((180 + 60) / 86_400)
    assert steered.cost == pytest.approx((43_320 / 3 + 43_200) / (86_400 - 240) / (2 / 3), rel=1e-3)
    assert (plain.preempted_per_day, steered.preempted_per_day) == pytest.approx((16, 16), rel=0.01)


@pytest.mark.parametrize("seed", [1, 2])
def test_steering_serves_nearly_all_at_nearly_the_floor(seed):
    for scenario in scenarios.standard(family(seed, 24)):
        steered = replay(scenario, "nodekeeper")
        assert steered.unserved < min(0.015, replay(scenario, "ray").unserved / 2) and steered.cost < 1.15


def test_no_hardship_makes_it_serve_less_than_plain_ray():
    for scenario in scenarios.hard(family(3, 12)):
        assert replay(scenario, "nodekeeper").unserved <= replay(scenario, "ray").unserved, scenario.fleet


@pytest.mark.parametrize("policy", ["ray", "nodekeeper"])
def test_leaving_out_quiet_loops_and_remembering_answers_hardly_changes_a_figure(policy, monkeypatch):
    scenario = scenarios.standard(family(4, 3))[1]
    quick = replay(scenario, policy)
    monkeypatch.setattr(autoscalers, "Remembering", rays("scheduler").ResourceDemandScheduler)
    slow = replay(scenario, policy, every_loop=True)
    # A quiet cluster is looked at once a minute, so a move may begin that much later.
    assert (slow.cost, slow.delay) == pytest.approx((quick.cost, quick.delay), rel=1e-9 if policy == "ray" else 0.03)
    assert quick.preempted_per_day == slow.preempted_per_day > 0


def test_the_commands_print_rows(tmp_path):
    def run(module, *arguments, **options):
        command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **options)

    assert "holds no .json traces" in run("steering", tmp_path).stderr
    pools = {"a": [[1, 6], [0, 6]], "b": [[1, 12]]}
    (tmp_path / "tiny.json").write_text(json.dumps({"gap_seconds": 300, "pools": pools}))
    rows = json.loads(run("steering", tmp_path, "--json", check=True).stdout)
    assert [(row["fleet"], row["policy"]) for row in rows] == [
        (fleet, policy) for fleet in ("uniform", "mixed") for policy in ("ray", "nodekeeper")
    ]
    assert list(rows[0]) == ["family", "fleet", "policy", "unserved", "cost", "failed_per_hour", "moves_per_day"]
    assert run("steering.overhead", "--nodes=20", "--rounds=1", check=True).stdout.count(" x |") == 10


def test_where_pools_fail_one_at_a_time_spare_capacity_closes_the_gap_only_if_it_is_spread():
    pools = [Pool(600, [(1, 6 + 3 * index), (0, 1), (1, 30 - 3 * index)]) for index in range(5)]
    scenario = scenarios.standard(Family("by turns", pools))[0]
    first_boot = 180 / scenario.duration
    together, spread = (replay(scenario, policy).unserved - first_boot for policy in ("spare-4", "spare-4-spread"))
    assert 0 <= spread < together / 4
