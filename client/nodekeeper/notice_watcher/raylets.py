"""The Ray worker nodes that run on this machine. They are looked for again and again, as Ray may be restarted."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Raylet:
    node_id: str
    gcs_address: str
    # What the autoscaler calls this machine, or this pod.
    machine: str
    node_type: str = ""
    session_dir: str = ""
    # How many it offers that may be NVIDIA's, and which ones, if it was told.
    gpus: int = 0
    visible_gpus: tuple[str, ...] = ()


def local_raylets() -> list[Raylet]:
    """With RAY_CLOUD_INSTANCE_ID set, only those that were started under the same."""
    found, own = [], os.environ.get("RAY_CLOUD_INSTANCE_ID")
    for name in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):
            if name.read_bytes() != b"raylet\n":
                continue
            flags, variables = _pairs(name.with_name("cmdline")), _pairs(name.with_name("environ"))
            machine = variables.get("RAY_CLOUD_INSTANCE_ID", "")
            if {"--node_id", "--gcs-address"} <= flags.keys() and "--head" not in flags and own in (None, machine):
                node_type = variables.get("RAY_NODE_TYPE_NAME", "")
                visible = tuple(variables.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split())
                parts = flags.get("--session_dir", ""), _gpus(flags.get("--static_resource_list", "")), visible
                found.append(Raylet(flags["--node_id"], flags["--gcs-address"], machine, node_type, *parts))
    return found


def _gpus(resources: str) -> int:
    """Ray lists them as `CPU,4,GPU,1`."""
    found = re.search(r"(?:^|,)GPU,(\d+)", resources)
    return int(found[1]) if found and not re.search("accelerator_type:(AMD|Intel)", resources) else 0


def _pairs(path: Path) -> dict[str, str]:
    return {
        name: value for name, _, value in (entry.partition("=") for entry in os.fsdecode(path.read_bytes()).split("\0"))
    }
