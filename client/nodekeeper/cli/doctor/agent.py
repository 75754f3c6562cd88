"""Whether a head is in touch, what it runs, and what the service says is wrong between them."""

import re
from collections.abc import Iterator

from nodekeeper import Client, types
from nodekeeper.cli.doctor.findings import Finding, counted, some_of
from nodekeeper.cli.output import relative

# The problems that break a link. Others concern a machine or a job, and are for `status`.
_BROKEN_LINKS = (
    "agent_not_running",
    "agent_outdated",
    "autoscaler_silent",
    "steering_failing",
    "gcs_unreachable",
    "head_moved",
    "workers_silent",
)
_UPGRADE = "Run `nodekeeper upgrade FILE`; on KubeRay, `nodekeeper-autoscaler --upgrade` in the container `autoscaler`."
_REACH = (
    "check that the head can reach the service and has a token for this name; the autoscaler's log says why it cannot "
    "(`ray monitor FILE`, or on KubeRay the container `autoscaler`)."
)
ATTACH = f"Run `nodekeeper attach FILE --write`, and bring the cluster up. If you have, {_REACH}"


def check_agent(client: Client, cluster: types.Cluster, served_version: str | None) -> Iterator[Finding]:
    head, heard = cluster["head"], relative(cluster["autoscaler_seen_at"], cluster["time"])
    broken = []
    if cluster["problems"].keys() & _BROKEN_LINKS:
        broken = [problem for problem in client.list_problems() if problem["kind"] in _BROKEN_LINKS]
    for problem in broken:
        yield Finding("agent", "fault", f"{problem['detail']} ({problem['kind']})", problem["remedy"])
    if head is None and not (heard or cluster["live_instances"]):
        yield Finding("agent", "fault", "No head has ever greeted the service under this name.", ATTACH)
    elif cluster["state"] == "silent" and not broken:
        yield Finding("agent", "fault", f"The head was last heard {heard}.", f"If the cluster is up, {_REACH}")
    elif head is None:
        detail = "Updates arrive, but no head has greeted the service, so its versions are not known."
        yield Finding(
            "agent", "advice", detail, "For steering, run this release's `nodekeeper-autoscaler` on the head."
        )
    elif not broken:
        versions = f"Ray {head['ray_version'] or 'unknown'}, client {head['client_version'] or 'unknown'}"
        yield Finding("agent", "ok", f"The head was heard {heard}: {versions}.")
    if head and served_version and "agent_outdated" not in cluster["problems"]:
        yield from _compare_clients(head["client_version"], served_version)


def _compare_clients(running: str | None, served: str) -> Iterator[Finding]:
    """The service adds a digest of the code to the version, after a `+`. A client from a clone has none."""
    if running is None or _release(running) < _release(served):
        own = f"The head's client, {running}," if running else "The head's client"
        yield Finding("agent", "advice", f"{own} is older than the service's, {served}.", _UPGRADE)
    elif _release(running) > _release(served):
        detail = f"The head's client, {running}, is newer than the service's, {served}."
        yield Finding("agent", "advice", detail, "Upgrade the service.")
    elif "+" in running and running != served:
        detail = f"The head's client, {running}, is another build than the service's, {served}."
        yield Finding("agent", "advice", detail, _UPGRADE)


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version.partition("+")[0])[:3]]


def check_other_problems(cluster: types.Cluster) -> Iterator[Finding]:
    """`watch_blind` is left to the check of the watches."""
    others = {kind: n for kind, n in cluster["problems"].items() if kind not in (*_BROKEN_LINKS, "watch_blind")}
    if others:
        detail = f"The service lists {counted(sum(others.values()), 'other problem')}: {some_of(others)}."
        yield Finding("problems", "advice", detail, "`nodekeeper status` gives the remedy for each.")
