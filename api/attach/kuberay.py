"""Attach a RayCluster, a RayJob or a RayService. If the client cannot be had, Ray's own autoscaler runs."""

import shlex
from typing import Any

from api.attach.editing import Changes, section
from api.attach.wishes import HAS_CLIENT, NO_CLOUD, Wishes, install_client
from service.config.yaml_text import read_text
from service.errors import SetupError

_SPEC_KEYS = {"RayCluster": None, "RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}
_MARK = ": nodekeeper;"
# Each container has its own /tmp.
_WHEELS, _CA = "${TMPDIR:-/tmp}/nodekeeper-client", "${TMPDIR:-/tmp}/nodekeeper-ca.crt"
_LOG = "${TMPDIR:-/tmp}/nodekeeper.log"
_WRITE_CA = f'printf %s "$NODEKEEPER_CA" > {_CA}; '
_RAYS_OWN = (
    'exec ray kuberay-autoscaler --cluster-name "$RAY_CLUSTER_NAME" --cluster-namespace "$RAY_CLUSTER_NAMESPACE"'
)
# KubeRay's 512 MiB leave no room for the Ray drivers that route demand and start worker groups.
_RESOURCES = {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"cpu": "500m", "memory": "1Gi"}}


def is_manifest(document: Any) -> bool:
    return str(document.get("kind")) in _SPEC_KEYS and str(document.get("apiVersion")).startswith("ray.io/")


def attach_manifest(document: Any, changes: Changes, wishes: Wishes) -> None:
    kind, metadata = document["kind"], document.get("metadata") or {}
    name = f"{kind} {metadata.get('name') or metadata.get('generateName')}"
    try:
        spec = _cluster_spec(document, wishes)
        pods = [group["template"]["spec"]["containers"][0] for group in spec.get("workerGroupSpecs") or []]
        hooks = [((pod.get("lifecycle") or {}).get("postStart") or {}).get("exec") or {} for pod in pods]
        wishes = wishes.keeping([word for hook in hooks for word in hook.get("command") or []])
        _attach_autoscaler(spec, changes, wishes, name)
        _attach_pods(spec["headGroupSpec"], changes, wishes, f"{name}: the head", None)
        for group in spec.get("workerGroupSpecs") or []:
            _attach_pods(
                group,
                changes,
                wishes,
                f"{name}: each pod of {group['groupName']}",
                None if wishes.cloud == NO_CLOUD else wishes.cloud,
            )
    except SetupError as error:
        raise SetupError(f"{name}: {error}") from None
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        what = f"the key {error} is missing" if isinstance(error, KeyError) else "a part is not as KubeRay defines it"
        raise SetupError(f"{name}: {what}") from None
    if not wishes.cloud:
        changes.notes.append(
            "pods do not watch for spot warnings; name the --cloud, or send its notices to the service"
        )


def _cluster_spec(document: Any, wishes: Wishes) -> Any:
    key, spec = _SPEC_KEYS[document["kind"]], document["spec"]
    if wishes.token_file:
        raise SetupError("--token-file is for `ray up`; put the token in a Secret, and name that with --secret")
    if document["apiVersion"] != "ray.io/v1":
        raise SetupError(f"apiVersion: {document['apiVersion']} is too old; use ray.io/v1, with KubeRay 1.7 or later")
    if key and spec.get("clusterSelector"):
        raise SetupError("spec.clusterSelector: it runs on a cluster that exists; attach that RayCluster instead")
    if key and wishes.cluster:
        raise SetupError("--cluster: each of its clusters has a random name, and two may run at once; use a pattern")
    return spec[key] if key else spec


def _attach_autoscaler(spec: Any, changes: Changes, wishes: Wishes, name: str) -> None:
    options = section(spec, "autoscalerOptions", dict)
    if options.get("version", "v2") != "v2":
        raise SetupError(f"autoscalerOptions.version: the agent runs autoscaler v2, not {options['version']}")
    if (options.get("command") or options.get("args")) and not str((options.get("args") or [""])[0]).startswith(_MARK):
        raise SetupError("autoscalerOptions.command: the agent would take its place; take it and `args` out")
    if not spec.get("enableInTreeAutoscaling"):
        changes.notes.append(f"{name} did not autoscale; from now on, idle workers above minReplicas are removed")
    changes.set(spec, "enableInTreeAutoscaling", True, f"{name}: turns autoscaling on")
    changes.set(options, "version", "v2", f"{name}: uses autoscaler v2")
    variables = section(options, "env", list)
    secret = wishes.secret or next(
        (
            v["valueFrom"]["secretKeyRef"]["name"]
            for v in variables
            if v["name"] == "NODEKEEPER_TOKEN" and "valueFrom" in v
        ),
        "nodekeeper",
    )
    # Optional, so that a missing Secret does not keep the head from starting.
    token = {"valueFrom": {"secretKeyRef": {"name": secret, "key": "token", "optional": True}}}
    _set_variable(
        variables, "NODEKEEPER_URL", {"value": _literal(wishes.url)}, changes, f"{name}: the service is {wishes.url}"
    )
    _set_variable(
        variables, "NODEKEEPER_TOKEN", token, changes, f"{name}: the token is in the Secret {secret}, as `token`"
    )
    if wishes.cluster:
        words = f"{name}: is called {wishes.cluster}"
        _set_variable(variables, "NODEKEEPER_CLUSTER", {"value": _literal(wishes.cluster)}, changes, words)
    has_ca = _give_certificate(options, changes, wishes, f"{name}: the autoscaler")
    agent = "exec nodekeeper-autoscaler --kuberay --agent" + f" --ca-file {_CA}" * has_ca
    if port := (spec["headGroupSpec"].get("rayStartParams") or {}).get("port"):
        agent += f" --gcs-port {shlex.quote(str(port))}"
    script = f"{_MARK} {_get_client(wishes, has_ca)}; {HAS_CLIENT} && {agent}; {_RAYS_OWN}"
    changes.set(options, "command", ["/bin/bash", "-c"], f"{name}: replaces the autoscaler's command")
    changes.set(options, "args", [_literal(script)], f"{name}: starts the agent")
    if not options.get("resources"):
        changes.set(
            options, "resources", {key: dict(value) for key, value in _RESOURCES.items()}, f"{name}: gives it 1 GiB"
        )


def _attach_pods(group: Any, changes: Changes, wishes: Wishes, who: str, cloud: str | None) -> None:
    pod = group["template"]["spec"]
    container = pod["containers"][0]
    if pod.get("restartPolicy", "Never") != "Never":
        raise SetupError(f"restartPolicy: autoscaler v2 needs Never, not {pod['restartPolicy']}")
    if any(variable["name"] == "RAY_enable_autoscaler_v2" for variable in container.get("env") or []):
        raise SetupError("RAY_enable_autoscaler_v2: KubeRay refuses it beside autoscalerOptions.version; take it out")
    has_ca = _give_certificate(container, changes, wishes, who)
    hook = section(section(container, "lifecycle", dict), "postStart", dict)
    if others := sorted(hook.keys() - {"exec"}):
        raise SetupError(f"lifecycle.postStart.{others[0]}: a container has one such hook, and ours needs `exec`")
    own = list(section(hook, "exec", dict).get("command") or [])
    if len(own) > 2 and str(own[2]).startswith(_MARK):
        own = own[4:]
    # In the background, as the pod would wait for the hook. It goes on trying while the service is down.
    script = f"until {_get_client(wishes, has_ca)}; do sleep 30; done" + (f"; {wishes.watch(cloud)}" if cloud else "")
    command = [
        "/bin/bash",
        "-c",
        f'{_MARK} ({script}) < /dev/null > {_LOG} 2>&1 & exec "$@"',
        "nodekeeper",
    ]
    words = f"{who} installs the client" + (", and watches for the cloud's notices" if cloud else "")
    changes.set(hook["exec"], "command", [*command, *own], words)


def _get_client(wishes: Wishes, has_ca: bool) -> str:
    """An image that has it is left alone."""
    fetch = wishes.fetch_client(_CA if has_ca else None, _WHEELS)
    return f"{_WRITE_CA * has_ca}{HAS_CLIENT} || {{ {fetch} && {install_client(_WHEELS)}; }}"


def _give_certificate(container: Any, changes: Changes, wishes: Wishes, who: str) -> bool:
    """Returns whether it has one."""
    if wishes.ca_file:
        value = {"value": read_text(wishes.ca_file.expanduser()).replace("\r\n", "\n")}
        _set_variable(
            section(container, "env", list), "NODEKEEPER_CA", value, changes, f"{who} trusts {wishes.ca_file}"
        )
    return any(variable["name"] == "NODEKEEPER_CA" for variable in container.get("env") or [])


def _set_variable(variables: list[Any], name: str, source: dict[str, Any], changes: Changes, words: str) -> None:
    for index, variable in enumerate(variables):
        if variable["name"] == name:
            return changes.set(variables, index, {"name": name, **source}, words)
    return changes.insert(variables, len(variables), {"name": name, **source}, words)


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME) in a container's arguments and variables, and reads $$ as $."""
    return text.replace("$$", "$$$$").replace("$(", "$$(")
