"""200 clusters contend for one quota, each with the real keeper and planner, and a round every 5 s."""

import random
import statistics
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from benchmarks.measuring import Bench, Wire, batch, lives, seconds
from nodekeeper.adapter.head_client import HeadClient
from tests.rigs.quota_heads import Cloud, PlayedHead

_CLUSTERS, _GPUS, _ROUND_SECONDS, _SECONDS, _WARM_UP_SECONDS = 200, 256, 5, 45, 15
_QUOTA = {"name": "team", "cluster_patterns": ["team-*"], "resources": {"GPU": _GPUS}}


class _TimedClient(HeadClient):
    waits: list[float]

    def ask_for_room(self, request: dict[str, Any]) -> dict[str, Any]:
        started = time.perf_counter()
        reply = super().ask_for_room(request)
        self.waits.append(time.perf_counter() - started)
        return reply


def quota(bench: Bench) -> None:
    cloud, stopping, waits, shares = Cloud({"team-": _GPUS}), threading.Event(), list[float](), []

    def run(client: _TimedClient) -> None:
        def call(work: Callable[[HeadClient], object]) -> object:
            return work(client)

        choices, head, client.waits = random.Random(client.cluster), PlayedHead(client.cluster, cloud, call), waits
        pause = choices.uniform(0, _ROUND_SECONDS)
        with closing(client):
            while not stopping.wait(pause):
                head.jobs = head.jobs or [(choices.choice([1, 2, 4, 8]), choices.randint(1, 6))]
                head.round(time.monotonic())
                pause = _ROUND_SECONDS

    with closing(bench.service({"open_clusters": True, "quotas": [_QUOTA]}).start()) as service:
        clients = [_TimedClient(service.url, f"team-{number}", retries=0) for number in range(_CLUSTERS)]
        threads = [threading.Thread(target=run, args=(client,)) for client in clients]
        for thread in threads:
            thread.start()
        time.sleep(_WARM_UP_SECONDS)
        waits.clear()
        for _ in range(_SECONDS):
            time.sleep(1)
            (item,) = service.client.get_quotas()["items"]
            assert item["waiting_count"]
            shares.append((item["limits"][0]["used"] / _GPUS, item["limits"][0]["granted"] / _GPUS))
        stopping.set()
        for thread in threads:
            thread.join()
    assert not cloud.violations, cloud.violations
    cuts, used = statistics.quantiles(waits, n=100), statistics.mean(used for used, _ in shares)
    timing = f"{cuts[49] * 1000:.0f} ms at p50, {cuts[98] * 1000:.0f} ms at p99, of {len(waits):,}"
    bench.report(f"A request for room, among {_CLUSTERS} clusters under one quota", timing)
    bench.report(
        "That quota while work waits", f"at least {min(map(sum, shares)):.0%} in use or granted; {used:.0%} in use"
    )
    beside, alone = _updates_seconds(bench, [_QUOTA]), _updates_seconds(bench, [])
    work = "700 single updates of a cluster outside the quota, beside a service with no quota"
    bench.report(work, f"{beside:.2f} s", f"{alone:.2f} s", beside / alone)


def _updates_seconds(bench: Bench, quotas: list[dict[str, Any]]) -> float:
    bodies = [batch([item]) for step in lives("one", 100) for item in step]
    with closing(bench.service({"open_clusters": True, "quotas": quotas}).start()) as service:
        wire = Wire(service.port)
        return seconds(lambda: [wire.send(body) for body in bodies])
