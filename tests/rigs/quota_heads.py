"""Heads under a quota, with the real keeper and planner. Ray and the cloud are played, and a job is a gang of GPUs."""

import threading
from collections import Counter
from itertools import count

from nodekeeper.adapter.steering.quota_keeper import QuotaKeeper
from nodekeeper.errors import NodekeeperError
from nodekeeper.planner.fleet import Fleet, Machine, Offer, Policy
from nodekeeper.planner.plan import plan
from nodekeeper.planner.work import Gang, Need, Work
from nodekeeper.protocol.features import FEATURES
from tests.rigs.agent import greeting
from tests.rigs.updates import node_id, update

SIZES = {"one": 1, "four": 4}
OFFERS = [Offer(name, {"GPU": gpus}, {}, 0, 1_000, price=gpus) for name, gpus in SIZES.items()]


def attach(client, node_types, **more):
    client.greet(greeting(agent=False, features=FEATURES, **more))
    report = {name: {"resources": resources} for name, resources in node_types.items()}
    client.report_autoscaler({"node_types": report, "session_name": "first"})


class Cloud:
    """Knows what truly runs, and checks it at each launch. `limits` has GPUs, by how clusters are named."""

    def __init__(self, limits):
        self.limits, self.heads, self.lock = limits, [], threading.Lock()
        self.violations, self.launched, self.peak = [], 0, 0

    def gpus(self, prefix=""):
        return sum(head.gpus for head in self.heads if head.name.startswith(prefix))

    def launch(self, head, machines):
        with self.lock:
            head.machines |= machines
            self.launched, self.peak = self.launched + len(machines), max(self.peak, self.gpus())
            for prefix, limit in self.limits.items():
                if self.gpus(prefix) > limit:
                    self.violations.append(f"quota overshot: {self.gpus(prefix)} GPUs of {limit}, by {head.name}")


class PlayedHead:
    def __init__(self, name, cloud, call, file=None):
        """`call` is given a function of a client, and may lose the request or its reply."""
        self.name, self._cloud, self._call, self._file, self._ids = name, cloud, call, file, count()
        # Each job has its GPUs and its rounds. The first runs once it has all of its machines.
        self.jobs, self.done = [], 0
        # By id, each machine's type; and for those that the cloud has warned, their rounds left.
        self.machines, self.warned = {}, {}
        self._attached, self._sent = False, None
        cloud.heads.append(self)
        self.restart()

    def restart(self):
        self.keeper = QuotaKeeper(
            lambda request: self._call(lambda client: client.ask_for_room(request)),
            lambda: self._sent is not None,
            self._file,
        )

    @property
    def gpus(self):
        """Without the machines that are being replaced."""
        return sum(SIZES[kind] for key, kind in list(self.machines.items()) if key not in self.warned)

    def round(self, now, resend=False):
        self._report(resend)
        missing = max(0, self.jobs[0][0] - self.gpus) if self.jobs else 0
        machines = [self._machine(key, kind) for key, kind in self.machines.items()]
        work = Work(Counter(), (Gang("job", Counter({Need.of({"GPU": 1}): missing})),) if missing else (), Counter())

        def plan_within(room):
            return plan(Fleet(machines, quota=room), work, self.keeper.charged(OFFERS), Policy(now))

        launches = self.keeper.settle(dict(self.machines), machines, plan_within, now).launches
        if launches:
            assert sum(SIZES[kind] * n for kind, n in launches.items()) >= missing, "a gang got a part of its room"
            self._cloud.launch(self, {f"{self.name}-{next(self._ids)}": kind for kind in launches.elements()})
            self._report()
        elif not missing:
            self._work()
        with self._cloud.lock:
            self.machines = {key: kind for key, kind in self.machines.items() if self.warned.get(key) != 0}
            self.warned = {key: left - 1 for key, left in self.warned.items() if key in self.machines}

    def _work(self):
        """A job's machines are idle for its last round, and then go."""
        if self.jobs:
            gpus, rounds = self.jobs[0]
            self.jobs[0] = gpus, rounds - 1
            if not rounds:
                self.machines, self.done = {}, self.done + 1
                del self.jobs[0]

    def _machine(self, key, kind):
        size, idle = {"GPU": SIZES[kind]}, not (self.jobs and self.jobs[0][1]) and self.gpus >= self.jobs[0][0]
        phase = "draining" if key in self.warned else "running"
        return Machine(
            key, kind, phase, size, size if idle and phase == "running" else {"GPU": 0}, {}, key, busy=not idle
        )

    def _report(self, resend=False):
        """As the link does: after a failure it is out of touch until the service has all of its instances."""
        if self._sent == self.machines and not resend:
            return
        about = {"node_kind": "WORKER"}
        instances = [
            update(key, "RAY_RUNNING", instance_type=kind, cloud_instance_id=key, ray_node_id=node_id(key), **about)
            for key, kind in self.machines.items()
        ]
        try:
            if not self._attached:
                self._call(lambda client: attach(client, {offer.name: offer.resources for offer in OFFERS}))
            self._call(lambda client: client.send_snapshot(instances))
            self._attached, self._sent = True, dict(self.machines)
        except NodekeeperError as error:
            self._attached, self._sent = self._attached and error.code != "other_head", None
