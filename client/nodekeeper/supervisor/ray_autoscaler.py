"""Ray's own autoscaler. Its command is read from the head's raylet, since Ray may not be importable here."""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from nodekeeper.supervisor import processes

# In the folder of Ray's logs. Our autoscaler holds it while it runs.
AGENT_LOCK = "nodekeeper.lock"


def gcs_port(arguments: argparse.Namespace) -> str:
    return str(arguments.gcs_address.rpartition(":")[2] if arguments.gcs_address else arguments.gcs_port)


def is_v2(variables: Mapping[str, str]) -> bool:
    return variables.get("RAY_enable_autoscaler_v2", "").lower() in ("1", "true")


def _pairs(words: list[str]) -> dict[str, str]:
    return {name: value for name, _, value in (word.partition("=") for word in words)}


class RayAutoscaler:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments, self._port = arguments, gcs_port(arguments)
        self._started: subprocess.Popen[bytes] | None = None

    def head_raylet(self) -> tuple[int, list[str]] | None:
        """Its process id and command line. Under KubeRay it is in another container."""
        for pid, words in processes.command_lines():
            if words[0].endswith("/raylet") and "--head" in words and self._is_of_this_cluster(words):
                return pid, words
        return None

    def environment(self) -> dict[str, str]:
        """Our environment, plus the raylet's RAY_ variables, which a command under `ray exec` lacks."""
        raylet = self.head_raylet()
        given = _pairs(processes.words_of(raylet[0], "environ")) if raylet else {}
        return {**{name: value for name, value in given.items() if name.startswith("RAY_")}, **os.environ}

    def running(self) -> list[int]:
        return [pid for pid, words in processes.command_lines() if self._is_autoscaler(words)]

    def end(self) -> None:
        processes.end(self.running())

    def ensure(self, output: int | None = None) -> None:
        if (self._started and self._started.poll() is None) or self.running():
            return
        if command := self._on_kubernetes() if self._arguments.kuberay else self._on_a_machine():
            # In a session of its own, as it outlives the supervisor when the cluster is detached.
            self._started = subprocess.Popen(
                command,
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def run_instead(self, reason: str) -> None:
        """Run Ray's autoscaler when not even the supervisor can run. Under KubeRay this does not return."""
        print(f"warning: this cluster runs as plain Ray. {reason}", flush=True)
        if self._arguments.kuberay:
            os.execvp("ray", self._on_kubernetes())
        self.ensure(subprocess.DEVNULL)

    def _is_of_this_cluster(self, words: list[str]) -> bool:
        return _pairs(words).get("--gcs-address", "").endswith(f":{self._port}")

    def _is_autoscaler(self, words: list[str]) -> bool:
        if self._arguments.kuberay:
            return "kuberay-autoscaler" in words and os.environ["RAY_CLUSTER_NAME"] in words
        script = any("/autoscaler/" in word and word.endswith("/monitor.py") for word in words[:3])
        return script and self._is_of_this_cluster(words)

    def _on_kubernetes(self) -> list[str]:
        cluster, namespace = os.environ["RAY_CLUSTER_NAME"], os.environ["RAY_CLUSTER_NAMESPACE"]
        command = ["ray", "kuberay-autoscaler", "--cluster-name", cluster, "--cluster-namespace", namespace]
        # An older Ray knows only the usual port, and would end on this flag.
        if self._port != "6379" and "--gcs-address" in subprocess.getoutput("ray kuberay-autoscaler --help"):
            command.append(f"--gcs-address={self._arguments.gcs_address or f'127.0.0.1:{self._port}'}")
        return command

    def _on_a_machine(self) -> list[str] | None:
        """End any agent, and return the command for Ray's autoscaler. None while Ray is stopped."""
        if (raylet := self.head_raylet()) is None:
            return None
        flags = _pairs(raylet[1])
        # The raylet is core/src/ray/raylet/raylet in Ray's package.
        package, logs = Path(raylet[1][0]).parents[4], flags["--log_dir"]
        # An agent whose supervisor has gone would be a second autoscaler.
        processes.end(processes.holders_of(Path(logs, AGENT_LOCK)))
        return [
            shlex.split(flags["--python_worker_command"])[0],
            "-u",
            str(package / "autoscaler" / ("v2" if is_v2(self.environment()) else "_private") / "monitor.py"),
            f"--logs-dir={logs}",
            f"--gcs-address={flags['--gcs-address']}",
            f"--autoscaling-config={self._arguments.autoscaling_config}",
            f"--monitor-ip={flags['--node_ip_address']}",
        ]
