"""The first minutes of the simulation of 400 nodes."""

import pytest

from benchmarks.repair.run import simulate
from benchmarks.repair.scenarios import SCENARIOS


def test_repair_takes_out_a_broken_rack_and_nothing_else_and_loses_less():
    without, repaired = (simulate(SCENARIOS["a rack of 32 breaks"], repair=on, seconds=720) for on in (False, True))
    assert (repaired.repaired, repaired.healthy_drained, repaired.unmovable_ended) == (32, 0, 0)
    assert repaired.gpu_hours_lost < 0.8 * without.gpu_hours_lost


@pytest.mark.parametrize("name", ["a partition", "buggy jobs"])
def test_no_node_is_drained_for_what_is_not_its_fault(name):
    assert simulate(SCENARIOS[name], repair=True, seconds=480).repaired == 0
