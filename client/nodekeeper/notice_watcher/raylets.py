"""The Ray worker nodes that run on this machine. They are looked for again and again, as Ray may be restarted."""

import os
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
                found.append(Raylet(flags["--node_id"], flags["--gcs-address"], machine, node_type))
    return found


def _pairs(path: Path) -> dict[str, str]:
    return {
        name: value for name, _, value in (entry.partition("=") for entry in os.fsdecode(path.read_bytes()).split("\0"))
    }
