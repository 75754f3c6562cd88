"""What 20,000 ended clusters cost a service that has 20 live ones, beside a service that has only those."""

import signal
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from benchmarks.measuring import Bench, Wire, batch, seconds
from service.database.engine import Database
from service.database.migration import migrate
from service.upkeep.visits import visit
from tests.rigs.fleet import copy_cluster, run_a_job
from tests.rigs.ports import free_port
from tests.rigs.service import COMMAND, ProcessService, ThreadService
from tests.rigs.updates import launched
from tests.rigs.waiting import eventually

_LIVE, _ENDED, _FEWER = 20, 20_000, 2_000


def _service(bench: Bench, ended: int) -> ProcessService:
    """Half of the ended clusters have left a machine behind, which is a problem."""
    with closing(Database(url := bench.new_database())) as database:
        migrate(database)
    config = {"cluster_patterns": {"*": {"node_types": {"gpu": {"hourly_cost": 1}}}}}
    with closing(ThreadService(bench.folder, url, config, workers=False).start()) as maker:
        maker.advance(-3_600)
        for how in ("all", "head") if ended else ():
            run_a_job(maker, how, ended=how)
            maker.advance(60)
            maker.write(partial(visit, review_seconds=10, caught_up=True), how)
            copy_cluster(maker, how, [f"{how}-{number}" for number in range(1, ended // 2)])
        with maker.store.database.transaction(write=True, timeouts="long") as db:
            # As PostgreSQL would have done by itself over the days.
            db.exec_driver_sql("ANALYZE" if bench.postgres else "SELECT 1")
    hook = {"name": "pager", "url": f"http://127.0.0.1:{free_port()}"}
    service = bench.service({**config, "webhooks": [hook]}, url).start()
    for number in range(_LIVE):
        body = batch([item for n in range(20) for item in launched(f"n{n}")])
        Wire(service.port).call("POST", f"/v1/clusters/live-{number}/instance-updates", body)
    return service


def _start(service: ProcessService) -> float:
    service.stop()
    return seconds(lambda: eventually(service.start(wait=False).is_ready, 90, pause=0.01))


def _reload(service: ProcessService) -> float:
    # Reloads that follow each other more closely are spaced out.
    time.sleep(0.1)
    with service.log_file.open() as log:
        log.read()
        service.process.send_signal(signal.SIGHUP)
        return seconds(lambda: eventually(lambda: '"reloaded"' in log.read(), pause=0.001))


def _status(service: ProcessService) -> float:
    return seconds(lambda: subprocess.run([COMMAND, "status", "--url", service.url], capture_output=True, check=True))


def _get(path: str, service: ProcessService) -> float:
    return seconds(partial(Wire(service.port).call, "GET", path))


def ended(bench: Bench) -> None:
    def compare(work: str, measure: Callable[[ProcessService], float], times: int, peer: ProcessService) -> None:
        pairs = [(measure(many), measure(peer)) for _ in range(times)]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        whose = "none" if peer is none else f"{_FEWER:,}"
        bench.report(
            f"{work}, with {_ENDED:,} ended", f"{ours * 1e3:,.0f} ms", f"{whose}: {theirs * 1e3:,.0f} ms", ours / theirs
        )

    if bench.checkout:
        return
    with ExitStack() as stack:
        none, fewer, many = (stack.enter_context(closing(_service(bench, count))) for count in (0, _FEWER, _ENDED))
        compare("a start", _start, 5, none)
        compare("a reload", _reload, 21, none)
        compare("`nodekeeper status`", _status, 5, none)
        for path in ("/v1/clusters", "/v1/clusters?order=cost", "/metrics"):
            compare(f"`{path}`", partial(_get, path), 41, none)
        for path in ("/v1/costs?by=owner", "/v1/costs?by=cluster"):
            compare(f"`{path}`", partial(_get, path), 5, fewer)
