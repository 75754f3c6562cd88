"""Find and end this machine's processes, through /proc."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

# An agent may need this long to say farewell and to end its commands.
STOP_SECONDS = 25


def words_of(pid: int, file: str = "cmdline") -> list[str]:
    """Empty for a process that has ended."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{file}").read_bytes()).split("\0")[:-1]
    except OSError:
        return []


def command_lines() -> Iterator[tuple[int, list[str]]]:
    for folder in Path("/proc").glob("[0-9]*"):
        if words := words_of(int(folder.name)):
            yield int(folder.name), words


def ray_stop_runs() -> bool:
    """Whether `ray stop` is running. Its command line is `python .../ray stop`."""
    return any(words[2:3] == ["stop"] and Path(words[1]).name == "ray" for _, words in command_lines())


def holders_of(file: Path) -> list[int]:
    """The other processes that have this file open."""
    found, real = [], file.resolve()
    for pid, _ in command_lines():
        with suppress(OSError):
            if pid != os.getpid() and real in map(Path.resolve, Path(f"/proc/{pid}/fd").iterdir()):
                found.append(pid)
    return found


def end(pids: list[int]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in filter(words_of, pids):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        wait_for(lambda: not any(map(words_of, pids)), STOP_SECONDS)


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    until = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > until:
            return False
        time.sleep(0.2)
    return True
