"""Status updates: in batches beside Ray's InstanceManager, and singly beside bare FastAPI."""

import asyncio
import logging
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import uvloop

from benchmarks.measuring import Bench, Wire, batch, lives, seconds
from tests.rigs.ports import free_port
from tests.rigs.waiting import eventually, listening

_ROUNDS = 5
_CLIENTS = 32
_LIVES_EACH = 8


def _batches_against_checkout(other: Bench) -> None:
    """The two services take turns at each batch, so that a change in the machine's speed hits both."""
    with replace(other, checkout=None).serve() as ours, other.serve() as theirs:
        wires = Wire(ours.port), Wire(theirs.port)
        rounds = []
        for number in range(3 * _ROUNDS + 1):
            pairs = [[seconds(partial(w.send, body)) for w in wires] for body in map(batch, lives(f"r{number}", 1_000))]
            rounds.append([7_000 / sum(column) for column in zip(*pairs, strict=True)])
    rate, peer = (statistics.median(column) for column in zip(*rounds[1:], strict=True))
    other.report("updates in batches of 1,000", f"{rate:,.0f} a second", f"that checkout: {peer:,.0f}", rate / peer)


def batches(bench: Bench) -> None:
    if bench.checkout:
        _batches_against_checkout(bench)
        return
    from ray.autoscaler.v2.instance_manager.instance_manager import InstanceManager
    from ray.autoscaler.v2.instance_manager.instance_storage import InstanceStorage
    from ray.autoscaler.v2.instance_manager.storage import InMemoryStorage
    from ray.core.generated.instance_manager_pb2 import UpdateInstanceManagerStateRequest as Request

    # On a head, Ray writes a line to its log for each update. It is measured with that log and without.
    log = logging.getLogger("ray.autoscaler.v2.instance_manager")
    log.propagate, log.handlers = False, [logging.FileHandler(bench.folder / "monitor.log")]
    managers = {level: InstanceManager(InstanceStorage("bench", InMemoryStorage()), []) for level in ("INFO", "ERROR")}
    rates: dict[str, list[float]] = {"ours": [], "INFO": [], "ERROR": []}
    with bench.serve() as service:
        wire = Wire(service.port)
        for number in range(_ROUNDS + 1):
            steps = lives(f"r{number}", 1_000)
            requests = [Request(expected_version=-1, updates=step) for step in steps]
            for level, manager in managers.items():
                log.setLevel(level)
                rates[level].append(
                    7_000 / sum(seconds(partial(manager.update_instance_manager_state, r)) for r in requests)
                )
            rates["ours"].append(7_000 / sum(seconds(partial(wire.send, body)) for body in map(batch, steps)))
    ours, logged, silent = (statistics.median(found[1:]) for found in rates.values())
    for name, rate in (("Ray in memory", logged), ("Ray in memory, its log off", silent)):
        bench.report("updates in batches of 1,000", f"{ours:,.0f} a second", f"{name}: {rate:,.0f}", ours / rate)


def single_rate(targets: list[tuple[int, str]], prefix: str, lives_each: int = _LIVES_EACH) -> float:
    """One client for each port and cluster, sending one update at a time."""

    def requests(number: int, cluster: str) -> list[bytes]:
        head = f"POST /v1/clusters/{cluster}/instance-updates HTTP/1.1\r\n"
        head += "Host: localhost\r\nContent-Type: application/json\r\n"
        bodies = [batch([event]) for step in lives(f"{prefix}{number}", lives_each) for event in step]
        return [f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body for body in bodies]

    async def client(port: int, prepared: list[bytes]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in prepared:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head)
            if length is None or not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(head)
            await reader.readexactly(int(length[1]))
        writer.close()

    work = [(port, requests(number, cluster)) for number, (port, cluster) in enumerate(targets)]

    async def everyone() -> None:
        await asyncio.gather(*(client(*item) for item in work))

    return len(targets) * lives_each * 7 / seconds(lambda: uvloop.run(everyone()))


def singles(bench: Bench) -> None:
    port = free_port()
    bare = subprocess.Popen(
        [sys.executable, "-m", "benchmarks.bare_app", f"{tempfile.mkdtemp(dir=bench.folder)}/b.db", str(port)]
    )
    try:
        eventually(lambda: listening(port))
        with bench.serve() as service:
            rounds = [
                (
                    single_rate([(service.port, "prod")] * _CLIENTS, f"s{n}-"),
                    single_rate([(port, "prod")], f"s{n}-", 100),
                )
                for n in range(_ROUNDS)
            ]
    finally:
        bare.terminate()
        bare.wait()
    ours, peer = (statistics.median(column) for column in zip(*rounds, strict=True))
    bench.report(
        "single updates from 32 clients",
        f"{ours:,.0f} a second",
        f"bare FastAPI on SQLite, one client: {peer:,.0f}",
        ours / peer,
    )


def replicas(bench: Bench) -> None:
    if bench.postgres is None:
        return
    url, rates, ports = bench.new_database(), [], []
    with ExitStack() as stack:
        for count in (1, 2):
            ports.append(stack.enter_context(bench.serve(url=url)).port)
            targets = [(ports[number % count], f"c{number}") for number in range(_CLIENTS)]
            rates.append(statistics.median(single_rate(targets, f"p{count}-{n}-", 4) for n in range(3)))
    bench.report(
        "single updates to 32 clusters, two replicas",
        f"{rates[1]:,.0f} a second",
        f"one replica: {rates[0]:,.0f}",
        rates[1] / rates[0],
    )
