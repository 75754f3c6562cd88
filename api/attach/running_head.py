"""Run our own steps on the head of a `ray up` cluster, through `ray exec`. Unlike `ray up`, that ends no job."""

import subprocess
from pathlib import Path

import yaml

from api.attach.start_command import OURS, find_start
from api.attach.wishes import run_autoscaler
from service.config.yaml_text import describe_error, read_text
from service.errors import SetupError

_HEAD = "head_start_ray_commands"


def upgrade_head(file: Path, cluster_name: str | None) -> None:
    """Install the service's client, and start the agent in place of whichever autoscaler runs."""
    ours = [command for command in _start_commands(file, "--upgrade") if command.startswith(OURS)]
    if not ours:
        raise SetupError(f"{file} is not attached; run `nodekeeper attach` first")
    _run_on_head(file, cluster_name, "; ".join(f"({command})" for command in ours))


def detach_head(file: Path, cluster_name: str | None) -> None:
    start = find_start(_start_commands(file, "--leave"), _HEAD)
    _run_on_head(file, cluster_name, (start.environment if start else "") + run_autoscaler("--leave"))


def _start_commands(file: Path, on_kuberay: str) -> list[str]:
    try:
        document = next(yaml.safe_load_all(read_text(file)), None)
    except yaml.YAMLError as error:
        raise SetupError(describe_error(str(file), error)) from None
    if not (isinstance(document, dict) and "provider" in document):
        command = f"kubectl exec HEAD-POD -c autoscaler -- nodekeeper-autoscaler {on_kuberay}"
        raise SetupError(f"{file} is not a `ray up` file. On KubeRay, run: {command}")
    return [str(command) for command in document.get(_HEAD) or []]


def _run_on_head(file: Path, cluster_name: str | None, script: str) -> None:
    name = ["--cluster-name", cluster_name] if cluster_name else []
    try:
        code = subprocess.call(["ray", "exec", *name, "--", str(file), script])
    except OSError as error:
        raise SetupError(f"cannot run `ray`, which reaches the head: {error.strerror}") from None
    if code:
        raise SetupError("the step on the head has failed, as shown above")
