"""Ten times the usual size beside the usual size, what a large batch does to others, and the largest bodies."""

import itertools
import json
import selectors
import socket
import statistics
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial

import psycopg

from api.bodies import Interner
from benchmarks.measuring import PREFIX, Bench, Wire, batch, lives, peak_megabytes, seconds
from tests.rigs.fake_gcs import FakeGcs
from tests.rigs.service import ProcessService
from tests.rigs.updates import requested

_READS = {
    "a list page": f"{PREFIX}/instances?status=RAY_RUNNING&limit=100",
    "scores": f"{PREFIX}/availability",
    "demand": f"{PREFIX}/demand",
    "/metrics": "/metrics",
}


def _fill(wire: Wire, size: int) -> None:
    """For each unit of size: 2,000 live instances, 100,000 events and 10 requests."""
    for number in range(size * 15):
        for step in lives(f"fill{number}", 1_000)[: 4 if number % 15 < 2 else 7]:
            wire.send(batch(step))
    for number in range(size * 10):
        body = json.dumps({"bundles": [{"CPU": 1 + number % 4}] * 100, "ttl_seconds": 3_600}).encode()
        wire.call("PUT", f"{PREFIX}/resource-requests/{number}", body)


@contextmanager
def _open_streams(port: int, count: int) -> Iterator[None]:
    selector, done = selectors.DefaultSelector(), threading.Event()

    def read_all() -> None:
        while not done.is_set():
            for key, _ in selector.select(0.1):
                key.data.recv(2**20)

    with ExitStack() as stack:
        for _ in range(count):
            stream = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            stream.sendall(f"GET {PREFIX}/events/stream?after=latest HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            selector.register(stream, selectors.EVENT_READ, stream)
        reader = threading.Thread(target=read_all)
        reader.start()
        yield
        done.set()
        reader.join()


def _tasks(service: ProcessService) -> dict[str, Callable[[], object]]:
    wire, numbers = Wire(service.port), itertools.count()
    bodies = (batch(step) for number in numbers for step in lives(f"timed{number}", 100))
    prepared = iter(list(itertools.islice(bodies, 200)))
    return {
        "a single write": lambda: wire.send(batch(requested(f"single{next(numbers)}")[:1])),
        "a write of 100": lambda: wire.send(next(prepared)),
        **{name: partial(wire.call, "GET", path) for name, path in _READS.items()},
    }


def growth(bench: Bench) -> None:
    with ExitStack() as stack:
        gcs = stack.enter_context(closing(FakeGcs()))
        usual, large = (
            stack.enter_context(bench.serve({"gcs_address": gcs.address, "mode": "observe"})) for _ in range(2)
        )
        for service, size in ((usual, 1), (large, 10)):
            _fill(Wire(service.port), size)
        with _open_streams(usual.port, 10), _open_streams(large.port, 100):
            tasks = _tasks(usual), _tasks(large)
            for name in tasks[0]:
                # The two take turns, so that a slow spell of the machine falls on both.
                times = [[statistics.fmean(seconds(each[name]) for _ in range(20)) for each in tasks] for _ in range(9)]
                small, big = (statistics.median(column) * 1e3 for column in zip(*times, strict=True))
                bench.report(
                    f"{name} at ten times the size, as a cost",
                    f"{big:.1f} ms",
                    f"usual size: {small:.1f} ms",
                    big / small,
                )
        bench.report("memory at ten times the size", f"{peak_megabytes(large.process.pid):.0f} MB at the peak")


def stalls(bench: Bench) -> None:
    _under_batches(bench, "a notice every 2 s", pause=2, lives_each=4)
    _under_batches(bench, "ten notices a second", pause=0.1, lives_each=1)


def _under_batches(bench: Bench, pace: str, pause: float, lives_each: int) -> None:
    bodies = [batch(step) for number in range(2 * lives_each) for step in lives(f"big{number}", 10_000)]
    with bench.serve() as service, ThreadPoolExecutor(2) as pool:
        wire, targets = Wire(service.port), lives("target", 1_000)
        for step in targets[:4]:
            wire.send(batch(step))
        machines = (event["cloud_instance_id"] for event in targets[2])

        def flood(mine: list[bytes]) -> list[float]:
            return [seconds(partial(own.send, body)) for own in [Wire(service.port)] for body in mine]

        def preempt() -> None:
            notice = {"cloud_instance_id": next(machines), "kind": "preemption"}
            wire.call("POST", f"{PREFIX}/interruptions", json.dumps(notice).encode())

        def probe(own: Wire) -> list[float]:
            times = []
            while not all(future.done() for future in floods):
                times.append(seconds(partial(own.call, "GET", "/healthz")))
                time.sleep(0.02)
            return times

        floods, notices = (
            [pool.submit(flood, half) for half in (bodies[: 7 * lives_each], bodies[7 * lives_each :])],
            [],
        )
        with ThreadPoolExecutor(1) as prober:
            probes = prober.submit(probe, Wire(service.port))
            while not probes.done():
                notices.append(seconds(preempt))
                time.sleep(pause)
        one_batch = statistics.median(floods[0].result() + floods[1].result())
    for name, times in (("/healthz", probes.result()), ("a preemption notice", notices)):
        ours = f"median {statistics.median(times) * 1e3:.0f} ms, worst {max(times) * 1e3:.0f} ms"
        bench.report(f"{name} under batches of 10,000 and {pace}", ours, f"such a batch: {one_batch * 1e3:,.0f} ms")


def snapshots(bench: Bench) -> None:
    """A plan that the database made for a table of 40 rows must not be used on one of 50,000."""
    entries = lives("s", 50_000)
    texts = [
        json.dumps({"instances": [{**a, **b} for a, b in zip(entries[2], step, strict=True)]}) for step in entries[3:5]
    ]
    bodies = [body.replace(entries[0][0]["details"], "").encode() for body in texts]
    times = []
    for small_writes in (0, 40):
        with bench.serve() as service:
            wire = Wire(service.port)
            for number in range(small_writes):
                for step in lives(f"small{number}", 2)[:4]:
                    wire.send(batch(step))
            if bench.postgres and small_writes:
                with psycopg.connect(service.database_url, autocommit=True) as connection:
                    connection.execute("ANALYZE")
            times.append(sum(seconds(partial(wire.call, "PUT", f"{PREFIX}/instances", body)) for body in bodies))
    work = "two snapshots of 50,000 instances, after 40 small writes"
    bench.report(work, f"{times[1]:.1f} s", f"on a fresh service: {times[0]:.1f} s", times[1] / times[0])


def bodies(bench: Bench) -> None:
    """What it is worth that equal bundles become one object while they are parsed."""
    text, peaks = json.dumps({"bundles": [{"CPU": 1}] * 1_000_000}), []
    for hook in (Interner(), None):
        tracemalloc.start()
        json.loads(text, object_hook=hook)
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
    bench.report(
        "parsing a million bundles", f"{peaks[0]:.0f} MB", f"each by itself: {peaks[1]:.0f} MB", peaks[1] / peaks[0]
    )
