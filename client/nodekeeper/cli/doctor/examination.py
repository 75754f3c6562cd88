"""Run the checks in order, and skip those that depend on one that failed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nodekeeper import ApiError, Client, NodekeeperError, types
from nodekeeper.cli.connection import Connection
from nodekeeper.cli.doctor.agent import ATTACH, check_agent, check_other_problems
from nodekeeper.cli.doctor.findings import Check, Finding
from nodekeeper.cli.doctor.node_types import check_node_types
from nodekeeper.cli.doctor.reach import check_reach, served_client_version
from nodekeeper.cli.doctor.tokens import check_head_token, check_own_token
from nodekeeper.cli.doctor.watches import check_watches

# What the client refuses before it calls, with the check that it concerns and the remedy.
_BAD_SETTINGS: dict[str, tuple[Check, str]] = {
    "invalid_url": ("service", "Mend --url or NODEKEEPER_URL."),
    "invalid_token": ("token", "Mend --token or NODEKEEPER_TOKEN."),
    "invalid_ca_file": ("certificate", "Put that file back, or give its full path in NODEKEEPER_CA_FILE."),
}


@dataclass
class DoctorReport:
    service: list[Finding] = field(default_factory=list)
    clusters: dict[str, list[Finding]] = field(default_factory=dict)

    @property
    def findings(self) -> list[Finding]:
        return [finding for group in (self.service, *self.clusters.values()) for finding in group]


def examine(connection: Connection, cluster: str | None, token_file: Path | None) -> DoctorReport:
    report = DoctorReport()
    try:
        with connection.client(cluster) as client:
            report.service += check_reach(connection, client)
            if not _has_fault(report.service):
                report.service.append(check_own_token(connection, client))
            if not _has_fault(report.service):
                _examine_clusters(report, connection, client, cluster, token_file)
    except NodekeeperError as error:
        check, remedy = _BAD_SETTINGS.get(error.code, ("service", "Read the service's log, and try again."))
        report.service.append(Finding(check, "fault", error.detail, remedy))
    return report


def _has_fault(findings: Iterable[Finding]) -> bool:
    return any(finding.verdict == "fault" for finding in findings)


def _examine_clusters(
    report: DoctorReport, connection: Connection, client: Client, named: str | None, token_file: Path | None
) -> None:
    served = served_client_version(connection, client)
    known = [] if named else list(client.list_clusters(all_ended=False))
    # Clusters of jobs come and go, and those that have ended are nobody's concern.
    names = [named] if named else [cluster["name"] for cluster in known if cluster["state"] != "ended"]
    for name in names:
        with connection.client(name) as one:
            report.clusters[name] = _examine_cluster(connection, one, token_file, served)
    if not names:
        report.service += _check_head_token(connection, token_file, None)
        if known:
            report.service.append(Finding("agent", "ok", "Every cluster has ended, so there is no head to check."))
        else:
            report.service.append(Finding("agent", "fault", "No cluster that you may see has been attached.", ATTACH))


def _check_head_token(connection: Connection, given: Path | None, cluster: str | None) -> list[Finding]:
    file = given or (connection.setup and connection.setup.head_token_file)
    return [check_head_token(connection, file, cluster)] if file else []


def _examine_cluster(
    connection: Connection, client: Client, token_file: Path | None, served_version: str | None
) -> list[Finding]:
    tokens = _check_head_token(connection, token_file, client.cluster)
    try:
        cluster = client.get_cluster()
    except ApiError as error:
        return [*tokens, _not_seen(error)]
    # Ignore a bad saved token if the head is in touch, and so has a good one, or if the cluster has ended.
    if token_file is None and (cluster["state"] == "ended" or (cluster["state"] == "active" and cluster.get("head"))):
        tokens = [finding for finding in tokens if finding.verdict == "ok"]
    return [*tokens, *_check_cluster(client, cluster, served_version)]


def _check_cluster(client: Client, cluster: types.Cluster, served_version: str | None) -> Iterator[Finding]:
    if "head" not in cluster:
        detail = "The service is older than this command, and does not say what a head runs."
        yield Finding("agent", "fault", detail, "Upgrade the service, or use `nodekeeper status --check`.")
        return
    if cluster["state"] == "ended":
        detail = "The cluster has ended: it was taken down or detached, or has long been silent."
        yield Finding("agent", "advice", detail, f"To bring it back: {ATTACH}")
    else:
        yield from check_agent(client, cluster, served_version)
        yield from _check_workers(client, cluster)
    yield from check_other_problems(cluster)


def _check_workers(client: Client, cluster: types.Cluster) -> Iterator[Finding]:
    availability = client.get_availability()
    # Otherwise what the service knows of the workers is out of date.
    if cluster["state"] == "active" and cluster["gcs"] and cluster["gcs"]["reachable"]:
        yield from check_watches(client.get_watches()["items"], availability["items"])
    if availability["items"]:
        yield from check_node_types(cluster, availability)


def _not_seen(error: ApiError) -> Finding:
    if error.status == 403:
        return Finding("token", "fault", error.detail, "Check the name, or use a token that is for this cluster.")
    if error.code != "unknown_cluster":
        raise error
    if "config file" in error.detail:
        remedy = "Check the name. Add it under `clusters` in the service's config, or a pattern for it, and reload."
        return Finding("agent", "fault", "The service's config accepts no cluster of this name.", remedy)
    return Finding("agent", "fault", "No head has greeted the service under this name.", f"Check the name. {ATTACH}")
