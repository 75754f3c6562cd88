import argparse

import structlog

from benchmarks.repair.run import simulate
from benchmarks.repair.scenarios import SCENARIOS

parser = argparse.ArgumentParser(description="Simulate a fleet of 400 nodes, with repair and without.")
parser.add_argument("--hours", type=float, default=1.5)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--only", choices=SCENARIOS, action="append")
arguments = parser.parse_args()
structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("error"))

print("| Scenario | Sick nodes | GPU hours lost | With repair | Repairs | Of healthy nodes | Unmovable work ended |")
print("|---|---|---|---|---|---|---|")
for name in arguments.only or SCENARIOS:
    without, with_repair = (
        simulate(SCENARIOS[name], repair=repair, seconds=arguments.hours * 3_600, seed=arguments.seed)
        for repair in (False, True)
    )
    lost = (round(result.gpu_hours_lost) for result in (without, with_repair))
    counts = with_repair.repaired, with_repair.healthy_drained, with_repair.unmovable_ended
    print("|", " | ".join(map(str, (name, with_repair.sick, *lost, *counts))), "|", flush=True)
