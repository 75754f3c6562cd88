"""Give the autoscaler's container what the head's Ray container has, where KubeRay does not."""

import copy
import re
from pathlib import PurePosixPath
from typing import Any

from nodekeeper_server.attach.editing import Changes, section
from nodekeeper_server.attach.kuberay_manifest import Manifest, PodGroup, variables_of
from service.errors import SetupError

# How to reach the GCS, where Ray keeps its files, and where pip finds the client's dependencies.
_NEEDED = re.compile(
    r"RAY_(USE_TLS|TLS_\w+|AUTH_\w+|ENABLE_K8S_TOKEN_AUTH|TMPDIR)"
    r"|PIP_(INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS|TRUSTED_HOST|CERT|CONFIG_FILE)"
)
_NAMES_A_FILE = re.compile(r"RAY_TLS_\w+|RAY_AUTH_TOKEN_PATH")
# Where Ray looks for a token unless it is told otherwise.
_KUBERNETES_TOKEN_FOLDER = "/var/run/secrets/ray.io/serviceaccount"
_TOKEN_FOLDERS = re.compile(rf"/\.ray(/|$)|^{_KUBERNETES_TOKEN_FOLDER}")
_RAY_FOLDER = "/tmp/ray"
# KubeRay gives both containers a volume of this name at that folder, unless they mount something there.
_RAY_VOLUME = "ray-logs"
# KubeRay's 512 MiB leave no room for the Ray drivers that route demand and start worker groups.
_MEMORY, _MEMORY_BYTES = "1Gi", 2**30
_UNITS = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


def equip_sidecar(manifest: Manifest, changes: Changes) -> None:
    options = section(manifest.cluster, "autoscalerOptions", dict)
    _give_memory(manifest, options, changes)
    _share_ray_folder(manifest, options, changes)
    _copy_variables(manifest, options, changes)
    if manifest.was_fixed:
        _copy_sources(manifest, options, changes)
        _copy_security_context(manifest, options, changes)


def _give_memory(manifest: Manifest, options: Any, changes: Changes) -> None:
    words = f"{manifest.name}: gives the autoscaler 1 GiB"
    if not options.get("resources"):
        both = {key: {"cpu": "500m", "memory": _MEMORY} for key in ("requests", "limits")}
        changes.set(options, "resources", both, words)
        return
    limits, requests = (options["resources"].get(key) or {} for key in ("limits", "requests"))
    found = re.fullmatch(r"([\d.]+)(k|M|G|Ki|Mi|Gi|)", str(limit := limits.get("memory")))
    if found and float(found[1]) * _UNITS[found[2]] < _MEMORY_BYTES:
        changes.set(limits, "memory", _MEMORY, words)
        # A pod whose requests equal its limits is the last to be evicted.
        if requests.get("memory") == limit:
            changes.set(requests, "memory", _MEMORY, f"{manifest.name}: requests that memory too")


def _share_ray_folder(manifest: Manifest, options: Any, changes: Changes) -> None:
    """The agent's drivers need the sockets of the head's Ray, and Ray's dashboard the autoscaler's logs."""
    head = manifest.head
    for mount in _mounts(head):
        is_kuberays_own = mount["name"] == _RAY_VOLUME and not (mount.get("subPath") or mount.get("subPathExpr"))
        if _is_within(mount["mountPath"], _RAY_FOLDER) and not (is_kuberays_own and mount["mountPath"] == _RAY_FOLDER):
            _copy_mount(manifest, options, mount, changes)
    roots = (head.variables.get(name, {}).get("value") for name in ("RAY_TMPDIR", "TMPDIR"))
    folder = head.start_parameters.get("temp-dir") or next((f"{root}/ray" for root in roots if root), _RAY_FOLDER)
    if not _is_within(folder, _RAY_FOLDER) and not _copy_mounts_of(manifest, options, folder, changes):
        raise SetupError(f"Ray keeps its files in {folder}, which the autoscaler must share; mount a volume there")


def _copy_variables(manifest: Manifest, options: Any, changes: Changes) -> None:
    head = manifest.head
    names = {name for name in head.variables if _NEEDED.fullmatch(name)}
    if manifest.was_fixed and not options.get("image"):
        names |= head.variables.keys() & {"PATH"}
    for name in _with_references(head, names):
        if name in variables_of(options):
            continue
        _copy_variable(manifest, options, name, changes)
        value = str(head.variables[name].get("value", "$(unknown)"))
        if _NAMES_A_FILE.fullmatch(name) and "$(" in value:
            _copy_all_mounts(manifest, options, changes)
            continue
        paths = [path for path in value.split(":") if path.startswith("/") and not path.startswith("//")]
        shared = [_copy_mounts_of(manifest, options, path, changes) for path in paths]
        if _NAMES_A_FILE.fullmatch(name) and not any(shared) and head.command:
            raise SetupError(
                f"{name}: if the head's command writes {value}, the autoscaler's container lacks it; "
                "mount a volume there, or if the image has it, add the variable to autoscalerOptions.env"
            )
    if "RAY_AUTH_MODE" in head.variables:
        for mount in _mounts(head):
            if _TOKEN_FOLDERS.search(mount["mountPath"]):
                _copy_mount(manifest, options, mount, changes)


def _with_references(head: PodGroup, names: set[str]) -> list[str]:
    """With the variables that these name as $(NAME), which Kubernetes expands only if they come first."""
    wanted = set(names)
    for name, variable in reversed(head.variables.items()):
        if name in wanted:
            wanted.update(re.findall(r"\$\((\w+)\)", str(variable.get("value", ""))))
    return [name for name in head.variables if name in wanted]


def _copy_variable(manifest: Manifest, options: Any, name: str, changes: Changes) -> None:
    variables, variable = section(options, "env", list), copy.deepcopy(manifest.head.variables[name])
    changes.insert(variables, len(variables), variable, f"{manifest.name}: the autoscaler gets the head's {name}")


def _copy_sources(manifest: Manifest, options: Any, changes: Changes) -> None:
    """Copy all of `envFrom`: the file does not show what it sets, which may be Ray's token or a TLS path."""
    for source in manifest.head.container.get("envFrom") or []:
        if source not in (sources := section(options, "envFrom", list)):
            words = f"{manifest.name}: the autoscaler gets the head's envFrom"
            changes.insert(sources, len(sources), copy.deepcopy(source), words)
            _copy_all_mounts(manifest, options, changes)


def _copy_security_context(manifest: Manifest, options: Any, changes: Changes) -> None:
    """Copy the head's user and restrictions, but no privilege: Pod Security and Ray's sockets need them."""
    own = copy.deepcopy(manifest.head.container.get("securityContext") or {})
    context = {key: own[key] for key in ("runAsUser", "runAsGroup", "runAsNonRoot", "seLinuxOptions") if key in own}
    if own.get("allowPrivilegeEscalation") is False:
        context["allowPrivilegeEscalation"] = False
    if dropped := (own.get("capabilities") or {}).get("drop"):
        context["capabilities"] = {"drop": dropped}
    for key in ("seccompProfile", "appArmorProfile"):
        if own.get(key) and own[key].get("type") != "Unconfined":
            context[key] = own[key]
    if own.get("readOnlyRootFilesystem"):
        context["readOnlyRootFilesystem"] = True
    if not context or options.get("securityContext"):
        return
    changes.set(options, "securityContext", context, f"{manifest.name}: the autoscaler is confined as the head is")
    if own.get("readOnlyRootFilesystem"):
        _copy_all_mounts(manifest, options, changes)


def _copy_all_mounts(manifest: Manifest, options: Any, changes: Changes) -> None:
    for mount in _mounts(manifest.head):
        _copy_mount(manifest, options, mount, changes)


def _copy_mounts_of(manifest: Manifest, options: Any, path: str, changes: Changes) -> bool:
    """Returns whether the path is on a volume."""
    mounts = [mount for mount in _mounts(manifest.head) if _is_within(path, mount["mountPath"])]
    for mount in mounts:
        _copy_mount(manifest, options, mount, changes)
    return bool(mounts) or _is_within(path, _RAY_FOLDER)


def _copy_mount(manifest: Manifest, options: Any, mount: Any, changes: Changes) -> None:
    taken = [own["mountPath"] for own in options.get("volumeMounts") or []]
    # KubeRay mounts this one itself, and Kubernetes refuses a path that is mounted twice.
    if (manifest.cluster.get("authOptions") or {}).get("enableK8sTokenAuth"):
        taken.append(_KUBERNETES_TOKEN_FOLDER)
    if PurePosixPath(mount["mountPath"]) in map(PurePosixPath, taken):
        return
    mounts = section(options, "volumeMounts", list)
    # Only a privileged container may have Bidirectional propagation.
    copied = {key: value for key, value in mount.items() if (key, value) != ("mountPropagation", "Bidirectional")}
    changes.insert(mounts, len(mounts), copied, f"{manifest.name}: the autoscaler shares {mount['mountPath']}")
    for name in _with_references(manifest.head, set(re.findall(r"\$\((\w+)\)", mount.get("subPathExpr", "")))):
        if name not in variables_of(options):
            _copy_variable(manifest, options, name, changes)


def _mounts(head: PodGroup) -> list[Any]:
    return list(head.container.get("volumeMounts") or [])


def _is_within(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)
