from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodekeeper.protocol.shapes import Shape
from service.demand.capacity import NodeSize
from service.demand.rules import sum_units
from service.waiting.rules import Supply, WaitCause, explain, left_over

GPU = NodeSize.of({"CPU": 4, "GPU": 1}, {"zone": "a"})
SOLD_OUT = WaitCause("no_capacity", "spot is sold out", "Add types.")
FULL = WaitCause("max_workers", "od is full", "Raise it.")
DEAR = WaitCause("blocked", "od is dear", "Allow it.")
SILENT = WaitCause("autoscaler_silent", "Silent")


def why(*sources, shape=None, count=1, silence=None, infeasible=False, gang=False):
    return explain(shape or Shape.of({"GPU": 1}), count, sources, silence, infeasible, gang)


def test_every_type_that_fits_is_named_with_its_obstacle_and_a_fault_comes_before_a_limit():
    cpu = Supply("cpu", NodeSize.of({"CPU": 64}, {}), launching=3)
    found = why(Supply("od", GPU, obstacle=FULL), cpu, Supply("spot", GPU, obstacle=SOLD_OUT))
    assert (found.reason, found.detail) == ("no_capacity", "spot is sold out; od is full. Add types. Raise it.")


def test_machines_on_their_way_say_how_much_they_will_hold():
    assert why(Supply("od", GPU, launching=2), count=2) == WaitCause("launching", "2 od are being launched")
    found = why(Supply("od", GPU, installing=1, obstacle=FULL), count=5)
    assert found.reason == "installing"
    assert found.detail == "1 od is starting Ray, with room for 1 of these. od is full. Raise it."


def test_a_limit_is_no_reason_while_another_type_is_free_but_a_shortage_is():
    assert why(Supply("od", GPU, obstacle=FULL), Supply("other", GPU)).reason == "unknown"
    found = why(Supply("spot", GPU, obstacle=SOLD_OUT), Supply("od", GPU))
    assert found[:2] == ("no_capacity", "spot is sold out; od has not been asked for")


def test_a_gang_is_held_back_by_a_type_that_can_bring_only_part_of_it():
    barred, od = Supply("spot", GPU, obstacle=WaitCause("blocked", "spot is blocked")), Supply("od", GPU, room=3)
    words = "spot is blocked; max_workers allows only 3 more od. Its 4 bundles must all be placed at once"
    assert why(barred, od, count=4, gang=True)[:2] == ("blocked", words)
    assert why(od, count=4, gang=True).reason == "max_workers"
    assert why(barred, od, count=3, gang=True).reason == why(barred, od, count=4).reason == "unknown"
    # Ray knows what the count does not show, such as a strict spread.
    assert why(Supply("full", GPU, obstacle=FULL), od, count=3, gang=True, infeasible=True).reason == "max_workers"
    sold_out = why(Supply("spot", GPU, obstacle=SOLD_OUT), count=4, gang=True)
    assert sold_out[:2] == ("no_capacity", "spot is sold out. Its 4 bundles must all be placed at once")


def test_a_price_holds_a_type_back_only_as_a_stand_in():
    assert why(Supply("od", GPU, too_dear=DEAR)).reason == "unknown"
    assert "od is dear" in why(Supply("od", GPU, too_dear=DEAR), Supply("spot", GPU, obstacle=SOLD_OUT)).words


@pytest.mark.parametrize(
    "shape",
    [
        Shape.of({"GPU": 2}),
        Shape.of({"TPU": 1}),
        Shape.of({"GPU": 1}, {"zone": "!a"}),
        Shape.of({"node:10.0.0.9": 0.01}),
        Shape.of({"CPU": 1}, {"ray.io/node-id": "ab12"}),
    ],
)
def test_what_no_new_machine_could_hold_is_said_so_whatever_else_is_going_on(shape):
    assert why(Supply("od", GPU, launching=1), shape=shape, silence=SILENT).reason == "fits_no_node_type"


def test_rays_verdict_settles_only_what_the_node_types_leave_open():
    od = Supply("od", GPU)
    assert why(od, shape=Shape.of({"memory": 2**40}), infeasible=True).reason == "fits_no_node_type"
    assert why(od, shape=Shape.of({"memory": 2**40})).reason == "unknown"
    assert why(od, count=9, infeasible=True, gang=True).reason == "max_workers"
    assert why(od, infeasible=True).reason == "unknown"


def test_nothing_is_on_its_way_from_a_silent_autoscaler():
    assert why(Supply("od", GPU, launching=1), silence=SILENT) == SILENT


def test_cpu_bundles_do_not_take_the_room_that_gpu_bundles_need():
    wanted = Counter({Shape.of({"CPU": 4}): 2, Shape.of({"CPU": 1, "GPU": 1}): 3})
    assert left_over(wanted, [(GPU, 2), (NodeSize.of({"CPU": 8}, {}), 1)]) == {Shape.of({"CPU": 1, "GPU": 1}): 1}


amounts = st.dictionaries(st.sampled_from(["CPU", "GPU", "x"]), st.sampled_from([0.5, 1, 2, 8]), min_size=1)


@given(st.lists(st.tuples(amounts, st.integers(1, 30)), max_size=5), st.lists(st.tuples(amounts, st.integers(0, 9))))
def test_filling_machines_in_bulk_equals_filling_each_and_overfills_none(bundles, kinds):
    wanted = Counter({Shape.of(resources): count for resources, count in bundles})
    machines, left = [(NodeSize.of(resources, {}), count) for resources, count in kinds], wanted
    for machine in (machine for machine, count in machines for _ in range(count)):
        before, left = left, left_over(left, [(machine, 1)])
        assert sum_units((before - left).items()) <= Counter(machine.units)
    assert left_over(wanted, machines) == left
