"""The files through which a supervisor, its agent and the commands that address them speak to each other."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

# `status` is the result of the start, and `answer` that of an upgrade or a detach. `failure` is the agent's last error.
# `head` is this head's id at the service, which is made from `secret`.
Note = Literal["status", "answer", "failure", "head", "secret"]
# The agent's exit codes that say that starting it again would not help.
CANNOT_RUN, OUTDATED = 78, 79


class StateFolder:
    def __init__(self, gcs_port: str) -> None:
        # Under KubeRay, Ray's own folder is the one place that can always be written.
        root = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
        # Several head pods may have the same volume there.
        self._own = Path(root, "ray", f"nodekeeper-{os.getuid()}{os.environ.get('RAY_HEAD_POD_NAME', '')}")
        self._own.mkdir(0o700, parents=True, exist_ok=True)
        if self._own.stat().st_uid != os.getuid():
            raise PermissionError(f"{self._own} belongs to another user; set TMPDIR")
        self._port = gcs_port
        self.log = self._own / f"{gcs_port}.log"
        self._lock = self._own / f"{gcs_port}.lock"

    def others(self) -> list[StateFolder]:
        return [StateFolder(lock.stem) for lock in self._own.glob("*.lock") if lock != self._lock]

    def lock(self) -> IO[str]:
        """Waits until no other supervisor runs. The file must stay open."""
        file = self._lock.open("a")
        fcntl.flock(file, fcntl.LOCK_EX)
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        return file

    def supervisor(self) -> int | None:
        """The process id of the one that is running."""
        with suppress(FileNotFoundError), self._lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0) or None
        return None

    def read(self, note: Note) -> str:
        try:
            return self._path(note).read_text(encoding="utf-8")
        except FileNotFoundError:
            return ""

    def write(self, note: Note, text: str) -> None:
        # A full disk must not cost the cluster its autoscaler.
        with suppress(OSError):
            self._path(note).write_text(text, encoding="utf-8", errors="replace")

    def _path(self, note: Note) -> Path:
        return self._own / f"{self._port}.{note}"
