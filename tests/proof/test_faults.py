"""Concurrent writers and a feed reader, while replicas, the database and the GCS are broken under them."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from nodekeeper.base.timing import Timers
from tests.rigs.postgres import Postgres
from tests.rigs.service import COMMAND, QUICK_COMMAND, ProcessService
from tests.rigs.storm import Storm, cluster_config
from tests.rigs.timers import QUICK
from tests.rigs.waiting import eventually

# The service, but a worker's result is accepted whatever has become of its claim.
_UNFENCED = """
from service.operations import progress
progress.still_held = lambda stored, ticket: True
import runpy
runpy.run_module("tests.rigs.timers", run_name="__main__")
"""
_CHECKPOINT = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('PRAGMA wal_checkpoint(TRUNCATE)')"


class Replica:
    """Faults overlap: each is lifted when its time comes, while others are being injected."""

    def __init__(self, service, lease):
        self.service, self._lease, self._thaw_at = service, lease, None

    def healthy(self):
        if self._thaw_at and time.monotonic() > self._thaw_at:
            self._thaw_at = None
            self.service.process.send_signal(signal.SIGCONT)
        if self.service.process.poll() is not None:
            # It gives up at the start when the database stays away, and its supervisor starts it again.
            self.service.start(wait=False)
            return False
        try:
            return self._thaw_at is None and self.service.is_ready()
        except AssertionError:
            return False

    def kill(self):
        self.service.kill()
        self.service.start(wait=False)

    def freeze(self):
        self.service.process.send_signal(signal.SIGSTOP)
        self._thaw_at = time.monotonic() + self._lease + 2


def weather(storm, replicas, faults, inject, folder):
    choices = random.Random(1)
    for fault in faults:
        # Every fault lands on a system that is getting work done.
        progress = len(storm.versions)
        eventually(
            lambda progress=progress: [r.healthy() for r in replicas] and len(storm.versions) > progress + 2, 120, 0.2
        )
        time.sleep(choices.uniform(0, 0.5))
        inject[fault](choices.choice(eventually(lambda: [r for r in replicas if r.healthy()], 120, 0.2)))
    eventually(lambda: all([replica.healthy() for replica in replicas]), 120, 0.2)  # noqa: C419
    storm.settle()
    counts = f"{len(storm.versions):,} batches, {len(storm.operations):,} operations, {len(storm.seen):,} events"
    print(f"\nfaults {dict(Counter(faults))}: {counts}")
    for replica in replicas:
        assert '"status": 500' not in replica.service.log()
    return storm.violations(folder)


def on_postgres(folder, gcs, faults, command, lease):
    with ExitStack() as stack:
        postgres = stack.enter_context(closing(Postgres(durable=True)))
        url, config = postgres.new_database(), {"clusters": {"prod": cluster_config(gcs, folder)}}
        services = [
            stack.enter_context(closing(ProcessService(folder, url, config, command=command))) for _ in range(3)
        ]
        replicas = [Replica(service.start(wait=False), lease) for service in services]
        inject = {
            "kill": Replica.kill,
            "freeze": Replica.freeze,
            "postgres": lambda _: (postgres.stop(crash=True), postgres.start()),
            "gcs": lambda _: (gcs.stop(), time.sleep(1), gcs.start()),
        }
        storm = stack.enter_context(closing(Storm([service.url for service in services], gcs)))
        return weather(storm, replicas, faults, inject, folder)


def build(long):
    """The command, and its lease. The long form runs the service as it is shipped."""
    return ((COMMAND, "serve"), Timers.operation_lease) if long else ((*QUICK_COMMAND, "serve"), QUICK.operation_lease)


def shuffled(**counts):
    faults = list(Counter(counts).elements())
    random.Random(0).shuffle(faults)
    return faults


def test_nothing_is_lost_or_repeated_on_postgresql(needs_postgres, tmp_path, gcs, long):
    faults = (
        shuffled(kill=70, freeze=40, postgres=40, gcs=50) if long else shuffled(kill=2, freeze=2, postgres=2, gcs=2)
    )
    assert on_postgres(tmp_path, gcs, faults, *build(long)) == []


def test_the_run_fails_when_fencing_is_removed(needs_postgres, tmp_path, gcs):
    violations = on_postgres(
        tmp_path, gcs, shuffled(freeze=3, gcs=3), (sys.executable, "-c", _UNFENCED, "serve"), QUICK.operation_lease
    )
    assert any(violation.startswith("not ended once") for violation in violations), violations


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if os.geteuid() != 0 or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", disk]).returncode:
        pytest.skip("a disk that can be filled needs root, to mount it")
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


def test_nothing_is_lost_or_repeated_on_sqlite(small_disk, tmp_path, gcs, long):
    config = {"clusters": {"prod": cluster_config(gcs, tmp_path)}}
    command, lease = build(long)
    service = ProcessService(tmp_path, f"sqlite:///{small_disk}/nodekeeper.db", config, command=command)

    def fill_the_disk(_):
        # The log is emptied first, or writes would go on in the room that it already has.
        subprocess.run([sys.executable, "-c", _CHECKPOINT, small_disk / "nodekeeper.db"], check=True)
        subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/ballast", "bs=4k"], capture_output=True)
        refused = service.log().count("disk is full")
        eventually(lambda: service.log().count("disk is full") > refused, 60, 0.2)
        (small_disk / "ballast").unlink()

    with closing(service.start()), closing(Storm([service.url], gcs)) as storm:
        faults = shuffled(kill=15, disk=15) if long else shuffled(kill=1, disk=2)
        assert (
            weather(storm, [Replica(service, lease)], faults, {"kill": Replica.kill, "disk": fill_the_disk}, tmp_path)
            == []
        )
