"""The commands that start a supervisor in the background, or ask something of the one that runs."""

from __future__ import annotations

import os
import subprocess
import sys

from nodekeeper.supervisor import processes
from nodekeeper.supervisor.folder import StateFolder
from nodekeeper.supervisor.supervising import command_for

_START_SECONDS = 60
_ANSWER_SECONDS = 300


def start_in_background(folder: StateFolder) -> None:
    """Replace any running supervisor. Waits for the result, so that `ray up` shows it and the first job finds it."""
    if earlier := folder.supervisor():
        processes.end([earlier])
    folder.write("status", "")
    with folder.log.open("ab") as log:
        command = command_for("supervisor")
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    show_status(folder)


def show_status(folder: StateFolder) -> None:
    processes.wait_for(lambda: folder.read("status"), _START_SECONDS)
    print(folder.read("status") or f"warning: the autoscaler has not started yet; see {folder.log}")


def ask(folder: StateFolder, signal_number: int) -> StateFolder:
    """Signal the running supervisor, print its answer, and return its folder. With one head, any port will do."""
    running = {each: pid for each in (folder, *folder.others()) if (pid := each.supervisor())}
    if not running:
        sys.exit("error: no `nodekeeper-autoscaler` runs here for this user")
    if folder not in running and len(running) > 1:
        sys.exit("error: several heads run here; name one with --gcs-port")
    folder, pid = next(iter(running.items()))
    folder.write("answer", "")
    os.kill(pid, signal_number)
    processes.wait_for(lambda: folder.read("answer"), _ANSWER_SECONDS)
    answer = folder.read("answer") or f"error: the autoscaler has not answered; see {folder.log}"
    if answer.startswith("error: "):
        sys.exit(answer)
    print(answer)
    return folder
