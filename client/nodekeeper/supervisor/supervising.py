"""The supervisor's loop: run the agent, start it again when it dies, and run Ray's own autoscaler when it cannot."""

from __future__ import annotations

import argparse
import json
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from nodekeeper.supervisor import processes
from nodekeeper.supervisor.folder import CANNOT_RUN, OUTDATED, StateFolder
from nodekeeper.supervisor.ray_autoscaler import RayAutoscaler
from nodekeeper.supervisor.reports import NotTaken, Reports

log = logging.getLogger("nodekeeper.supervisor")

UPGRADE, LEAVE = signal.SIGUSR1, signal.SIGUSR2
# An agent that dies this often within this time has failed for good.
_DEATHS, _WITHIN_SECONDS = 3, 600
# A failed agent is retried after this long, doubling each time, since each switch pauses autoscaling.
_FIRST_RETRY_SECONDS = 600
_TEND_SECONDS = 15
_INSTALL_SECONDS = 120
_RAY_DOWN_SECONDS = 120


class Obstacle(NamedTuple):
    reason: str
    outdated: bool = False


def command_for(part: str) -> list[str]:
    """This command again, as one of its parts. `ray stop` ends every process whose command line has `monitor.py`."""
    flags = [word for word in sys.argv[1:] if not word.startswith("--monitor.py=")]
    return [sys.executable, "-m", "nodekeeper.adapter", f"--monitor.py={part}", *flags]


class Supervisor:
    def __init__(self, arguments: argparse.Namespace, folder: StateFolder) -> None:
        self._arguments, self._folder = arguments, folder
        self._ray_autoscaler, self._reports = RayAutoscaler(arguments), Reports(arguments, folder)
        self._agent: subprocess.Popen[bytes] | None = None
        self._signal: int | None = None
        self._trouble = ""

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, UPGRADE, LEAVE):
            signal.signal(number, self._note_signal)
        with self._folder.lock():
            while True:
                self._keep_an_autoscaler()
                asked, self._signal = self._signal, None
                if asked == UPGRADE:
                    self._upgrade()
                elif asked != LEAVE:
                    return self._stop()
                elif self._leave():
                    return self._stay_for_the_container()

    def _note_signal(self, number: int, _frame: object) -> None:
        self._signal = number

    def _keep_an_autoscaler(self) -> None:
        """Run the agent, or Ray's own autoscaler while the agent cannot run, until a signal comes."""
        pause = _FIRST_RETRY_SECONDS
        while self._signal is None and (obstacle := self._keep_the_agent()):
            log.error("Ray's own autoscaler runs in place of Nodekeeper's. %s", obstacle.reason)
            until, pause = time.monotonic() + pause, pause * 2
            while self._signal is None and time.monotonic() < until:
                self._start_ray_autoscaler()
                self._report(obstacle)
                self._folder.write("status", f"warning: this cluster runs as plain Ray. {obstacle.reason}")
                processes.wait_for(lambda: self._signal, _TEND_SECONDS)

    def _keep_the_agent(self) -> Obstacle | None:
        """Restart the agent as it dies. Returns why it cannot run, or None on a signal."""
        deaths: list[float] = []
        while len(deaths) < _DEATHS:
            if self._agent is None:
                self._folder.write("failure", "")
                try:
                    self._agent = subprocess.Popen(command_for("agent"), env=self._ray_autoscaler.environment())
                except OSError as error:
                    return Obstacle(f"The agent cannot be started: {error}")
            while self._signal is None and self._agent.poll() is None:
                time.sleep(0.2)
            # `ray stop` signals the agent and the supervisor, one just after the other.
            if processes.wait_for(lambda: self._signal, 1):
                return None
            code, self._agent = self._agent.returncode, None
            why = self._folder.read("failure") or _describe_exit(code)
            if code in (CANNOT_RUN, OUTDATED):
                return Obstacle(why, code == OUTDATED)
            log.error("The agent has ended. %s", why)
            deaths = [at for at in deaths if at > time.monotonic() - _WITHIN_SECONDS] + [time.monotonic()]
        return Obstacle(f"The agent has ended {_DEATHS} times within {_WITHIN_SECONDS // 60} minutes. {why}")

    def _start_ray_autoscaler(self) -> None:
        try:
            self._ray_autoscaler.ensure()
        except (OSError, LookupError):
            log.exception("Ray's own autoscaler could not be started.")

    def _report(self, obstacle: Obstacle) -> None:
        try:
            self._reports.absence(*obstacle)
        except NotTaken as error:
            if str(error) != self._trouble:
                log.warning("Nodekeeper could not be told. %s", error)
            self._trouble = str(error)

    def _end_the_agent(self) -> bool:
        """Returns whether there was one."""
        agent, self._agent = self._agent, None
        if agent and agent.poll() is None:
            processes.end([agent.pid])
            agent.wait()
        return agent is not None

    def _stop(self) -> None:
        if by_ray_stop := processes.ray_stop_runs():
            with suppress(OSError):
                subprocess.Popen(command_for("aftermath"), start_new_session=True)
        if not self._end_the_agent():
            with suppress(NotTaken):
                head_stays = not self._arguments.kuberay and self._ray_autoscaler.head_raylet()
                self._reports.farewell("nothing" if head_stays else "head", by_ray_stop)

    def _upgrade(self) -> None:
        """The agent works on until the new client is in place."""
        arguments = self._arguments
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--retries=1", "--timeout=5", "nodekeeper-client"]
        trust = ["--trusted-host", urlsplit(arguments.url).netloc] if arguments.url.startswith("http:") else []
        trust += ["--cert", arguments.ca_file] if arguments.ca_file else []
        # From the service alone: an index may have a stranger's package of that name.
        alone = ["--force-reinstall", "--no-deps", "--no-index", "--find-links", f"{arguments.url}/client/", *trust]
        # pip prefers these variables to --cert.
        variables = {**os.environ, **({"REQUESTS_CA_BUNDLE": "", "CURL_CA_BUNDLE": ""} if arguments.ca_file else {})}
        try:
            subprocess.run([*pip, *alone], env=variables, capture_output=True, check=True, timeout=_INSTALL_SECONDS)
            # Now that it is installed, this fetches only the dependencies that are new.
            subprocess.run(pip, capture_output=True, check=True, timeout=_INSTALL_SECONDS)
        except subprocess.SubprocessError as error:
            said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()[-500:]
            self._folder.write("answer", f"error: pip failed, and the autoscaler runs as before. {said}")
            return
        self._end_the_agent()
        self._folder.write("status", "")
        self._folder.write("answer", "The service's client is installed.")
        os.execv(sys.executable, command_for("supervisor"))

    def _leave(self) -> bool:
        """Hand the cluster back to Ray for good. Returns False if the service objects."""
        self._end_the_agent()
        answer = "The cluster is detached, and Ray's own autoscaler runs."
        try:
            kept = self._reports.detach()["job_request"]
        except NotTaken as error:
            if error.code == "wrong_state":
                self._folder.write("answer", f"error: the cluster stays attached. {error}")
                return False
            kept = None
            # If another head holds the name, the service has no record of this cluster to remove.
            if error.code != "other_head":
                answer += f" Nodekeeper could not be told, so run `nodekeeper remove --force` for it. {error}"
        self._start_ray_autoscaler()
        if self._folder.read("head"):
            told, variables = json.dumps(kept).encode(), self._ray_autoscaler.environment()
            try:
                subprocess.run(command_for("tidy"), input=told, env=variables, timeout=60, check=True)
            except subprocess.SubprocessError:
                answer += " Reservations may remain in Ray; `request_resources(num_cpus=0)` clears them."
        if self._arguments.token_file:
            self._arguments.token_file.unlink(missing_ok=True)
        self._folder.write("answer", answer)
        return True

    def _stay_for_the_container(self) -> None:
        """Under KubeRay, the autoscaler's container ends with this process."""
        while self._arguments.kuberay and self._signal not in (signal.SIGTERM, signal.SIGINT):
            if self._signal:
                self._signal = None
                self._folder.write("answer", "error: this cluster was detached; a new head pod can attach it again.")
            self._start_ray_autoscaler()
            processes.wait_for(lambda: self._signal, _TEND_SECONDS)


def report_if_left_running(arguments: argparse.Namespace, folder: StateFolder) -> None:
    """Tell the service if `ray stop` left the workers running: no `ray down` or `ray up` followed it in time."""
    time.sleep(_RAY_DOWN_SECONDS)
    if not RayAutoscaler(arguments).head_raylet():
        with suppress(NotTaken):
            Reports(arguments, folder).farewell("head")


def _describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "It was killed, perhaps for want of memory."
    return f"It got the signal {-code}." if code < 0 else f"It exited with {code}; see monitor.log and monitor.err."
