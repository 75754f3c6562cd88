"""Heads that make the requests of a real one, at its paces. One real head runs beside them, to compare."""

import asyncio
import itertools
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from benchmarks.agents.balancer import Balancer
from nodekeeper.agent.agent import agent_timers
from nodekeeper.base.timing import parse_time
from nodekeeper.protocol.claims import ClaimLost
from tests.rigs.agent import Head, greeting
from tests.rigs.fake_gcs import FakeGcs
from tests.rigs.updates import allocated, joined, node_id, requested, update

NODES = 20
INSTALL_SECONDS = 45
_TIMERS = agent_timers(30)
_REPORT = {
    "head_node_type": "head",
    "node_types": {
        "head": {"resources": {"CPU": 4}, "max_workers": 0},
        **{
            name: {"resources": {"CPU": 8, "GPU": 1}, "max_workers": 40, "market": "spot"}
            for name in ("spot-a", "spot-b")
        },
        "on-demand": {"resources": {"CPU": 8, "GPU": 1}, "max_workers": 10, "market": "on_demand"},
    },
}
_DECISION = {"kind": "replacement", "node_type": "spot-a", "count": 1, "reason": "A busy node drains.", "applied": True}
Updates = list[dict[str, Any]]


class Cluster(ABC):
    def __init__(self, name: str) -> None:
        self.name, self._numbers = name, itertools.count()
        self.nodes = [self._new_node() for _ in range(NODES)]

    def _new_node(self) -> str:
        return f"{self.name}-{next(self._numbers)}"

    def first_view(self) -> Updates:
        return [{**allocated(name, "spot-a")[0], **joined(name)[0]} for name in self.nodes]

    async def replace(self, old: str) -> None:
        """From a spot warning: a launch, an install, and the end of the old node after a minute."""
        new, machine = self._new_node(), {"cloud_instance_id": f"vm-{old}"}
        await asyncio.sleep(2)
        await self.show(old, "DRAINING")
        await self.tell([update(old, "RAY_STOPPING"), *requested(new, "spot-a")], decided=True)
        await asyncio.sleep(5)
        await self.tell([*allocated(new, "spot-a"), update(new, "RAY_INSTALLING")])
        await asyncio.sleep(INSTALL_SECONDS)
        await self.show(new, "RUNNING")
        await self.tell(joined(new))
        self.nodes.append(new)
        await asyncio.sleep(8)
        await self.show(old, "DEAD")
        await self.tell([update(old, "RAY_STOPPED"), update(old, "TERMINATING", **machine)])
        await asyncio.sleep(5)
        await self.tell([update(old, "TERMINATED")])

    @abstractmethod
    async def tell(self, updates: Updates, decided: bool = False) -> None:
        """The autoscaler has moved instances."""

    @abstractmethod
    async def show(self, node: str, status: str) -> None:
        """The GCS's node table has changed."""


class Real(Cluster):
    def __init__(self, name: str, url: str, gcs: FakeGcs) -> None:
        super().__init__(name)
        self._gcs = gcs
        for node in self.nodes:
            gcs.add_node(node_id(node), f"vm-{node}", busy=True)
        settings = {
            "gcs_address": gcs.address,
            "runner": "local",
            "install": {"commands": f"sleep {INSTALL_SECONDS + 1}"},
        }
        self.head = Head(url, settings, name, name, "heads", 30, _TIMERS)
        self.head.link.reconciled(_REPORT)
        self.head.tell(*(allocated(name, "spot-a") + joined(name) for name in self.nodes))

    async def tell(self, updates: Updates, decided: bool = False) -> None:
        self.head.link.reconciled(_REPORT)
        self.head.tell(updates)
        if decided:
            self.head.link.decided(_DECISION)
            await asyncio.to_thread(self.head.link.catch_up)

    async def show(self, node: str, status: str) -> None:
        if status == "RUNNING":
            self._gcs.add_node(node_id(node), f"vm-{node}", busy=True)
        elif status == "DEAD":
            self._gcs.kill(node_id(node))


class Played(Cluster):
    def __init__(self, name: str, balancer: Balancer, tasks: asyncio.TaskGroup) -> None:
        super().__init__(name)
        self._balancer, self._tasks = balancer, tasks
        # By node id, when its drain first came. And which replica last took its poll, and when.
        self.drained_at: dict[str, float] = {}
        self.polled = (0, 0.0)
        self._held: dict[str, Any] = {}
        self._launching = 0
        self._advice_timer: asyncio.TimerHandle | None = None
        self.running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, Any]) -> None:
        self.running.add(task := self._tasks.create_task(work))
        task.add_done_callback(self.running.discard)

    async def _call(self, method: str, path: str, body: Any = None, **more: Any) -> Any:
        while True:
            with suppress(ConnectionError):
                return await self._balancer.call(method, f"/v1/clusters/{self.name}{path}", body, self.name, **more)
            await asyncio.sleep(random.random())

    async def attach(self) -> None:
        await self._call("PUT", "/head", greeting(self.name))
        await self._report()
        await self._call("PUT", "/instances", {"instances": self.first_view()})
        await self._whole_table()
        self.start(self._poll())
        for seconds, work in ((255, self._refresh), (_TIMERS.idle_exchange, self._exchange), (600, self._whole_table)):
            self.start(self._every(seconds, work))

    async def _every(self, seconds: float, work: Any) -> None:
        await asyncio.sleep(random.uniform(0, seconds))
        while True:
            await work()
            await asyncio.sleep(seconds)

    async def _poll(self) -> None:
        mark, paces = (
            "",
            {"lease_seconds": _TIMERS.operation_lease, "beat_seconds": _TIMERS.poll, "loop_age_seconds": 0},
        )
        while True:
            body = {"mark": mark, "holding": list(self._held.values()), **paces}
            reply = await self._call("POST", "/agent/poll", body, accepted=self._note_poll)
            for claim in reply["claims"]:
                self._held[claim["ticket"]["operation_id"]] = claim["ticket"]
                self.start(self._work(claim["ticket"], claim["work"]))
            if mark != (mark := reply["mark"]):
                self.start(self._refresh())
                self.start(self._exchange())

    def _note_poll(self, port: int) -> None:
        self.polled = port, time.monotonic()

    async def _work(self, ticket: dict[str, Any], work: dict[str, Any]) -> None:
        with suppress(ClaimLost):
            await self._call("POST", "/agent/finish", {"ticket": ticket, "report": await self._carry_out(ticket, work)})
        if self._held.get(ticket["operation_id"]) is ticket:
            del self._held[ticket["operation_id"]]

    async def _carry_out(self, ticket: dict[str, Any], work: dict[str, Any]) -> dict[str, Any]:
        report: dict[str, Any]
        if work["kind"] == "drain":
            self.drained_at.setdefault(work["node_id"], time.monotonic())
            if first := work["announced_deadline"] is None:
                await self._call("POST", "/agent/begin", {"ticket": ticket, "calling_ray": True})
            pause = _TIMERS.first_drain_poll if first else _TIMERS.drain_poll
            report = {
                "outcome": {"kind": "wait", "seconds": pause, "reason": "", "announced_deadline": work["deadline"]}
            }
        else:
            await self._call("POST", "/agent/begin", {"ticket": ticket, "calling_ray": False})
            for _ in range(round(INSTALL_SECONDS / (pause := _TIMERS.operation_lease / 4))):
                await asyncio.sleep(pause)
                outputs = {ticket["operation_id"]: "A line of what pip prints.\n" * 100}
                await self._call(
                    "POST", "/agent/renew", {"tickets": [ticket], "outputs": outputs, "lease_seconds": 4 * pause}
                )
            report = {"outcome": {"kind": "done"}, "output": "Ray runtime started.\n", "exit_code": 0}
        return report

    async def _refresh(self) -> None:
        await self._call("GET", "")
        await self._read_advice()

    async def _read_advice(self) -> None:
        ends = [
            parse_time(end)
            for item in (await self._call("GET", "/availability"))["items"]
            if (end := item["steering"]["until"])
        ]
        if self._advice_timer:
            self._advice_timer.cancel()
        if ends:
            pause = max(0, min(ends) - time.time()) + 1
            self._advice_timer = asyncio.get_running_loop().call_later(pause, lambda: self.start(self._read_advice()))

    def close(self) -> None:
        for pending in (*self.running, *filter(None, [self._advice_timer])):
            pending.cancel()

    async def _report(self) -> None:
        await self._call("PUT", "/autoscaler", {**_REPORT, "install_lease_until": time.time() + 25})

    async def _keep_lease(self) -> None:
        while self._launching:
            await self._report()
            await asyncio.sleep(10)

    async def tell(self, updates: Updates, decided: bool = False) -> None:
        await self._call("POST", "/instance-updates?partial=true", {"updates": updates})
        ran = updates[0]["new_instance_status"] == "RAY_RUNNING"
        self._launching += decided - ran
        if decided and self._launching == 1:
            self.start(self._keep_lease())
        if decided or ran:
            await self._read_advice()
        if decided:
            await self._call("POST", "/steering/decisions", {"decisions": [_DECISION]})

    async def show(self, node: str, status: str) -> None:
        dead = status == "DEAD"
        await self._exchange({"changed": [] if dead else [_seen(node, status)], "gone": [node_id(node)] * dead})

    async def _whole_table(self) -> None:
        await self._exchange({"changed": [_seen(node, "RUNNING") for node in self.nodes], "gone": None})

    async def _exchange(self, nodes: Any = None) -> None:
        slot = {"bundles": [], "written": False, "signed": False}
        head = {"session_name": self.name, "slot": slot, "resources": {"GPU": len(self.nodes)}, "own_resources": {}}
        await self._call("POST", "/agent/exchange", {"cluster": self.name, "head": head, "nodes": nodes})


def _seen(node: str, status: str) -> dict[str, Any]:
    about = {"node_id": node_id(node), "status": status, "cloud_instance_id": f"vm-{node}", "is_head": False}
    resources = {"total": {"CPU": 8, "GPU": 1, "memory": 2**34}, "used": {"GPU": 1}}
    return {**about, **resources, "labels": {"ray.io/node-id": node_id(node)}, "activity": ["Busy."], "idle_seconds": 0}
