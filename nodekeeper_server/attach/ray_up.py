"""Attach a `ray up` file. If the client cannot be had, as while the service is down, the file works as it did."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nodekeeper_server.attach import docker
from nodekeeper_server.attach.editing import Changes, section
from nodekeeper_server.attach.head_software import software_notes
from nodekeeper_server.attach.marks import NO_MONITOR
from nodekeeper_server.attach.options import WHEELS, AttachOptions, fetch_dependencies, install_client, run_autoscaler
from nodekeeper_server.attach.start_command import OURS, StartCommand, find_start
from service.errors import SetupError

_HEAD, _WORKER = "head_start_ray_commands", "worker_start_ray_commands"
_INITIALIZATION = "initialization_commands"
TOKEN = "~/nodekeeper.token"
# On a machine, and in a container.
TOKEN_MOUNTS = ["~/nodekeeper.token.new", f"{docker.MOUNT_FOLDER}/nodekeeper.token.new"]
CA_MOUNTS = ["~/nodekeeper-ca.crt", f"{docker.MOUNT_FOLDER}/nodekeeper-ca.crt"]
_NO_MONITOR = " $(nodekeeper-autoscaler --check --agent > /dev/null 2>&1 && echo --no-monitor)"
_RECEIVES, _INSTALLS, STARTS = f"{OURS}mounts;", f"{OURS}install;", f"{OURS}start;"
_HOLDS_HOME = re.compile(r"(?:~|/root|/home(?:/[^/]+)?)?[/.]*")
_CLOUDS = ("aws", "gcp", "azure")


@dataclass(frozen=True)
class _Mounts:
    """Where Ray puts the token and the certificate on a node, for those that the file sends."""

    token: str | None
    ca: str | None


def is_ray_up_file(document: Any) -> bool:
    return isinstance(document.get("provider"), dict)


def attach_ray_up(document: Any, changes: Changes, options: AttachOptions) -> None:
    if options.secret:
        raise SetupError("--secret is for Kubernetes; give a `ray up` file --token-file")
    container = docker.find_container(document.get("docker"))
    mounts = _mount(document, changes, options, in_container=container is not None)
    options = options.keeping([*(document.get(_HEAD) or []), *(document.get(_WORKER) or [])])
    if not mounts.token:
        changes.notes.append("there is no --token-file, so this works only with a service that has no tokens")
    changes.notes += software_notes(document)
    if WHEELS not in (synced := section(document, "cluster_synced_files", list)):
        changes.insert(synced, len(synced), WHEELS, "cluster_synced_files: workers get the client from the head")
    if container:
        _attach_container(document, changes, container, mounts)
    elif mounts.token:
        # `ray up --no-restart` runs no start command, and Ray's own autoscaler may be launching workers meanwhile.
        takes, words = f"{_RECEIVES} {_take_token(mounts.token)}; true", "keeps the token from the workers"
        _place(_commands(document, _INITIALIZATION, changes), takes, 0, changes, f"{_INITIALIZATION}: {words}")
    fetch = options.fetch_client(mounts.ca)
    _attach_head(_commands(document, _HEAD, changes), changes, options, fetch, mounts)
    # A file that was attached with no watch stays so.
    fresh = not any(str(command).startswith(OURS) for command in document.get(_WORKER) or [])
    cloud = options.cloud or (document["provider"].get("type") if fresh else None)
    if options.cloud is None and cloud not in _CLOUDS:
        changes.notes.append(
            "workers do not watch for spot warnings; name the --cloud, or send its notices to the service"
        )
    from_head = docker.COPY_WHEELS if container else f"ls {WHEELS}/nodekeeper* > /dev/null"
    watch = options.watch(cloud) if cloud in _CLOUDS else None
    _attach_workers(_commands(document, _WORKER, changes), changes, f"{from_head} || {fetch}", watch)


def _mount(document: Any, changes: Changes, options: AttachOptions, in_container: bool) -> _Mounts:
    def place(targets: list[str], source: Path | None, what: str) -> str | None:
        # An existing mount keeps its path, as moving it would restart a container.
        earlier = next((target for target in targets if target in (document.get("file_mounts") or {})), None)
        if source is None:
            return earlier
        target, words = earlier or targets[in_container], f"file_mounts: sends the {what} {source} to the head"
        changes.set(section(document, "file_mounts", dict), target, str(source), words)
        if in_container and not earlier:
            changes.notes.append(
                "if this cluster is running, the next `ray up` restarts its containers and ends its jobs, even with "
                "--no-restart; `nodekeeper upgrade` starts the agent there and ends none"
            )
        return target

    if document.get("file_mounts"):
        section(document, "file_mounts", dict)
    mounts = _Mounts(place(TOKEN_MOUNTS, options.token_file, "token"), place(CA_MOUNTS, options.ca_file, "certificate"))
    if mounts.token:
        _refuse_exposure(document["file_mounts"], mounts.token)
        copied = [*document["file_mounts"], *(document.get("cluster_synced_files") or [])]
        if any(_HOLDS_HOME.fullmatch(str(path)) for path in copied):
            # The agent keeps the token from workers by itself, but Ray's own autoscaler would copy it.
            excluded, name = section(document, "rsync_exclude", list), TOKEN.removeprefix("~/")
            if name not in excluded:
                changes.insert(excluded, len(excluded), name, "rsync_exclude: keeps the token from the workers")
    return mounts


def _refuse_exposure(mounts: dict[str, str], delivered: str) -> None:
    places = {target: Path(str(source)).expanduser().resolve() for target, source in mounts.items()}
    token = places.pop(delivered)
    for target, place in places.items():
        if token.is_relative_to(place):
            raise SetupError(
                f"file_mounts.{target}: would copy {mounts[delivered]} to every worker; keep the token elsewhere"
            )


def _attach_container(document: Any, changes: Changes, container: docker.Container, mounts: _Mounts) -> None:
    options = section(document["docker"], "run_options", list)
    words = "docker.run_options: lets a worker's container see the head's copy of the client"
    _place(options, docker.MOUNT_WHEELS, len(options), changes, words)
    steps = [container.share_token(mounts.token, TOKEN)] if mounts.token else []
    steps += [container.share_certificate(mounts.ca)] if mounts.ca else []
    if not steps:
        return
    # A node type's own list replaces the shared one.
    lists = {_INITIALIZATION: _commands(document, _INITIALIZATION, changes)}
    types = document.get("available_node_types")
    for name, node_type in types.items() if isinstance(types, dict) else ():
        if isinstance(node_type, dict) and isinstance(node_type.get(_INITIALIZATION), list):
            lists[f"available_node_types.{name}.{_INITIALIZATION}"] = node_type[_INITIALIZATION]
    command = f"{_RECEIVES} {'; '.join(steps)}; true"
    for key, commands in lists.items():
        # Last, since the others may install Docker.
        _place(commands, command, len(commands), changes, f"{key}: lets the container read our mounts, and renews them")


def _commands(document: Any, key: str, changes: Changes) -> list[str]:
    if key not in document:
        from ray.autoscaler._private.providers import _get_default_config

        try:
            default = _get_default_config(document["provider"])[key]
        except (KeyError, NotImplementedError, OSError):
            if key != _INITIALIZATION:
                raise SetupError(f"{key}: is missing, and Ray has no default for this provider") from None
            default = []
        if default:
            changes.set(document, key, list(default), f"{key}: writes out Ray's default, to add to it")
    commands: list[str] = section(document, key, list)
    if not all(isinstance(command, str) for command in commands):
        raise SetupError(f"{key}: one entry is not a command; put it in quotes")
    return commands


def _attach_head(commands: list[str], changes: Changes, options: AttachOptions, fetch: str, mounts: _Mounts) -> None:
    own = [NO_MONITOR.sub("", command) for command in commands if not command.startswith(OURS)]
    for found, why in (
        ("nodekeeper-autoscaler", "it is started by hand already; take that command and --no-monitor out"),
        ("--no-monitor", "then something else is the autoscaler, and two would launch twice"),
        ("--block", "no command after it would run"),
        ("RAY_enable_autoscaler_v2=(?:0|false)", "the agent runs autoscaler v2"),
    ):
        if match := re.search(found, "\n".join(own)):
            raise SetupError(f"{_HEAD}: cannot attach with {match[0]}: {why}")
    start = find_start(commands, _HEAD)
    if start is None:
        raise SetupError(f"{_HEAD}: there is no `ray start` to attach to; it cannot be inside a script")
    text = commands[start.index]
    edited = text[: start.end] + _NO_MONITOR * (not start.goes_on) + NO_MONITOR.sub("", text[start.end :])
    changes.set(commands, start.index, edited, f"{_HEAD}: `ray start` leaves autoscaling to the agent, if that can run")
    if start.goes_on:
        # That step may wait for workers, or fail, and the agent starts only after it.
        changes.notes.append(
            "Ray's own autoscaler runs until the steps that follow `ray start` in its command are done; "
            f"to have their launches steered, make them a later entry of {_HEAD}"
        )
    flags = ["--url", shlex.quote(options.url), *_gcs_flags(start)]
    flags += ["--cluster", shlex.quote(options.cluster)] if options.cluster else []
    flags += ["--token-file", TOKEN] if mounts.token else []
    flags += ["--ca-file", mounts.ca] if mounts.ca else []
    agent = run_autoscaler(f"--agent --detach {' '.join(flags)}")
    without = "echo 'warning: the Nodekeeper client could not be installed, so this is plain Ray'"
    starts = f"{STARTS} {start.environment}({agent}) || {without}"
    _place(commands, starts, start.index + 1, changes, f"{_HEAD}: starts the agent")
    steps = [_take_token(mounts.token)] if mounts.token else []
    steps += [fetch, fetch_dependencies(), f"{install_client()} || true"]
    installs = f"{_INSTALLS} {start.environment}{'; '.join(steps)}"
    _place(commands, installs, start.index, changes, f"{_HEAD}: installs the client from {options.url}")


def _take_token(mount: str) -> str:
    """Ray copies the head's mounts to its workers. So the token is moved out of its mount before Ray starts."""
    return f"[ -s {mount} ] && (umask 077; cat {mount} > {TOKEN}) && : > {mount}"


def _gcs_flags(start: StartCommand) -> list[str]:
    port, host, file = (start.flag(name) for name in ("port", "node-ip-address", "autoscaling-config"))
    if port == "0":
        raise SetupError(f"{_HEAD}: cannot attach with --port=0: the agent must know where the GCS is")
    flags = (
        ["--gcs-address", f"{host}:{port or 6379}"] if host else ["--gcs-port", port] if port and port != "6379" else []
    )
    return flags + (["--autoscaling-config", file] if file and file != "~/ray_bootstrap_config.yaml" else [])


def _attach_workers(commands: list[str], changes: Changes, fetch: str, watch: str | None) -> None:
    """These steps never fail, so that a worker joins even without the client."""
    start = find_start(commands, _WORKER)
    steps = f"{fetch}; {' && '.join(filter(None, [install_client(), watch]))} || true"
    words = f"{_WORKER}: installs the client" + (", and watches for the cloud's notices" if watch else "")
    _place(
        commands,
        f"{_INSTALLS} {start.environment if start else ''}{steps}",
        start.index if start else 0,
        changes,
        words,
    )


def _place(commands: list[str], command: str, index: int, changes: Changes, words: str) -> None:
    mark = command[: command.index(";") + 1]
    for earlier, text in enumerate(commands):
        if str(text).startswith(mark):
            return changes.set(commands, earlier, command, words)
    return changes.insert(commands, index, command, words)
