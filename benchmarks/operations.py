"""Drains beside Ray's RayStopper, the delay before an operation starts, and the memory of many installs."""

import fcntl
import logging
import queue
import statistics
import tempfile
import time
from contextlib import closing
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from benchmarks.measuring import Bench, Wire, batch, peak_megabytes, seconds
from tests.rigs.fake_gcs import FakeGcs
from tests.rigs.sshd import Sshd, find_sshd
from tests.rigs.updates import installing, node_id, running, stop_requested
from tests.rigs.waiting import eventually

_DRAINS = 1_000
_GCS_SECONDS = 0.05
_INSTALLS = 500


@cache
def _rays_seconds(names: tuple[str, ...]) -> float:
    from ray.autoscaler.v2.instance_manager.subscribers.ray_stopper import RayStopper
    from ray.core.generated.instance_manager_pb2 import InstanceUpdateEvent

    def drain_node(**_: object) -> tuple[bool, str]:
        time.sleep(_GCS_SECONDS)
        return True, ""

    logging.getLogger("ray").setLevel(logging.ERROR)
    stopper = RayStopper(SimpleNamespace(drain_node=drain_node), queue.Queue())
    events = [InstanceUpdateEvent(**stop_requested(name)[0]) for name in names]
    return seconds(lambda: (stopper.notify(events), stopper._executor.shutdown()))


def drains(bench: Bench) -> None:
    names = [f"n{number}" for number in range(_DRAINS)]
    with closing(FakeGcs(delay=_GCS_SECONDS)) as gcs, bench.serve({"gcs_address": gcs.address}) as service:
        for name in names:
            gcs.add_node(node_id(name))
        service.send(*map(running, names))
        eventually(lambda: service.client.get_resources()["total"])
        wire, body = Wire(service.port), batch([stop_requested(name)[0] for name in names])

        def drain_all() -> None:
            wire.send(body)
            eventually(lambda: not service.client.get_cluster()["live_operations"], 120, pause=0.1)

        ours = seconds(drain_all)
        if len(list(service.client.list_operations(state="succeeded"))) != _DRAINS:
            raise RuntimeError("some drains did not succeed")
    rays = _rays_seconds(tuple(names))
    bench.report("1,000 drains, 50 ms a GCS call", f"{ours:.1f} s, confirmed", f"Ray: {rays:.1f} s", rays / ours)


def latency(bench: Bench) -> None:
    """From the reply to the moment that the drain reaches the GCS: after the claim, a look and the attempt's commit."""
    delays = []
    with closing(FakeGcs()) as gcs, bench.serve({"gcs_address": gcs.address}) as service:
        wire = Wire(service.port)
        for number in range(320):
            gcs.nodes.clear()
            gcs.add_node(node_id(name := f"n{number}"))
            wire.send(batch(running(name) + stop_requested(name)))
            replied_at = time.time()
            time.sleep(0.04)
            eventually(lambda number=number: len(gcs.calls) > number)
            delays.append((gcs.calls[-1][3] - replied_at) * 1e3)
    cuts = statistics.quantiles(delays[20:], n=100)
    bench.report("from an update's reply to its call reaching the GCS", f"p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms")


def installs(bench: Bench) -> None:
    if find_sshd() is None:
        return bench.report("500 concurrent SSH installs", "not run: sshd is not installed")
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    sshd = Sshd(folder / "sshd").start()
    # Each prints more than is kept, and waits until all are running.
    command = f"seq 20000; touch {folder}/began-$NODEKEEPER_INSTANCE_ID; flock -s {folder}/gate true"
    try:
        with (
            closing(FakeGcs()) as gcs,
            bench.serve(
                {
                    "ssh": sshd.config,
                    "gcs_address": gcs.address,
                    "install": {"commands": [command], "max_concurrent": _INSTALLS},
                }
            ) as service,
        ):
            with (folder / "gate").open("w") as gate:
                fcntl.flock(gate, fcntl.LOCK_EX)
                service.send(*(installing(f"n{number}", address="127.0.0.1") for number in range(_INSTALLS)))
                eventually(lambda: len(list(folder.glob("began-*"))) == _INSTALLS, 600, pause=1)
                time.sleep(5)
            eventually(lambda: not service.client.get_cluster()["live_operations"], 600, pause=1)
            done = sum(item["attempt_count"] == 1 for item in service.client.list_operations(state="succeeded"))
            memory = peak_megabytes(service.process.pid)
    finally:
        sshd.stop()
    return bench.report(
        "500 concurrent SSH installs", f"{memory:.0f} MB at the peak; {done} worked at the first attempt"
    )
