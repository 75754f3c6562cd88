"""What a person should know before a drain or a protection. It goes to stderr and asks nothing, so scripts run on."""

from nodekeeper import Client, types
from nodekeeper.base.timing import parse_time
from nodekeeper.cli.output import progress, relative


def before_drain(client: Client, instance_id: str, seconds: float) -> None:
    stops = [(drain["stop_at"], drain["id"]) for drain in _live_drains(client, instance_id) if drain["stop_at"]]
    if not stops:
        return
    (stop_at, drain), now = min(stops, key=lambda stop: parse_time(stop[0])), client.get_cluster()["time"]
    if parse_time(stop_at) < parse_time(now) + seconds:
        _warn(f"{drain} already stops this node {_when(stop_at, now)}. A later deadline does not give its work longer.")


def before_protect(client: Client, instance_id: str, seconds: float) -> None:
    instance, now = client.get_instance(instance_id, whole_history=False), client.get_cluster()["time"]
    if (until := instance["protected_until"]) and parse_time(until) > parse_time(now) + seconds:
        reason = f" Its reason was: {instance['protection_reason']}" if instance["protection_reason"] else ""
        _warn(f"this shortens a protection that would have ended {_when(until, now)}.{reason}")


def before_unprotect(client: Client, instance_id: str) -> None:
    instance, now = client.get_instance(instance_id, whole_history=False), client.get_cluster()["time"]
    if not (until := instance["protected_until"]) or parse_time(until) <= parse_time(now):
        return
    # Protection does not hold back the drain for a cloud's notice.
    waiting = [drain for drain in _live_drains(client, instance_id) if drain["origin"] != "interruption"]
    if waiting:
        _warn(f"a {waiting[0]['kind']} is waiting ({waiting[0]['id']}), and can now go ahead.")
    elif instance["status"] == "RAY_STOP_REQUESTED":
        _warn("the autoscaler wants to stop this node, and can do so when it next asks.")


def _live_drains(client: Client, instance_id: str) -> list[types.Operation]:
    return list(client.list_operations(instance_id=instance_id, kind=["drain", "stop"], state=["pending", "running"]))


def _when(time: str, now: str) -> str:
    return f"at {time[:19]}Z ({relative(time, now)})"


def _warn(text: str) -> None:
    progress(f"warning: {text}")
