"""A stand-in cloud for Ray's autoscaler, whose machines are this machine. Ray loads it as a node provider."""

import json
import threading
import time
from pathlib import Path
from typing import Any

from ray.autoscaler.node_provider import NodeProvider

from nodekeeper_server.demo.local_ray import end_processes, processes_of

_HEAD_TAGS = {"ray-node-type": "head", "ray-user-node-type": "head", "ray-node-status": "up-to-date"}


class LocalCloud(NodeProvider):  # type: ignore[misc]
    """A node type has no capacity with `node_config: {sold_out: true}`, or while a file `TYPE.sold-out` exists.

    With `node_config: {error: TEXT}` its launches fail with that text. They hang while `TYPE.slow` exists.
    """

    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        self._folder = provider_config["folder"]
        # In a file, because machines outlive the autoscaler that launched them.
        self._file = Path(self._folder) / "machines.json"
        self._lock = threading.RLock()
        self._machines: dict[str, dict[str, str] | None] = (
            json.loads(self._file.read_text()) if self._file.exists() else {"head": _HEAD_TAGS}
        )

    def _save(self, node_id: str, tags: dict[str, str] | None) -> None:
        with self._lock:
            self._machines[node_id] = tags
            self._file.with_suffix(".new").write_text(json.dumps(self._machines))
            self._file.with_suffix(".new").replace(self._file)

    def non_terminated_nodes(self, tag_filters: dict[str, str]) -> list[str]:
        with self._lock:
            return [name for name, tags in self._machines.items() if tags and tag_filters.items() <= tags.items()]

    def is_running(self, node_id: str) -> bool:
        return bool(self._machines.get(node_id))

    def is_terminated(self, node_id: str) -> bool:
        return not self.is_running(node_id)

    def node_tags(self, node_id: str) -> dict[str, str]:
        return dict(self._machines.get(node_id) or {})

    def set_node_tags(self, node_id: str, tags: dict[str, str]) -> None:
        with self._lock:
            if self.is_running(node_id):
                self._save(node_id, {**self.node_tags(node_id), **tags})

    def internal_ip(self, node_id: str) -> str:
        return "127.0.0.1"

    def create_node(self, node_config: dict[str, Any], tags: dict[str, str], count: int) -> None:
        node_type = tags["ray-user-node-type"]
        while Path(self._folder, f"{node_type}.slow").exists():
            time.sleep(0.1)
        if node_config.get("sold_out") or Path(self._folder, f"{node_type}.sold-out").exists():
            raise RuntimeError("InsufficientInstanceCapacity")
        if "error" in node_config:
            raise RuntimeError(node_config["error"])
        with self._lock:
            for _ in range(count):
                self._save(f"vm-{len(self._machines)}", dict(tags))

    def terminate_node(self, node_id: str) -> None:
        self._save(node_id, None)
        end_processes(processes_of(self._folder, node_id))
