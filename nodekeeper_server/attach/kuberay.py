"""Attach a RayCluster, a RayJob, a RayCronJob or a RayService."""

from collections.abc import Iterator
from typing import Any

from nodekeeper_server.attach.editing import Changes, section
from nodekeeper_server.attach.kuberay_manifest import PATHS, Manifest, PodGroup, name_of, read_manifest, variables_of
from nodekeeper_server.attach.kuberay_refusals import V2_VARIABLE, denies_egress, refusals
from nodekeeper_server.attach.kuberay_scripts import MARK, hook_command, sidecar_script, standby_script
from nodekeeper_server.attach.kuberay_sidecar import equip_sidecar
from nodekeeper_server.attach.options import NO_CLOUD, AttachOptions
from service.errors import SetupError


def is_manifest(document: Any) -> bool:
    return str(document.get("kind")) in PATHS and str(document.get("apiVersion")).startswith("ray.io/")


def attach_manifest(document: Any, changes: Changes, options: AttachOptions) -> None:
    name = str(document["kind"])
    try:
        name = name_of(document)
        manifest = read_manifest(document)
        # All at once, so that one round of edits is enough.
        if causes := list(dict.fromkeys(refusals(manifest, options))):
            raise SetupError(". Also, ".join(causes))
        options = options.keeping([word for group in manifest.workers for word in _hook_of(group)])
        _turn_on_autoscaling(manifest, changes)
        _start_agent(manifest, changes, options)
        equip_sidecar(manifest, changes)
        _hook_head(manifest, changes, options)
        cloud = None if options.cloud == NO_CLOUD else options.cloud
        for group in manifest.workers:
            who = f"{name}: each pod of {group.spec['groupName']}"
            _hook_pods(group, changes, options, who, cloud=cloud)
        changes.notes.extend(_notes(manifest, options))
    except SetupError as error:
        raise SetupError(f"{name}: {error}") from None
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        what = f"the key {error} is missing" if isinstance(error, KeyError) else "a part is not as KubeRay defines it"
        raise SetupError(f"{name}: {what}") from None


def _turn_on_autoscaling(manifest: Manifest, changes: Changes) -> None:
    name = manifest.name
    changes.set(manifest.cluster, "enableInTreeAutoscaling", True, f"{name}: turns autoscaling on")
    # KubeRay refuses the variable and the version together.
    if V2_VARIABLE not in manifest.head.variables:
        changes.set(
            section(manifest.cluster, "autoscalerOptions", dict), "version", "v2", f"{name}: uses autoscaler v2"
        )
    for group in manifest.workers if manifest.was_fixed else ():
        _keep_size(group, changes, name)


def _keep_size(group: PodGroup, changes: Changes, name: str) -> None:
    """Pin the group's size: jobs on a fixed cluster may need all of its workers, and its bill must stay bounded."""
    spec = group.spec
    least, most = spec.get("minReplicas") or 0, spec.get("maxReplicas")
    size = max(spec.get("replicas") or 0, least)
    if most is None:
        changes.set(spec, "maxReplicas", size, f"{name}: {group.title} had no maxReplicas, and gets {size}")
    elif most < size:
        size = most
    if size > least:
        words = f"{name}: {group.title} keeps its size, with minReplicas: {size}; lower that to let idle workers go"
        changes.set(spec, "minReplicas", size, words)


def _start_agent(manifest: Manifest, changes: Changes, options: AttachOptions) -> None:
    name, sidecar = manifest.name, section(manifest.cluster, "autoscalerOptions", dict)
    earlier = variables_of(sidecar).get("NODEKEEPER_TOKEN", {}).get("valueFrom", {}).get("secretKeyRef", {})
    secret = options.secret or earlier.get("name", "nodekeeper")
    # Optional, so that a missing Secret does not keep the head from starting.
    token = {"valueFrom": {"secretKeyRef": {"name": secret, "key": "token", "optional": True}}}
    url = {"value": _literal(options.url)}
    _set_variable(sidecar, "NODEKEEPER_URL", url, changes, f"{name}: the service is {options.url}")
    _set_variable(
        sidecar, "NODEKEEPER_TOKEN", token, changes, f"{name}: the token is in the Secret {secret}, as `token`"
    )
    if options.cluster:
        words = f"{name}: is called {options.cluster}"
        _set_variable(sidecar, "NODEKEEPER_CLUSTER", {"value": _literal(options.cluster)}, changes, words)
    has_ca = _give_certificate(sidecar, changes, options, f"{name}: the autoscaler")
    script = sidecar_script(options, has_ca, _gcs_port(manifest))
    changes.set(sidecar, "command", ["/bin/bash", "-c"], f"{name}: replaces the autoscaler's command")
    changes.set(sidecar, "args", [_literal(script)], f"{name}: starts the agent")


def _hook_head(manifest: Manifest, changes: Changes, options: AttachOptions) -> None:
    # Add a standby only if the sidecar is never restarted, or there would be two autoscalers.
    never_restarts = manifest.options.get("version") or manifest.head.pod.get("restartPolicy")
    standby = standby_script(_gcs_port(manifest)) if never_restarts else None
    _hook_pods(manifest.head, changes, options, f"{manifest.name}: the head", standby=standby)


def _hook_pods(
    group: PodGroup,
    changes: Changes,
    options: AttachOptions,
    who: str,
    cloud: str | None = None,
    standby: str | None = None,
) -> None:
    has_ca = _give_certificate(group.container, changes, options, who)
    hook = section(section(group.container, "lifecycle", dict), "postStart", dict)
    if others := sorted(hook.keys() - {"exec"}):
        raise SetupError(f"lifecycle.postStart.{others[0]}: a container has one such hook, and ours needs `exec`")
    ours, own = hook_command(options, has_ca, cloud, standby), _hook_of(group)
    if len(own) > 2 and str(own[2]).startswith(MARK):
        own = own[len(ours) :]
    words = f"{who} installs the client"
    words += ", and watches for the cloud's notices" if cloud else ""
    words += ", and runs Ray's own autoscaler if the autoscaler's container is killed" if standby else ""
    changes.set(section(hook, "exec", dict), "command", [*ours, *own], words)


def _notes(manifest: Manifest, options: AttachOptions) -> Iterator[str]:
    name = manifest.name
    if manifest.was_fixed:
        for group in manifest.workers:
            if (most := group.spec["maxReplicas"]) > (group.spec.get("minReplicas") or 0):
                yield f"{name} did not autoscale; from now on, {group.title} may grow to its maxReplicas, {most}"
        if account := manifest.head.pod.get("serviceAccountName"):
            yield f"{name}: KubeRay will let the service account {account} read and patch pods and RayClusters"
        else:
            yield (
                f"{name}: KubeRay will move the head from the service account `default` to a new one; "
                "if it needs a cloud identity or a pull secret of `default`, set its serviceAccountName"
            )
        for label in sorted(manifest.labels.keys() & {"volcano.sh/queue-name", "kai.scheduler/queue"}):
            yield f"{name}: the autoscaler's container, and each pod that it adds, needs room in the {label}"
    for group in (manifest.head, *manifest.workers):
        if not group.states_cpus:
            yield f"{name}: no autoscaler can run until {group.title} states its CPUs; set resources.requests.cpu"
    if denies_egress(manifest):
        yield f"{name}: networkPolicy must also let workers reach Nodekeeper, and for --cloud their metadata service"
    if (manifest.head.container.get("securityContext") or {}).get("readOnlyRootFilesystem"):
        yield f"{name}: pip cannot write to a read-only file system; build the client into the image"
    if manifest.kind == "RayCluster" and (manifest.cluster.get("upgradeStrategy") or {}).get("type") == "Recreate":
        yield f"{name}: with upgradeStrategy Recreate, applying this to a running cluster ends its jobs"
    if not options.cloud:
        yield "pods do not watch for spot warnings; name the --cloud, or send its notices to the service"


def _hook_of(group: PodGroup) -> list[Any]:
    hook = (group.container.get("lifecycle") or {}).get("postStart") or {}
    return list((hook.get("exec") or {}).get("command") or [])


def _gcs_port(manifest: Manifest) -> str | None:
    port = manifest.head.start_parameters.get("port")
    return str(port) if port else None


def _give_certificate(container: Any, changes: Changes, options: AttachOptions, who: str) -> bool:
    """Returns whether the container has a CA certificate."""
    if options.ca_file:
        value = {"value": options.ca_file.expanduser().read_text("utf-8-sig", "replace")}
        _set_variable(container, "NODEKEEPER_CA", value, changes, f"{who} trusts {options.ca_file}")
    return "NODEKEEPER_CA" in variables_of(container)


def _set_variable(container: Any, name: str, source: dict[str, Any], changes: Changes, words: str) -> None:
    variables = section(container, "env", list)
    for index, variable in enumerate(variables):
        if variable["name"] == name:
            return changes.set(variables, index, {"name": name, **source}, words)
    return changes.insert(variables, len(variables), {"name": name, **source}, words)


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME) in a container's arguments and variables, and reads $$ as $."""
    return text.replace("$$", "$$$$").replace("$(", "$$(")
