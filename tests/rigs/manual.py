"""Attach a `ray up` cluster by running the code blocks of docs/ray-up.md."""

import os
import re
import signal
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from nodekeeper import Client, NodekeeperError
from tests.rigs.ec2 import GATEWAY
from tests.rigs.waiting import eventually

ROOT = Path(__file__).parents[2]


def code_blocks(page, heading):
    section = (ROOT / "docs" / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [textwrap.dedent(block) for block in re.findall(r"(?ms)^ *```\w+\n(.*?)^ *```", section)]


class Attachment:
    def __init__(self, cluster):
        self._cluster = cluster
        cluster.cleanup.callback(self.kill_service)
        secrets, additions, up, serve, compare, activate = self._blocks("Set it up")
        cluster.shell(secrets)
        self._edit_file(yaml.safe_load(additions))
        self.ray_up_said = cluster.shell(up)
        self._restart = serve[serve.index("nodekeeper serve") :]
        # The reader stays in one shell.
        said = cluster.shell(f"{serve}\nenv")
        cluster.environment.update(re.findall(r"(?m)^(NODEKEEPER_\w+)=(.*)$", said))
        url, token = cluster.environment["NODEKEEPER_URL"], cluster.environment["NODEKEEPER_TOKEN"]
        self.client = Client(url, "prod", token, retries=0, ca_file=str(cluster.home / "service.crt"))
        self.wait_for(lambda summary: summary["live_instances"] == 1 and summary["gcs"])
        self.comparison = cluster.shell(compare)
        cluster.shell(activate)
        self.wait_until_in_charge()

    def _blocks(self, heading):
        blocks = code_blocks("ray-up.md", heading)
        return [block.replace("10.0.0.2", GATEWAY).replace("/path/to/nodekeeper", str(ROOT)) for block in blocks]

    def _edit_file(self, additions):
        content = yaml.safe_load(self._cluster.file.read_text())
        # The reader keeps the other flags of their own `ray start`.
        own_flags = content["head_start_ray_commands"][1].split()
        start = additions["head_start_ray_commands"][1].split()
        additions["head_start_ray_commands"][1] = " ".join(dict.fromkeys(start + own_flags))
        self._cluster.write_file({**content, **additions})

    def wait_for(self, check):
        def summary_passes():
            with suppress(NodekeeperError):
                return check(self.client.get_cluster())

        eventually(summary_passes, 120, pause=0.3)

    def wait_until_in_charge(self):
        def adapter_agrees():
            log = self._cluster.autoscaler_log()
            in_touch = log.rfind("Nodekeeper answers again") >= log.rfind("Nodekeeper is out of reach")
            return in_touch and log.rpartition("Nodekeeper does: ")[2].startswith("install, stop")

        self.wait_for(lambda summary: all(summary["capabilities"].values()))
        eventually(adapter_agrees, 60, 0.3)
        eventually(lambda: "Ray Train goes to Nodekeeper" in self._cluster.autoscaler_log(), 120, 0.3)

    def send_token(self):
        self._cluster.shell(self._blocks("Running `ray up` again")[0].splitlines()[0])

    def follow_the_head(self):
        self._cluster.shell(*self._blocks("Running `ray up` again"))
        self.wait_until_in_charge()

    def take_down(self):
        self._cluster.shell(*self._blocks("Taking it down"))

    def kill_service(self):
        pid_file = self._cluster.home / "nodekeeper.pid"
        if pid_file.exists():
            pid = int(pid_file.read_text())
            pid_file.unlink()
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                os.kill(pid, signal.SIGKILL)
                eventually(lambda: psutil.Process(pid).status() == "zombie")

    def start_service(self):
        self._cluster.shell(self._restart)
        self.wait_for(bool)
