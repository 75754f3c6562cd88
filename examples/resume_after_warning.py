"""Train in a worker group, save a checkpoint when a node is warned, and resume on its replacement.

Run it as a Ray job, with a file that every node can reach:

python examples/resume_after_warning.py /shared/checkpoint.json
"""

import argparse
import json
import time
from pathlib import Path

import ray

from nodekeeper import Client, current_worker


def train(checkpoint: Path, steps: int) -> int:
    """Returns how many steps are done."""
    me = current_worker()
    state = json.loads(checkpoint.read_text()) if checkpoint.exists() else {"step": 0, "weight": 0.0}
    # Workers hear of a warning a moment apart. They all go by rank 0's word, and so stop at the same step.
    while state["step"] < steps and not me.broadcast(me.warning is not None):
        time.sleep(0.25)
        # One step of gradient descent on (weight - 3) squared.
        state = {"step": state["step"] + 1, "weight": state["weight"] - 0.2 * (state["weight"] - 3)}
        if me.rank == 0:
            print(f"finished step {state['step']}")
    if me.rank == 0:
        unfinished = checkpoint.with_suffix(".new")
        unfinished.write_text(json.dumps(state))
        unfinished.replace(checkpoint)
    return state["step"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--resources", type=json.loads, default={"CPU": 1}, help="of each of the two workers, as JSON")
    arguments = parser.parse_args()
    ray.init(address="auto")
    done = 0
    with Client() as client:
        while done < arguments.steps:
            # Ray places nothing on a draining node, so each new group is on nodes that will stay.
            with client.worker_group(2, arguments.resources) as group:
                done = min(group.run(train, arguments.checkpoint.absolute(), arguments.steps))
            print(f"{done} of {arguments.steps} steps are saved.", flush=True)
