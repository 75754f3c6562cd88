"""The replay of jobs, on traces that are made up here."""

import json
import random
import subprocess
import sys

import pytest

from benchmarks import jobs
from benchmarks.spot_replay import TraceError
from tests.rigs.pages import ROOT

_HEADER = "arrival_seconds,duration_seconds,gpus"


def write_case(folder, rows, pools, fleet="mixed", days=0.25, **market):
    market = {"gap_seconds": 600, "warning_seconds": 120, "plenty": 16, "pools": pools, **market}
    (folder / "market.json").write_text(json.dumps({"prices": dict.fromkeys(pools, 0.25), **market}))
    (folder / "jobs.csv").write_text("\r\n".join([_HEADER, *(",".join(map(str, row)) for row in rows)]), "utf-8-sig")
    case = {"name": "made-up", "market": "market.json", "jobs": "jobs.csv", "fleet": fleet, "days": days}
    (folder / "cases.json").write_text(json.dumps([case]))
    return folder / "cases.json"


def test_the_accounts_of_a_preempted_job_can_be_worked_out_by_hand(tmp_path):
    (case,) = jobs.load_cases(write_case(tmp_path, [(0, 3_000, 1)], {"a": [[16, 3], [0, 33]]}))
    row = jobs.replay(case, "nodekeeper")
    # It is warned at 1,800 s, dies with 1,200 s saved, resumes on demand at 2,040 s, and idles there for 60 s.
    assert row["delay"] == pytest.approx((2_040 + 1_800) / 3_000 - 1)
    assert row["price"] == pytest.approx((1_920 * 0.25 + 2_100) / 3_000)
    assert row["cost"] == pytest.approx(row["price"] / ((1_800 * 0.25 + 1_200) / 3_000))
    assert (row["preempted_per_day"], row["moved_per_day"]) == (4, 0)


def test_merging_what_a_burst_leaves_beats_plain_ray_and_then_moves_stop(tmp_path):
    burst = [(0, 20_000 if index % 5 == 0 and index < 20 else 900, 1) for index in range(32)]
    (case,) = jobs.load_cases(write_case(tmp_path, burst, {"a": [[16, 36]]}, "eights"))
    plain, default, movable = (jobs.replay(case, name) for name in ("ray", "nodekeeper", "nodekeeper-movable"))
    assert max(default["cost"], movable["cost"]) < plain["cost"] / 2
    assert default["moved_per_day"] == movable["moved_per_day"] == 3 * 4


@pytest.mark.parametrize("seed", [1, 2])
def test_with_fractions_and_gangs_on_a_fickle_market_it_is_far_cheaper_than_on_demand_and_quicker_than_ray(
    tmp_path, seed
):
    rng = random.Random(seed)
    rows = [(rng.randrange(20_000), rng.expovariate(1 / 9_000), rng.choice((0.25, 0.5, 1, 4, 16))) for _ in range(30)]
    pools = {name: [[count, rng.randint(3, 24)] for count in (16, 2, 0) * 8] for name in "abcdef"}
    (case,) = jobs.load_cases(write_case(tmp_path, rows, pools, days=0.5))
    ours, plain, steady = (jobs.replay(case, name) for name in ("nodekeeper-movable", "ray", "ray-on-demand"))
    assert ours["cost"] < 0.6 * steady["cost"] and ours["delay"] < plain["delay"]


def test_the_command_prints_each_policys_row(tmp_path):
    command = [sys.executable, "-m", "benchmarks.jobs", write_case(tmp_path, [(0, 900, 1)], {"a": [[16, 36]]})]
    rows = json.loads(subprocess.run([*command, "--json"], cwd=ROOT, capture_output=True, check=True).stdout)
    assert [row["policy"] for row in rows] == ["ray", "ray-on-demand", "nodekeeper", "nodekeeper-movable"]
    assert list(rows[0]) == ["case", "policy", "price", "cost", "delay", "preempted_per_day", "moved_per_day"]


@pytest.mark.parametrize(
    ("rows", "more", "words"),
    [
        ([(0, 60, "many")], {}, "jobs.csv"),
        ([(99_999, 60, 1)], {}, "no job arrives"),
        ([(0, 60, 1)], {"days": 9}, "shorter than 9 days"),
        ([(0, 60, 1)], {"prices": {}}, "no price for a"),
    ],
)
def test_a_bad_case_is_refused_with_its_cause(tmp_path, rows, more, words):
    with pytest.raises(TraceError, match=words):
        jobs.load_cases(write_case(tmp_path, rows, {"a": [[16, 36]]}, **more))
