"""Recognise what `attach` wrote, in any release and wherever it has been copied to, and take it out."""

import re
from typing import Any

# Starts a command of ours, or an option that a command of ours makes.
_MARK = re.compile(r"(?:\$\()?: nodekeeper[ ;]")
# Matches the flag that `attach` adds to `ray start`, as any release has written it.
NO_MONITOR = re.compile(r" \$\([^()]*nodekeeper-[^()]* && echo --no-monitor\)")
_MOUNT = re.compile(r"(?:~|/etc/nodekeeper)/(?:nodekeeper\.token\.new|nodekeeper-ca\.crt)")
_SYNCED = "~/.nodekeeper-client"
# A Ray container may have NODEKEEPER_ variables of the user's, for jobs that use the client.
_POD_VARIABLES = ("NODEKEEPER_CA",)
_SIDECAR_VARIABLES = (*_POD_VARIABLES, "NODEKEEPER_URL", "NODEKEEPER_TOKEN", "NODEKEEPER_CLUSTER")
_SIDECAR_RESOURCES = {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"cpu": "500m", "memory": "1Gi"}}
# Our postStart hook is `bash -c SCRIPT nodekeeper`, and the user's own follows as its arguments.
_HOOK_WORDS = 4


def is_marked(value: Any) -> bool:
    """Whether there is a command of ours anywhere in it."""
    if isinstance(value, dict | list):
        return any(map(is_marked, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(_MARK.match(value) or NO_MONITOR.search(value))


def without_ours(value: Any, key: str = "") -> Any:
    """A copy without what `attach` wrote, and without keys left empty by that. `key` is the value's own key."""
    if isinstance(value, list):
        return [without_ours(item) for item in _own_items(value, key)]
    if not isinstance(value, dict):
        return value
    own = {name: without_ours(part, name) for name, part in _own_entries(value, key).items()}
    return {name: part for name, part in own.items() if part or not value[name]}


def _own_items(items: list[Any], key: str) -> list[Any]:
    if key.endswith(("_commands", "run_options")):
        own = [item for item in items if not _MARK.match(str(item))]
        return [NO_MONITOR.sub("", item) if isinstance(item, str) else item for item in own]
    if key == "cluster_synced_files":
        return [item for item in items if item != _SYNCED]
    if key == "command" and is_marked(items[2:3]):
        return items[_HOOK_WORDS:]
    return items


def _own_entries(entries: dict[str, Any], key: str) -> dict[str, Any]:
    if key == "file_mounts":
        return {target: source for target, source in entries.items() if not _MOUNT.fullmatch(target)}
    if key == "autoscalerOptions" and is_marked(entries.get("args")):
        ours = ["command", "args", *["resources"] * (entries.get("resources") == _SIDECAR_RESOURCES)]
        return _without_variables({name: entries[name] for name in entries if name not in ours}, _SIDECAR_VARIABLES)
    return _without_variables(entries, _POD_VARIABLES) if is_marked(entries.get("lifecycle")) else entries


def _without_variables(container: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    if not (isinstance(variables := container.get("env"), list) and variables):
        return container
    own = [item for item in variables if not (isinstance(item, dict) and item.get("name") in names)]
    return {**container, "env": own} if own else {key: part for key, part in container.items() if key != "env"}
