"""A config reduced to digests, so that replicas can compare theirs and no secret is stored."""

import hashlib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import orjson
from pydantic import BaseModel

from service.config.model import ClusterConfig, Config


class Outline(BaseModel):
    clusters: dict[str, str] = {}
    # In the order in which they are tried.
    patterns: list[tuple[str, str]] = []
    # The keys that hold for every cluster.
    common: dict[str, str] = {}

    @classmethod
    def of(cls, config: Config, http: bool) -> Self:
        """A process without `http` has no use for tokens, and may well lack the one from the environment."""
        left_out = {"clusters", "cluster_patterns", "open_clusters", *(() if http else ("tokens",))}
        values = config.model_dump(exclude=left_out)
        patterns = [(pattern, cluster_digest(cluster)) for pattern, cluster in config.cluster_patterns.items()]
        return cls(
            clusters={name: cluster_digest(cluster) for name, cluster in config.clusters.items()},
            patterns=patterns + [("*", cluster_digest(ClusterConfig()))] * config.open_clusters,
            common={key: digest(value) for key, value in values.items()},
        )

    def cluster(self, name: str) -> str | None:
        """None if the config does not accept it."""
        return self.clusters.get(name) or next((own for text, own in self.patterns if fnmatchcase(name, text)), None)

    def differences(self, other: "Outline", cluster: str) -> list[str]:
        """The keys that concern the cluster."""
        own = [f"clusters.{cluster}"] * (self.cluster(cluster) != other.cluster(cluster))
        return own + [key for key, value in self.common.items() if other.common.get(key, value) != value]


def cluster_digest(cluster: ClusterConfig) -> str:
    steps = cluster.ray_file.install_digests if cluster.ray_file else None
    return digest([cluster.model_dump(exclude_defaults=True), steps])


def digest(value: Any) -> str:
    return hashlib.sha256(orjson.dumps(value, _plain, orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def _plain(value: object) -> str:
    # The same file may lie in another folder on each machine.
    return value.name if isinstance(value, Path) else str(value)
