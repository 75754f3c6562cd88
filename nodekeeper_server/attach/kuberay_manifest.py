"""The parts of a KubeRay manifest, whatever its kind."""

from dataclasses import dataclass
from typing import Any

from service.errors import SetupError

# By kind, the keys that lead from `spec` to the cluster's own spec.
PATHS = {
    "RayCluster": (),
    "RayJob": ("rayClusterSpec",),
    "RayCronJob": ("jobTemplate", "rayClusterSpec"),
    "RayService": ("rayClusterConfig",),
}


@dataclass(frozen=True)
class PodGroup:
    """The head, or a worker group."""

    title: str
    spec: Any

    @property
    def pod(self) -> Any:
        return self.spec["template"]["spec"]

    @property
    def container(self) -> Any:
        """KubeRay runs Ray in a pod's first container."""
        return self.pod["containers"][0]

    @property
    def start_parameters(self) -> Any:
        return self.spec.get("rayStartParams") or {}

    @property
    def states_cpus(self) -> bool:
        resources = self.container.get("resources") or {}
        in_container = any("cpu" in (resources.get(key) or {}) for key in ("limits", "requests"))
        return in_container or "num-cpus" in self.start_parameters or "CPU" in (self.spec.get("resources") or {})

    @property
    def command(self) -> str:
        return " ".join(str(word) for key in ("command", "args") for word in self.container.get(key) or [])

    @property
    def variables(self) -> dict[str, Any]:
        return variables_of(self.container)


@dataclass(frozen=True)
class Manifest:
    kind: str
    name: str
    metadata: Any
    # The spec that contains the cluster's: that of the RayJob or RayService, or the cluster's own.
    owner: Any
    cluster: Any
    # Whether it did not autoscale before this `attach`, and so had no sidecar.
    was_fixed: bool

    @property
    def head(self) -> PodGroup:
        return PodGroup("the head", self.cluster["headGroupSpec"])

    @property
    def workers(self) -> list[PodGroup]:
        return [PodGroup(f"the group {spec['groupName']}", spec) for spec in self.cluster.get("workerGroupSpecs") or []]

    @property
    def options(self) -> Any:
        return self.cluster.get("autoscalerOptions") or {}

    @property
    def labels(self) -> Any:
        """A RayCronJob does not pass its labels on to its jobs."""
        return {} if self.kind == "RayCronJob" else self.metadata.get("labels") or {}

    @property
    def annotations(self) -> Any:
        return {} if self.kind == "RayCronJob" else self.metadata.get("annotations") or {}


def name_of(document: Any) -> str:
    metadata = document.get("metadata") or {}
    return f"{document['kind']} {metadata.get('name') or metadata.get('generateName')}"


def read_manifest(document: Any) -> Manifest:
    if document["apiVersion"] != "ray.io/v1":
        raise SetupError(f"apiVersion: {document['apiVersion']} is too old; use ray.io/v1, with KubeRay 1.7 or later")
    owner = cluster = document["spec"]
    for key in PATHS[document["kind"]]:
        if cluster.get("clusterSelector"):
            raise SetupError("clusterSelector: it runs on a cluster that exists; attach that RayCluster instead")
        owner, cluster = cluster, cluster[key]
    was_fixed = not cluster.get("enableInTreeAutoscaling")
    return Manifest(document["kind"], name_of(document), document.get("metadata") or {}, owner, cluster, was_fixed)


def variables_of(container: Any) -> dict[str, Any]:
    """Each entry of `env`, by its name."""
    return {variable["name"]: variable for variable in container.get("env") or []}


def is_true(value: Any) -> bool:
    return str(value).lower() in ("1", "true")
