"""Ray's real autoscaler, with the agent, on a local cluster and the stand-in cloud."""

import os
import subprocess
from pathlib import Path
from typing import Any

import yaml

from nodekeeper_server.demo.local_ray import LocalRay

# The agent and Ray's own installer log in with `ssh`. Every machine is this one, so this one just runs the command.
_SSH = """#!/bin/sh
while [ "${1#demo@}" = "$1" ]; do shift; done
shift
bash -c "$*"
"""


def write_ray_file(
    ray: LocalRay, node_types: dict[str, dict[str, Any]], idle_seconds: float, max_workers: int = 4
) -> Path:
    content = {
        "cluster_name": "demo",
        "max_workers": max_workers,
        "idle_timeout_minutes": idle_seconds / 60,
        "provider": {
            "type": "external",
            "module": "nodekeeper_server.demo.cloud.LocalCloud",
            "folder": str(ray.folder),
        },
        "auth": {"ssh_user": "demo"},
        "head_node_type": "head",
        "available_node_types": {
            "head": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            **{name: {"node_config": {}, "max_workers": 2, **settings} for name, settings in node_types.items()},
        },
        "worker_start_ray_commands": [ray.node_command()],
        "file_mounts": {},
        **{key: [] for key in ("cluster_synced_files", "initialization_commands", "head_start_ray_commands")},
        **{key: [] for key in ("setup_commands", "head_setup_commands", "worker_setup_commands")},
    }
    path = ray.folder / "cluster.yaml"
    path.write_text(yaml.safe_dump(content))
    return path


def start_adapter(ray: LocalRay, url: str, cluster: str, *flags: str) -> subprocess.Popen[bytes]:
    (ssh := ray.folder / "ssh").write_text(_SSH)
    ssh.chmod(0o700)
    command = [ray.python, "-m", "nodekeeper.adapter", "--url", url, "--cluster", cluster, "--gcs-address", ray.address]
    command += ["--autoscaling-config", str(ray.folder / "cluster.yaml"), *flags]
    return ray.spawn(command, "autoscaler", {"PATH": f"{ray.folder}:{os.environ['PATH']}"})
