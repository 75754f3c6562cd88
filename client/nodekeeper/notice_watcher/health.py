"""Run a node's health checks. Each has its own thread, as a sick GPU or disk can hang whoever asks about it."""

import shutil
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from nodekeeper.notice_watcher.gpus import GpuCheck, load_nvml
from nodekeeper.notice_watcher.raylets import Raylet
from nodekeeper.notice_watcher.reader import log
from nodekeeper.protocol.faults import Fault

Check = Callable[[], list[Fault]]

_PAUSE_SECONDS = 5
_HANG_SECONDS = 30
# A suspicion is reported only once it has lasted this long.
_LASTING_SECONDS = 30
_LEAST_FREE_BYTES = 32 * 2**20


def checks_for(raylet: Raylet) -> dict[str, Check]:
    checks: dict[str, Check] = {}
    if raylet.session_dir:
        checks["disk"] = partial(check_disk, Path(raylet.session_dir))
    if raylet.gpus:
        checks["GPUs"] = GpuCheck(raylet, load_nvml())
    return checks


def check_disk(session_dir: Path) -> list[Fault]:
    """Ray frees the room that its spilled objects take, and they would fill any other machine's disk too."""
    if shutil.disk_usage(session_dir).free >= _LEAST_FREE_BYTES or any(session_dir.glob("ray_spilled_objects*/*")):
        return []
    return [Fault("disk_full", f"The disk of {session_dir} is full.")]


class HealthChecks:
    def __init__(self, checks: Mapping[str, Check], clock: Callable[[], float] = time.monotonic) -> None:
        self._checks, self._clock, self._closed = checks, clock, threading.Event()
        self._found: dict[str, list[Fault]] = {name: [] for name in checks}
        self._began_at: dict[str, float | None] = dict.fromkeys(checks)
        self._since: dict[str, float] = {}

    def start(self, pause: float = _PAUSE_SECONDS) -> None:
        for name in self._checks:
            threading.Thread(target=self._keep_checking, args=(name, pause), daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def faults(self) -> list[Fault]:
        """One of each kind. It waits for no check."""
        now = self._clock()
        found = {fault.kind: fault for faults in self._found.values() for fault in faults}
        for name, began_at in self._began_at.items():
            if began_at is not None and now - began_at >= _HANG_SECONDS:
                found["check_hangs"] = Fault("check_hangs", f"The check of its {name} does not return.")
        self._since = {kind: self._since.get(kind, now) for kind in found}
        return [fault for kind, fault in found.items() if fault.certain or now - self._since[kind] >= _LASTING_SECONDS]

    def _keep_checking(self, name: str, pause: float) -> None:
        complaint = ""
        while not self._closed.is_set():
            self._began_at[name] = self._clock()
            try:
                found = self._checks[name]()
            except Exception as error:
                found = []
                if repr(error) != complaint:
                    log.warning("Could not check this node's %s: %s", name, complaint := repr(error))
            for fault in set(found) - set(self._found[name]):
                log.warning("%s", fault.reason)
            self._found[name], self._began_at[name] = found, None
            self._closed.wait(pause)
