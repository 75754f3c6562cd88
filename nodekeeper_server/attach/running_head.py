"""Run our own steps on the head of a `ray up` cluster, through `ray exec`. Unlike `ray up`, that ends no job."""

import subprocess
from pathlib import Path
from typing import Any

import yaml

from nodekeeper_server.attach.docker import empty_copies, find_container
from nodekeeper_server.attach.options import HAS_CLIENT, WHEELS, run_autoscaler
from nodekeeper_server.attach.ray_up import CA_MOUNTS, STARTS, TOKEN, TOKEN_MOUNTS
from nodekeeper_server.attach.start_command import OURS, find_start
from service.config.yaml_text import describe_error, read_text
from service.errors import SetupError

_HEAD = "head_start_ray_commands"
_OUTSIDE_THE_CONTAINER = ["exec", "--run-env", "host"]


def upgrade_head(file: Path, cluster_name: str | None) -> None:
    """Install the service's client, and start the agent in place of whichever autoscaler runs."""
    document = _read(file, "--upgrade")
    if not (ours := _our_script(document, _HEAD)):
        raise SetupError(f"{file} is not attached; run `nodekeeper attach` first")
    # `ray up --no-restart` cannot be relied on for these. It skips files that it has sent once, though a detach has
    # removed them since, and it restarts a container that lacks a mount.
    for target, source in (document.get("file_mounts") or {}).items():
        if target in (*TOKEN_MOUNTS, *CA_MOUNTS):
            _ray(["rsync-up"], file, cluster_name, str(Path(source).expanduser()), target)
    if find_container(document.get("docker")) and (share := _our_script(document, "initialization_commands")):
        _ray(_OUTSIDE_THE_CONTAINER, file, cluster_name, share)
    _ray(["exec"], file, cluster_name, ours)


def detach_head(file: Path, cluster_name: str | None) -> None:
    document = _read(file, "--leave")
    start = find_start(_commands(document, _HEAD), _HEAD)
    leave, has_any_client = f"({run_autoscaler('--leave')})", f"{HAS_CLIENT} || ls {WHEELS}/*.whl > /dev/null 2>&1"
    # A supervisor that has died is started again, to end its agent. A head with no client runs as plain Ray already.
    start_again = "; ".join(f"({command})" for command in _commands(document, _HEAD) if command.startswith(STARTS))
    steps = f"if {has_any_client}; then {leave} || {{ {start_again or 'false'} && {leave}; }}; else rm -f {TOKEN}; fi"
    _ray(["exec"], file, cluster_name, (start.environment if start else "") + steps)
    if find_container(document.get("docker")):
        name = cluster_name or str(document.get("cluster_name") or "default")
        _ray(_OUTSIDE_THE_CONTAINER, file, cluster_name, empty_copies(name, TOKEN_MOUNTS))


def _read(file: Path, on_kuberay: str) -> dict[str, Any]:
    try:
        document = next(yaml.safe_load_all(read_text(file)), None)
    except yaml.YAMLError as error:
        raise SetupError(describe_error(str(file), error)) from None
    if not (isinstance(document, dict) and "provider" in document):
        command = f"kubectl exec HEAD-POD -c autoscaler -- nodekeeper-autoscaler {on_kuberay}"
        raise SetupError(f"{file} is not a `ray up` file. On KubeRay, run: {command}")
    return document


def _commands(document: dict[str, Any], key: str) -> list[str]:
    return [str(command) for command in document.get(key) or []]


def _our_script(document: dict[str, Any], key: str) -> str:
    return "; ".join(f"({command})" for command in _commands(document, key) if command.startswith(OURS))


def _ray(verb: list[str], file: Path, cluster_name: str | None, *arguments: str) -> None:
    name = ["--cluster-name", cluster_name] if cluster_name else []
    try:
        code = subprocess.call(["ray", *verb, *name, "--", str(file), *arguments])
    except OSError as error:
        raise SetupError(f"cannot run `ray`, which reaches the head: {error.strerror}") from None
    if code:
        raise SetupError("the step on the head has failed, as shown above")
