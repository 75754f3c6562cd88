"""Attach a `ray up` cluster by running the manual's code blocks, for the agent or for direct mode."""

import json
import os
import signal
from contextlib import suppress

import psutil
import yaml

from nodekeeper import Client, NodekeeperError
from nodekeeper.cli.saved_setup import INDEX, SavedSetup
from schemas.fields import format_time
from tests.rigs import metadata
from tests.rigs.ec2 import GATEWAY, PREFIX
from tests.rigs.hosts import answering_only
from tests.rigs.pages import ROOT, code_blocks
from tests.rigs.waiting import eventually


class Attachment:
    def __init__(self, cluster):
        self._cluster = cluster
        # The reader has no setting of ours, so `init` saves into the laptop's home.
        cluster.environment.pop("NODEKEEPER_HOME", None)
        self.saved = cluster.home / ".nodekeeper"
        self.head_token_file, self.log_file = self.saved / "head.token", self.saved / "nodekeeper.log"
        cluster.cleanup.callback(self.kill_service)

    def _serve(self, block):
        self._restart = block[block.rfind("\n", 0, block.index("nodekeeper serve")) + 1 :]
        self._cluster.shell(block)
        setup = SavedSetup(self.saved, **json.loads((self.saved / INDEX).read_text()))
        self.client = Client(setup.url, "prod", setup.admin_token(), retries=0, ca_file=str(setup.ca_file))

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

    def take_down(self):
        return self._cluster.shell(*self._blocks("Taking it down"))

    def kill_service(self):
        pid_file = self.saved / "nodekeeper.pid"
        if pid_file.exists():
            pid = int(pid_file.read_text())
            pid_file.unlink()
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                os.kill(pid, signal.SIGKILL)
                eventually(lambda: psutil.Process(pid).status() == "zombie")

    def start_service(self):
        self._cluster.shell(self._restart)
        self.wait_for(bool)


class ByAgent(Attachment):
    """The service can open no connection, to the cluster or anywhere else."""

    _ADDRESS = "172.31.255.253"

    def __init__(self, cluster):
        self.as_the_service = cluster.cleanup.enter_context(answering_only(f"{self._ADDRESS}/{PREFIX}", 8600))
        super().__init__(cluster)
        serve, attach, compare = self._blocks("Set it up")
        self._serve(serve)
        eventually(self._is_up, 60, 0.3)
        self.ray_up_said = cluster.shell(attach)
        assert f"--metadata-url {metadata.URL}" in cluster.file.read_text()
        self.wait_for(lambda summary: summary["live_instances"] and summary["gcs"])
        self.comparison = cluster.shell(compare)
        self.wait_until_in_charge()

    def _is_up(self):
        with suppress(NodekeeperError):
            return self.client.get_health()

    def _blocks(self, heading):
        return [
            block.replace("10.0.0.2", self._ADDRESS)
            .replace("nodekeeper init", f"{self.as_the_service} nodekeeper init")
            .replace("nodekeeper serve", f"{self.as_the_service} nodekeeper serve")
            .replace("nodekeeper attach", f"nodekeeper attach --metadata-url {metadata.URL}")
            for block in code_blocks("docs/how-to/ray-up.md", heading)
        ]

    def warn(self, machine, deadline):
        warning = {"action": "terminate", "time": format_time(round(deadline))}
        self._cluster.ec2.hosts[machine].hears_from_its_cloud({metadata.SPOT: warning})

    def meet_new_head(self):
        """It has its token, and there is no address to mend."""

    def follow_the_head(self):
        head = self._cluster.head.name
        self.wait_for(lambda _: any(i["cloud_instance_id"] == head for i in self.client.list_instances(live=True)))
        self.wait_until_in_charge()


class Direct(Attachment):
    def __init__(self, cluster):
        super().__init__(cluster)
        secrets, additions, up, serve, compare, activate = self._blocks("Set it up")
        cluster.shell(secrets)
        self._edit_file(yaml.safe_load(additions))
        self.ray_up_said = cluster.shell(up)
        self._serve(serve)
        self.wait_for(lambda summary: summary["live_instances"] == 1 and summary["gcs"])
        self.comparison = cluster.shell(compare)
        cluster.shell(activate)
        self.wait_until_in_charge()

    def _blocks(self, heading):
        blocks = code_blocks("docs/how-to/direct.md", heading)
        return [block.replace("10.0.0.2", GATEWAY).replace("/path/to/nodekeeper", str(ROOT)) for block in blocks]

    def _edit_file(self, additions):
        content = yaml.safe_load(self._cluster.file.read_text())
        # The reader keeps the other flags of their own `ray start`.
        own_flags = content["head_start_ray_commands"][1].split()
        start = additions["head_start_ray_commands"][1].split()
        additions["head_start_ray_commands"][1] = " ".join(dict.fromkeys(start + own_flags))
        self._cluster.write_file({**content, **additions})

    def warn(self, machine, deadline):
        detail = {"instance-id": machine, "instance-action": "terminate"}
        warning = {"detail-type": "EC2 Spot Instance Interruption Warning", "time": format_time(deadline - 120)}
        self.client.send_interruption({**warning, "detail": detail})

    def meet_new_head(self):
        self._cluster.shell(self._blocks("Running `ray up` again")[0].splitlines()[0])
        self.wait_for(lambda summary: "head_moved" in summary["problems"])
        (problem,) = [problem for problem in self.client.list_problems() if problem["kind"] == "head_moved"]
        assert f"gcs_address: {self._cluster.head.address}:6379" in problem["remedy"]

    def follow_the_head(self):
        self._cluster.shell(*self._blocks("Running `ray up` again"))
        self.wait_until_in_charge()
