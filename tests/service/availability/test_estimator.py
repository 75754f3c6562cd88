"""The availability estimator, and the replay that measures it."""

import copy
import json
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from benchmarks import spot_replay
from service.availability.estimator import PRIOR, Estimate

NOW = 1_800_000_000.0
HOUR = 3_600.0
YEAR = 365 * 24 * HOUR
KINDS = ("success", "failure", "preemption", "rebalance")

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
offsets = st.sampled_from([0.0, 1.0, 60.0]) | st.floats(0, 100 * HOUR)
histories = st.lists(st.tuples(st.sampled_from(KINDS), offsets), min_size=1, max_size=30)


def after(*events: tuple[str, float]) -> Estimate:
    estimate = Estimate()
    for kind, offset in events:
        if kind == "preemption":
            estimate.observe_preemption(NOW + offset)
        elif kind == "rebalance":
            estimate.observe_rebalance(NOW + offset)
        else:
            estimate.observe_launch(NOW + offset, worked=kind == "success")
    return estimate


def test_a_pool_never_seen_scores_the_prior():
    assert Estimate().probability(NOW) == PRIOR


def test_one_failure_fades_up_to_the_prior_and_never_past_it():
    failed = after(("failure", 0))
    scores = [failed.probability(NOW + 1.2**power) for power in range(120)]
    assert scores == sorted(scores)
    assert scores[0] < 0.01
    assert failed.probability(NOW + 24 * HOUR) < scores[-1] == PRIOR


@pytest.mark.parametrize("age", [0, HOUR, 24 * HOUR])
def test_a_success_scores_above_the_prior(age):
    assert after(("success", 0)).probability(NOW + age) > PRIOR


@pytest.mark.parametrize("age", [0, HOUR])
def test_five_preempted_nodes_rank_below_five_that_survived(age):
    starts = [("success", second) for second in range(5)]
    losses = [("preemption", 200 + second) for second in range(5)]
    at = NOW + 240 + age
    assert after(*starts, *losses).probability(at) < PRIOR < after(*starts).probability(at)


@pytest.mark.parametrize("history", [[], [("success", 0)], [("failure", 0)], [("rebalance", 0)]])
@pytest.mark.parametrize("age", [0, 60, HOUR, 24 * HOUR])
def test_a_rebalance_lowers_the_score_less_than_a_preemption(history, age):
    at = NOW + 60 + age
    hinted = after(*history, ("rebalance", 60)).probability(at)
    assert after(*history, ("preemption", 60)).probability(at) < hinted < after(*history).probability(at)


def test_only_a_launch_requested_since_a_rebalance_clears_it():
    assert after(("rebalance", 60), ("success", 0)) == after(("success", 0), ("rebalance", 60))
    assert after(("rebalance", 60), ("success", 60)) == after(("success", 60))


def test_a_pool_that_usually_works_recovers_sooner_than_one_that_usually_fails():
    good = after(*[("success", hour * HOUR) for hour in range(20)], ("failure", 20 * HOUR))
    bad = after(*[("failure", hour * HOUR) for hour in range(21)])
    assert good.probability(NOW + 21 * HOUR) > bad.probability(NOW + 21 * HOUR)


@pytest.mark.parametrize("kind", KINDS)
def test_a_burst_counts_as_one_event(kind):
    burst = after(*[(kind, index / 50) for index in range(50)])
    once = after((kind, 0))
    assert burst.probability(NOW + HOUR) == pytest.approx(once.probability(NOW + HOUR), abs=0.001)


def test_opposite_outcomes_in_one_instant_leave_every_model_in_play():
    assert min(after(*[("success", 0), ("failure", 0)] * 1_000).weights) > 0.001


@seeded
@given(histories, st.sampled_from(KINDS), st.floats(0.001, YEAR))
def test_an_event_older_than_the_last_outcome_changes_nothing(history, kind, lateness):
    history = [*history, ("failure", 0.0)]
    assert after(*history, (kind, -lateness)) == after(*history)


@seeded
@given(histories, st.booleans())
def test_the_later_call_wins_at_equal_times(history, worked):
    estimate = after(*history)
    at = NOW + max(offset for _, offset in history)
    estimate.observe_launch(at, worked)
    assert estimate.probability(at) == float(worked)


@seeded
@given(histories, st.floats(-YEAR, 100 * YEAR))
def test_asking_at_any_time_gives_a_probability_and_changes_nothing(history, offset):
    estimate = after(*history)
    before = copy.deepcopy(estimate)
    assert 0 <= estimate.probability(NOW + offset) <= 1
    assert estimate == before


@seeded
@given(histories)
def test_the_state_is_small_and_survives_json(history):
    adapter, estimate = TypeAdapter(Estimate), after(*history)
    stored = adapter.dump_json(estimate)
    assert len(stored) < 500
    assert adapter.validate_json(stored) == estimate


def test_weights_stored_for_another_grid_are_dropped_but_the_outcome_is_kept():
    estimate = Estimate(outcome=0.0, outcome_at=NOW, weights=[0.5, 0.5])
    assert 0 < estimate.probability(NOW + 60) < PRIOR


def synthetic_pools() -> dict[str, list[list[int]]]:
    """Three unreliable pools and a good one, each about three days long in ticks of five minutes."""
    randomness = random.Random(0)
    return {
        name: [
            [instances, randomness.randint(1, longest)]
            for _ in range(40)
            for instances, longest in ((2, up), (0, 44 - up))
        ]
        for name, up in {"a": 4, "b": 4, "c": 4, "d": 40}.items()
    }


def write_run_length(folder: Path, pools: dict[str, list[list[int]]]) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "made-up.json").write_text(json.dumps({"gap_seconds": 300, "pools": pools}))
    return folder


def test_the_replay_reads_both_folder_forms_alike_and_beats_rays_formula(tmp_path, capsys):
    pools = synthetic_pools()
    upstream = tmp_path / "upstream" / "made-up"
    upstream.mkdir(parents=True)
    for name, runs in pools.items():
        samples = [instances for instances, ticks in runs for _ in range(ticks)]
        trace = {"metadata": {"gap_seconds": 300}, "data": samples}
        (upstream / f"{name}.json").write_text(json.dumps(trace))

    tables = []
    for folder in (write_run_length(tmp_path / "run-length", pools), upstream.parent):
        spot_replay.main([str(folder), "--seeds", "1"])
        tables.append(capsys.readouterr().out)

    assert tables[0] == tables[1]
    name, ratio, brier, ray_brier = tables[0].splitlines()[-1].split()
    assert name == "overall"
    assert float(ratio) < 1
    assert float(brier) < float(ray_brier)


def test_reported_preemptions_spare_failed_launches(tmp_path):
    (family,) = spot_replay.load_families(write_run_length(tmp_path, synthetic_pools()))
    assert spot_replay.compare(family, [0], HOUR).ratio < spot_replay.compare(family, [0]).ratio


def test_a_failure_is_not_avoidable_when_no_pool_has_capacity():
    family = spot_replay.Family("dry", [spot_replay.Pool(300, [(0, 100)])] * 2)
    tally = spot_replay.Tally()
    spot_replay.replay(family, spot_replay.RayFormula(2), tally, demand_gap=60, timeout=60, seed="0")
    assert (tally.nodes, tally.avoidable_failures, tally.forecasts) == (0, 0, 2)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "holds no .json traces"),
        ("{", "bad.json is not a trace"),
        ("[]", "expected gap_seconds and pools"),
        ('{"gap_seconds": 0, "pools": {"a": [[1, 1]]}}', "positive number"),
        ('{"gap_seconds": 1, "pools": {"a": [[1]]}}', "1 or more ticks"),
        ('{"metadata": {"gap_seconds": 1}, "data": []}', "at least one sample"),
        ('{"metadata": {"gap_seconds": 1}, "data": [1]}', "only one pool"),
        ('{"gap_seconds": 1, "pools": {"a": [[1, 1]], "b": [[1, 1]]}}', "too short"),
    ],
)
def test_the_replay_says_what_is_wrong_with_a_folder(tmp_path, capsys, content, complaint):
    if content is not None:
        (tmp_path / "bad.json").write_text(content)
    with pytest.raises(SystemExit, match="2"):
        spot_replay.main([str(tmp_path)])
    assert complaint in capsys.readouterr().err


def test_the_replay_refuses_a_missing_folder(tmp_path):
    with pytest.raises(spot_replay.TraceError, match="is not a folder"):
        spot_replay.load_families(tmp_path / "missing")
