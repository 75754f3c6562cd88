"""Work moves onto fewer, smaller or cheaper machines, when that pays."""

from dataclasses import replace

import pytest

from tests.rigs.steering_bench import CPU, GPU, Bench, actor, fleet, gpus, job, planned

_HOUR = 3_600


def save(bench, *keys):
    for key in keys:
        bench.holdings[key] = [replace(held, saved_at=bench.now) for held in bench.holdings[key]]


def test_what_a_burst_leaves_is_merged_onto_one_machine_in_one_go():
    bench = fleet({"g8": 8})
    keys = [bench.add("g8", work=[job(bench)] * count) for count in (1, 3, 1, 2)]
    assert (bench.loop(), sorted(bench.ready)) == ({}, [keys[0], *keys[2:]])
    assert planned(bench, "kind", "targets", "hourly_saving") == [("consolidate", [keys[1]], 8)] * 3


@pytest.mark.parametrize("large", [{"GPU": 4, "CPU": 48}, {"CPU": 192}])
def test_a_little_work_on_a_large_machine_gets_a_small_one_and_waits_until_that_runs(large):
    bench = Bench({"large": large, "small": {"CPU": 4}}, consolidate_after_seconds=0)
    key = bench.add("large", work=[job(bench, CPU, owner="vision")] * 3)
    assert bench.loop() == {"small": 1}
    small = bench.add("small", "RAY_INSTALLING")
    assert (bench.loop(), planned(bench, "owners", "targets", "ready")) == ({}, [(["vision"], [small], False)])
    assert planned(bench, "hourly_saving", "lost_work_cost") == [(None, None)], "an estimate is no figure"
    bench.add("small", idle=999, key=small)
    assert (bench.loop(), bench.ready, bench.ended) == ({}, [key], [])


@pytest.mark.parametrize(("unpriced", "is_known"), [({"CPU": 2}, True), (GPU, False)])
def test_lost_work_has_a_price_unless_it_would_rest_on_the_estimate_for_a_type_with_none(unpriced, is_known):
    bench = Bench({"g8": {"GPU": 8, "CPU": 96}, "other": unpriced}, consolidate_after_seconds=0)
    bench.prices, bench.states["other"] = {"g8": 80}, "blocked"
    bench.add("g8", work=[job(bench)]), bench.add("g8", work=[job(bench)] * 2)
    bench.loop()
    assert planned(bench, "lost_work_cost") == [(pytest.approx(10 * 65 / _HOUR, abs=1e-5) if is_known else None,)]


@pytest.mark.parametrize("arrives", [True, False])
def test_a_machine_that_is_kept_for_moved_work_may_go_idle_as_soon_as_that_has_come(arrives):
    bench = fleet({"dear1": 2, "cheap1": 1})
    key, target = bench.add("dear1", work=[job(bench)]), bench.add("cheap1", idle=999)
    assert (bench.loop(), bench.ready) == ({}, [key])
    del bench.nodes[key]
    bench.add("cheap1", work=[job(bench)] * arrives, key=target)
    bench.loop()
    bench.add("cheap1", idle=999, key=target)
    assert (bench.loop(), bench.ended) == ({}, [target] * arrives)


def test_a_machine_is_judged_only_once_its_work_has_been_unchanged_for_a_while():
    bench = fleet({"g8": 8}, consolidate_after_seconds=120)
    key, _ = bench.add("g8", work=[job(bench)]), bench.add("g8", work=[job(bench, gpus(4), restart="never")])
    bench.loop()
    bench.add("g8", work=[job(bench)] * 2, key=key)
    assert [(bench.loop(after=seconds), bench.ready)[1] for seconds in (100, 100, 20)] == [[], [], [key]]


@pytest.mark.parametrize(
    ("price", "work", "preemptions", "launches"),
    [
        (0.5, {}, 0, {"b1": 1}),
        (0.95, {"age": 99 * _HOUR}, 0, {}),
        (0.8, {"age": 60}, 0, {}),
        (0.8, {"age": 3_000, "saved_at": -2_000}, 0, {}),
        (0.8, {"age": 3_000}, 0, {"b1": 1}),
        (0.5, {}, 2, {}),
    ],
)
def test_the_saving_must_outweigh_the_lost_work_the_overlap_and_more_preemptions(price, work, preemptions, launches):
    bench = fleet({"a1": 1, "b1": price})
    bench.preemptions["b1"] = preemptions
    bench.add("a1", work=[job(bench, **work)])
    assert bench.loop() == launches


def test_a_dearer_pool_is_bought_if_its_machines_last_much_longer():
    bench = fleet({"flaky1": 1, "lasting1": 1.2})
    assert bench.loop(tasks=[GPU]) == {"flaky1": 1}
    bench.preemptions = {"flaky1": 1, "lasting1": 0.1}
    assert bench.loop(tasks=[GPU]) == {"lasting1": 1}


@pytest.mark.parametrize(
    ("node_type", "work", "settings", "held_by"),
    [
        ("steady8", {}, {}, "on_demand"),
        ("steady8", {}, {"return_to_spot": True}, "on_demand"),
        ("steady8", {"movable": True}, {}, None),
        ("steady8", {"restart": "serve"}, {}, None),
        ("g8", {"saved_at": -_HOUR, "age": 9 * _HOUR}, {"return_to_spot": True}, "max_lost_seconds"),
        ("g8", {"restart": "maybe"}, {"return_to_spot": True}, "task"),
        ("g8", {}, {"consolidate": False}, "consolidate"),
    ],
)
def test_what_may_not_be_consolidated_is_suggested_with_its_saving_and_buys_nothing(node_type, work, settings, held_by):
    bench = fleet({node_type: 8, "g1": 1}, **settings)
    bench.add(node_type, work=[job(bench, **work)])
    assert bench.loop() == ({} if held_by else {"g1": 1})
    assert planned(bench, "held_by", "hourly_saving") == ([(held_by, 7)] if held_by else [])


def test_protection_the_budget_and_min_workers_keep_machines():
    bench = fleet({"g8": 8})
    keys = [bench.add("g8", work=[job(bench)]) for _ in range(4)]
    bench.types["g8"].min_worker_nodes = 2
    bench.loop()
    assert len(bench.ready) == 2
    bench.plan["kept"] = [{"cloud_instance_id": key, "held_by": "protection"} for key in keys[:3]]
    bench.loop()
    assert bench.ready == keys[3:]
    bench.plan |= {"kept": [], "return_at_once": 0, "consolidation_held_by": "budget"}
    bench.loop()
    assert (bench.ready, bench.held_by) == ([], ["budget"] * 2)


def test_no_move_is_made_if_rays_spreading_would_leave_a_piece_without_room():
    def ready(sizes):
        bench = fleet({"g8": 8, "g4": 4, "g1": 1})
        bench.states = dict.fromkeys(bench.types, "blocked")
        bench.add("g8", work=[job(bench, gpus(size)) for size in sizes])
        bench.add("g8", work=[job(bench, gpus(4), restart="never")])
        bench.add("g8", work=[job(bench, gpus(7), restart="never")])
        bench.loop()
        return bool(bench.ready)

    # The small piece may land first, and would go to the machine that the large one needs.
    assert (ready([4, 1]), ready([3, 1])) == (False, True)


def test_a_drain_waits_while_an_idle_machine_would_attract_its_work():
    bench = fleet({"g8": 8})
    key, _ = bench.add("g8", work=[job(bench)]), bench.add("g8", work=[job(bench)] * 4)
    idle = bench.add("g8")
    assert (bench.loop(), bench.ready) == ({}, [])
    del bench.nodes[idle]
    assert (bench.loop(), bench.ready) == ({}, [key])


def test_a_placement_groups_machines_are_drained_together():
    bench = fleet({"dear8": 8, "cheap8": 2})
    keys = [bench.add("dear8", work=[job(bench, gpus(8), gang="run")]) for _ in range(2)]
    bench.add("cheap8"), (late := bench.add("cheap8", "RAY_INSTALLING"))
    assert (bench.loop(), bench.ready, len(bench.steerer.moves)) == ({}, [], 2)
    bench.add("cheap8", key=late)
    assert (bench.loop(), bench.ready) == ({}, keys)


def test_a_restart_of_the_whole_group_counts_against_moving_one_of_its_machines():
    def launches(others):
        bench = fleet({"dear8": 3, "cheap8": 2})
        for node_type in ("dear8", *["cheap8"] * others):
            bench.add(node_type, work=[job(bench, gpus(8), gang="run", saved_at=bench.now - 600)])
        return bench.loop()

    assert (launches(0), launches(9)) == ({"cheap8": 1}, {})


def test_work_that_saves_regularly_gets_its_machine_just_in_time_and_moves_just_after_a_save():
    bench = fleet({"dear1": 2, "cheap1": 1})
    bench.states["cheap1"] = "resting"
    key = bench.add("dear1", work=[job(bench)])
    bench.loop(after=0), bench.loop(after=600), save(bench, key), bench.loop(after=0)
    bench.states.clear()
    assert (bench.loop(after=250), bench.held_by) == ({}, ["checkpoint"])
    assert bench.loop(after=130) == {"cheap1": 1}
    bench.add("cheap1", idle=999)
    assert (bench.loop(after=180), bench.ready, bench.ended) == ({}, [], [])
    assert (bench.loop(after=50), bench.ready) == ({}, []), "the save is late, and is waited for"
    save(bench, key), bench.loop()
    assert planned(bench, "ready", "grace_seconds") == [(True, 10)]


@pytest.mark.parametrize(
    ("work", "grace"), [({}, 120), ({"restart": "train"}, 600), ({"saved_at": -_HOUR, "movable": True}, 600)]
)
def test_work_is_given_as_long_as_it_can_use(work, grace):
    bench = fleet({"g8": 8})
    bench.add("g8", work=[job(bench, **work)]), bench.add("g8", work=[job(bench)] * 4)
    bench.loop()
    assert planned(bench, "ready", "grace_seconds") == [(True, grace)]


def test_a_machine_that_was_bought_for_a_move_is_not_given_up_when_the_balance_tips():
    bench = fleet({"a1": 1, "b1": 0.8})
    key = bench.add("a1", work=[job(bench)])
    assert bench.loop() == {"b1": 1}
    bench.add("b1", idle=999)
    bench.holdings[key] = [job(bench, age=1)]
    assert (bench.loop(), bench.ready, bench.ended) == ({}, [key], [])


def test_in_observe_mode_the_saving_is_said_and_nothing_is_launched():
    bench = fleet({"g8": 8, "g1": 1})
    bench.plan["acting"] = False
    bench.add("g8", work=[job(bench)])
    assert (bench.loop(), planned(bench, "kind", "hourly_saving")) == ({}, [("consolidate", 7)])


def test_an_idle_machine_is_left_to_rays_idle_timeout_also_beside_a_reservation():
    bench = fleet({"g8": 8})
    bench.add("g8", work=[job(bench)]), bench.add("g8"), bench.add("g8", work=[actor(None, "no_loss")])
    assert (bench.loop(reserved=[GPU]), bench.steerer.moves) == ({}, [])


def test_a_large_fleets_machines_are_judged_in_turn_and_a_suggestion_stays():
    bench = fleet({"g8": 8, "g1": 1}, consolidate=False)
    bench.types["g1"].max_worker_nodes = 999
    for _ in range(450):
        bench.add("g1", work=[job(bench, restart="never")])
    key = bench.add("g8", work=[job(bench, gpus(2))])
    found = [(bench.loop(), (key,) in planned(bench, "cloud_instance_id"))[1] for _ in range(5)]
    assert found == [False, True, True, True, True]


def test_more_is_bought_where_spread_fractions_would_take_the_room_of_a_whole_gpu():
    bench = fleet({"g8": 8, "g1": 1})
    key = bench.add("g8", work=[job(bench), job(bench, {"GPU": 0.5}), job(bench, {"GPU": 0.5})])
    launched = 0
    while count := bench.loop().get("g1"):
        launched += len([bench.add("g1", idle=999) for _ in range(count)])
    assert (launched, bench.ready, bench.ended, planned(bench, "hourly_saving")) == (3, [key], [], [(5,)])


@pytest.mark.parametrize("need", [{}, {"memory": 1}])
@pytest.mark.parametrize("cpus", [0, 2])
def test_an_actor_that_holds_no_cpu_is_moved_only_to_where_there_is_one(need, cpus):
    bench = Bench({"head": {"CPU": cpus, "memory": 8}, "small": {"CPU": 4, "memory": 8}}, consolidate_after_seconds=0)
    bench.types["head"].max_worker_nodes = 0
    _, key = bench.add("head"), bench.add("small", work=[job(bench, need)])
    assert (bench.loop(), bench.ready) == ({}, [key] if cpus else [])


@pytest.mark.parametrize(("held", "waits"), [(actor({}, "never"), False), (actor(None, "no_loss"), True)])
def test_a_drain_does_not_wait_for_a_machine_that_work_without_resources_keeps_for_good(held, waits):
    bench = fleet({"g8": 8})
    key, _ = bench.add("g8", work=[job(bench)]), bench.add("g8", work=[job(bench, gpus(4), restart="never")])
    bench.add("g8", work=[held])
    assert (bench.loop(), bench.ready) == ({}, [] if waits else [key])


@pytest.mark.parametrize(
    ("free", "inside", "held_by"), [(1, [], None), (0, [], "unknown_work"), (0, [actor(None, "serve")], None)]
)
def test_a_bundle_stays_while_something_unknown_runs_in_it(free, inside, held_by):
    bench, name = fleet({"steady8": 8, "g1": 1}), f"GPU_group_{'a' * 36}"
    key = bench.add("steady8", work=[replace(actor(GPU, "no_loss"), kind="bundle"), *inside])
    node = bench.nodes[key].ray_node
    node.total_resources[name], node.available_resources[name] = 1, free
    bench.add("g1", idle=999)
    assert (bench.loop(), bench.held_by) == ({}, [held_by])


def test_nothing_is_bought_for_a_move_that_min_workers_allows_only_once_another_machine_has_come():
    bench = fleet({"g8": 8, "g1": 1})
    bench.types["g8"].min_worker_nodes = 1
    bench.add("g8", work=[job(bench)]), bench.add("g8", "RAY_INSTALLING")
    assert (bench.loop(tasks=[gpus(8)]), bench.steerer.moves) == ({}, [])


def test_machines_are_not_bought_again_and_again_for_a_move_that_a_periodic_task_calls_off():
    bench = fleet({"g8": 8, "g1": 1}, consolidate_after_seconds=120)
    key, bought_at = bench.add("g8"), []
    for second in range(0, _HOUR, 20):
        bench.add("g8", key=key, work=[job(bench, restart="serve"), *[actor(CPU, "maybe")] * (second % 200 == 180)])
        if bench.loop(after=20):
            bought_at.append(second)
            bench.add("g1", "RAY_INSTALLING", key="target")
        elif "target" in bench.ended:
            del bench.nodes["target"]
        elif "target" in bench.nodes and (up := second - bought_at[-1] - 180) >= 0:
            bench.add("g1", key="target", idle=up)
        assert not bench.ready
    assert len(bought_at) == 1
    bench.add("g8", key=key, work=[job(bench)])
    assert [bench.loop(after=seconds) for seconds in (5, 230, 10)] == [{}, {}, {"g1": 1}]


@pytest.mark.parametrize(
    ("node_type", "beside", "moves"), [("g1", "task", False), ("g1", "actor", True), ("g4", "task", True)]
)
def test_a_machine_is_not_ended_for_room_beside_tasks_if_it_would_be_bought_again_after_them(node_type, beside, moves):
    bench = fleet({"g8": 8, "g4": 4, "g1": 1})
    key = bench.add(node_type, work=[job(bench)])
    bench.add("g8", work=[replace(job(bench, gpus(7), restart="never"), kind=beside)])
    assert (bench.loop(), bench.ready) == ({}, [key] * moves)


@pytest.mark.parametrize(("restart", "held_by"), [("train", "protection"), ("ray", None)])
def test_a_train_run_is_not_restarted_while_any_of_its_machines_is_protected(restart, held_by):
    bench = fleet({"dear8": 8, "cheap8": 2})
    _, protected = (bench.add(name, work=[job(bench, gpus(8), gang="run", restart=restart)]) for name in bench.types)
    bench.plan["kept"] = [{"cloud_instance_id": protected, "held_by": "protection"}]
    bench.add("cheap8")
    assert (bench.loop(), bench.held_by) == ({}, [held_by])


@pytest.mark.parametrize("by_label", [True, False])
def test_work_is_consolidated_only_onto_the_model_of_gpu_that_it_runs_on(by_label):
    bench = fleet({"h100-8": 80, "h100-1": 10, "t4-1": 1})
    for name, config in bench.types.items():
        if by_label:
            config.labels = {"ray.io/accelerator-type": name[:-2]}
        else:
            config.resources[f"accelerator_type:{name[:-2]}"] = 1
    bench.add("h100-8", work=[job(bench)])
    assert bench.loop() == {"h100-1": 1}


def test_an_actor_on_a_machine_with_no_cpu_needs_none_elsewhere():
    bench = Bench({"spot": {"slot": 1}, "steady": {"slot": 1}})
    bench.due(bench.add("steady", work=[actor({"slot": 1}, "train"), actor({}, "no_loss")]))
    assert bench.loop() == {"spot": 1}


def test_a_new_machine_that_ray_calls_busy_with_nothing_on_it_still_counts_against_the_saving():
    bench = fleet({"g1": 1, "steady1": 3})
    bench.due(bench.add("steady1", work=[job(bench)]))
    bench.nodes[bench.add("g1")].ray_node.status = "RUNNING"
    assert (bench.loop(), planned(bench, "hourly_saving")) == ({}, [(2,)])


def test_a_return_stays_one_though_a_helper_that_uses_nothing_could_go_to_an_on_demand_machine():
    bench = Bench({"spot": {"slot": 1}, "steady": {"slot": 1}}, consolidate_after_seconds=0)
    bench.due(bench.add("steady", work=[actor({"slot": 1}), actor({}, "no_loss")]))
    bench.add("steady", work=[actor({"slot": 1}, "never")]), bench.add("spot")
    assert (bench.loop(), planned(bench, "kind", "ready")[0]) == ({}, ("return", True))
