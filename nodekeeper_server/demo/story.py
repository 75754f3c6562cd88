"""The demo's story. Each line is printed only once the service, or Ray, has shown it to be true."""

import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

import yaml

from nodekeeper import Client, NodekeeperError, types
from nodekeeper.cli.output import progress, say
from nodekeeper_server.demo.autoscaled import start_adapter, write_ray_file
from nodekeeper_server.demo.local_ray import LocalRay, end_processes, free_port, processes_of

Found = TypeVar("Found")

_USUAL_PORT = 8600
_STEP_SECONDS = 90
_WARNING_SECONDS = 30
_NODE_TYPES: dict[str, dict[str, Any]] = {
    "spot-small": {"resources": {"CPU": 2}, "node_config": {"sold_out": True}},
    "spot-medium": {"resources": {"CPU": 3}},
    "on-demand": {"resources": {"CPU": 2}},
}
_MARKETS = {
    "spot-small": {"market": "spot", "hourly_cost": 0.12},
    "spot-medium": {"market": "spot", "hourly_cost": 0.18},
    "on-demand": {"market": "on_demand", "hourly_cost": 0.40},
}
# By default a machine is judged after two minutes, and an actor is given two more.
# A saving is counted from the work that the service knows of at the drain, which takes up to 7 s to reach it.
_STEERING = {"consolidate_after_seconds": 10, "return_grace_seconds": 1}
_JOB = """
import sys, time, ray
ray.init(address=sys.argv[1], log_to_driver=False, logging_level="ERROR")
square = ray.remote(lambda n: n * n)
# One at a time, as a backlog would add machines.
total = sum(ray.get(square.remote(n)) for n in range(20))
print("sum", total, flush=True)

@ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=-1)
class Trainer:
    def step(self):
        time.sleep(0.2)
        return ray.get_runtime_context().get_node_id()

def step(trainers):
    return ray.get([trainer.step.remote() for trainer in trainers])

burst = [Trainer.remote() for _ in range(6)]
one_on_each = dict(zip(step(burst), burst))
left = list(one_on_each.values())
for trainer in set(burst) - set(left):
    ray.kill(trainer)
print("the burst is over", flush=True)
while len(set(nodes := step(left))) > 1:
    pass
print("together on", nodes[0], flush=True)
while set(nodes := step(left)) & one_on_each.keys():
    pass
print("moved to", *set(nodes))
"""


class _NotSeen(Exception):
    pass


def run_demo(once: bool, port: int | None) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    told = False
    with closing(LocalRay()) as ray:
        story = _Story(ray, port or _default_port())
        try:
            story.tell()
            told = True
            if not once:
                say()
                say(f"The dashboard is at {story.client.url}/")
                say("The cluster stays up for you to try; docs/tutorial.md goes on from here. Ctrl-C ends everything.")
                signal.pause()
        except (_NotSeen, RuntimeError) as error:
            for line in f"error: {error}".splitlines():
                progress(line)
        except KeyboardInterrupt:
            told = told or not once
        finally:
            # A second Ctrl-C must not leave Ray running.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
    return 0 if told else 1


def _default_port() -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", _USUAL_PORT)):
        return _USUAL_PORT
    return free_port()


class _Story:
    def __init__(self, ray: LocalRay, port: int) -> None:
        self.client = Client(f"http://127.0.0.1:{port}", "demo", retries=0)
        self._ray, self._port = ray, port
        self._started = time.monotonic()
        self._daemons: dict[str, subprocess.Popen[bytes]] = {}

    def tell(self) -> None:
        self._set_up()
        client = self.client
        with client.reserve([{"CPU": 2}], execution_id="training-job"):
            self._say("A request arrives: training-job asks for 2 CPUs. Nodekeeper pushes it to Ray.")
            self._pass_over_the_best_fit()
            job = self._start_job()
        first = self._merge(job)
        self._say(f"Why is the node still up? {client.get_holds(first['instance_id'])['summary']}")
        second = self._replace(first)
        self._see("the job's end", lambda: job.poll() is not None)
        if job.returncode or f"moved to {second['ray_node_id']}" not in self._ray.log("job"):
            raise _NotSeen(f"the job did not move:\n{self._ray.log('job')[-1_500:]}")
        self._say("The cloud takes the machine. The trainers restart on the replacement, and finish there.")
        idle = second["instance_id"]
        self._see("a drain", lambda: next(client.list_operations(instance_id=idle, kind="drain"), None))
        self._see("its termination", lambda: client.get_instance(idle)["status"] == "TERMINATED")
        self._say("The node went idle. Nodekeeper has drained it, and the autoscaler has terminated the machine.")

    def _pass_over_the_best_fit(self) -> None:
        client = self.client
        spot = self._see(
            "a failed launch",
            lambda: next((s for s in client.get_availability()["items"] if s["steering"]["state"] == "resting"), None),
        )
        fall = f"from {client.get_availability()['prior']:.2f} to {spot['score']:.2f}"
        self._say(f"The best fit, `{spot['node_type']}`, is sold out. Its score falls {fall}, and it rests.")
        other = self._decision("passed_over", "spot-medium")["node_type"]
        self._say(f"Plain Ray would go on asking for it. Steering launches `{other}`, and the agent installs Ray.")
        self._running(other)
        self._say("The node has joined the cluster.")

    def _start_job(self) -> subprocess.Popen[bytes]:
        job = self._ray.spawn([sys.executable, "-c", _JOB, self._ray.address], "job")
        total = self._hear(job, "sum")
        self._say(f"Work runs there: 20 Ray tasks add up to {total}. Then comes a burst of 6 trainers.")
        return job

    def _merge(self, job: subprocess.Popen[bytes]) -> types.Instance:
        """Returns the machine that is left."""
        client = self.client
        self._hear(job, "the burst is")
        self._say("The burst filled two machines, and ends. Plain Ray would keep both, as each still has one trainer.")
        node_id = self._hear(job, "together on")
        move = self._see("the merge", lambda: next(client.list_moves(state="done"), None))
        kept = next(node for node in client.list_instances(status="RAY_RUNNING") if node["ray_node_id"] == node_id)
        gone, name = move["cloud_instance_id"], kept["cloud_instance_id"]
        self._say(f"Nodekeeper merges them: it has ended {gone}, whose trainer goes on beside the other, on {name}.")
        hourly = self._see("the saving", lambda: client.get_savings()["moves"]["hourly_saving"])
        self._say(f"`nodekeeper savings` shows that this saves {hourly:.2f} an hour.")
        return kept

    def _hear(self, job: subprocess.Popen[bytes], words: str) -> str:
        """Returns the word that the job prints after these."""

        def next_word() -> str | None:
            if job.poll() is not None:
                raise _NotSeen(f"the job failed:\n{self._ray.log('job')[-1_500:]}")
            found = re.search(rf"(?m)^{words} (\w+)\n", self._ray.log("job"))
            return found[1] if found else None

        return self._see(f"the job's line `{words}`", next_word)

    def _replace(self, node: types.Instance) -> types.Instance:
        machine, deadline = node["cloud_instance_id"] or "", time.time() + _WARNING_SECONDS
        # A cloud takes spot machines back when it has run out of them.
        (self._ray.folder / f"{node['instance_type']}.sold-out").touch()
        self.client.send_interruption({"cloud_instance_id": machine, "kind": "preemption", "deadline": deadline})
        self._say(f"A spot warning comes: the cloud takes {machine} in {_WARNING_SECONDS} s.")
        # If a sold-out type's rest is over, that type is tried first.
        stand_in = self._decision("replacement", "on-demand")["node_type"]
        self._say(f"Plain Ray would wait for it to die. No spot type is open, so steering asks for `{stand_in}` now.")
        replacement = self._running(stand_in)
        if (left := deadline - time.time()) <= 0:
            raise _NotSeen("the replacement came too late; is this machine very busy?")
        self._say(f"The replacement is up, with {left:.0f} s to spare.")
        time.sleep(left)
        end_processes(processes_of(str(self._ray.folder), machine))
        return replacement

    def _decision(self, kind: str, node_type: str) -> types.Decision:
        def find() -> types.Decision | None:
            made = self.client.get_decisions()["items"]
            return next((item for item in made if (item["kind"], item["node_type"]) == (kind, node_type)), None)

        return self._see(f"the decision `{kind}`", find)

    def _running(self, node_type: str) -> types.Instance:
        return self._see(
            f"a `{node_type}` node",
            lambda: next(self.client.list_instances(status="RAY_RUNNING", instance_type=node_type), None),
        )

    def _set_up(self) -> None:
        ray = self._ray
        write_ray_file(ray, _NODE_TYPES, idle_seconds=10, max_workers=2)
        settings = {"node_types": _MARKETS, "steering": _STEERING}
        (ray.folder / "nodekeeper.yaml").write_text(yaml.safe_dump({"clusters": {"demo": settings}}))
        self._say("Starting the service, and a Ray head with Nodekeeper's agent, all on this machine.")
        ray.start_head()
        serve = ["serve", "--port", str(self._port), "--config", "nodekeeper.yaml"]
        self._daemons["service"] = ray.spawn([sys.executable, "-m", "nodekeeper.cli", *serve], "service")
        self._see("the service", self.client.get_health)
        self._say(f"Watch it at {self.client.url}/")
        self._daemons["autoscaler"] = start_adapter(ray, self.client.url, "demo", "--agent", "--no-coordinator")
        self._see("the autoscaler", lambda: next(self.client.list_instances(status="RAY_RUNNING"), None))

    def _see(self, what: str, check: Callable[[], Found | None]) -> Found:
        until = time.monotonic() + _STEP_SECONDS
        while time.monotonic() < until:
            for name, process in self._daemons.items():
                if process.poll() is not None:
                    raise _NotSeen(f"the {name} ended:\n{self._ray.log(name)[-1_500:]}")
            with suppress(NodekeeperError):
                if found := check():
                    return found
            time.sleep(0.25)
        logs = "".join(f"\n--- {name}\n{self._ray.log(name)[-1_500:]}" for name in self._daemons)
        raise _NotSeen(f"did not see {what} within {_STEP_SECONDS} s{logs}")

    def _say(self, text: str) -> None:
        say(f"[{time.monotonic() - self._started:3.0f} s] {text}")
