"""Prometheus metrics. Those with a `cluster` label come from the database, and are the same on every replica."""

from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import Metric

from schemas.explanations import ProblemKind
from schemas.interruptions import NoticeKind
from schemas.operations import Kind
from schemas.steering import DecisionKind, SteeringState
from service.clusters.facts import read_tally
from service.database.change import DURATION_BUCKETS, View
from service.explanations.demand import read_demand
from service.explanations.summary import hourly_costs, summarize
from service.operations.queries import live_queues
from service.steering.advice import Advice
from service.steering.stand_ins import running_stand_ins
from service.worker_groups.records import count_groups
from service.worker_groups.rules import LIVE_STATES

# Callers choose the names of node types and resources. Past this many in a cluster, the rest become "other".
MOST_LABEL_VALUES = 100
_FAMILIES = {
    "instances": ("gauge", "Live instances."),
    "hourly_cost": ("gauge", "Estimated cost an hour of live machines, from node_types.*.hourly_cost."),
    "availability_score": ("gauge", "Estimated probability that a launch works now."),
    "availability_recovery": ("gauge", "0 just after a failed launch, rising to 1."),
    "steering_state": ("gauge", "1 for the state that a node type is in."),
    "steering_decisions": ("counter", "What steering did, or with applied=false would have done."),
    "stand_ins": ("gauge", "Running on-demand machines that were launched for want of spot."),
    "demand_requested": ("gauge", "Sum of live resource requests, without padding."),
    "demand_padding_cpus": ("gauge", "CPUs added to the demand as padding."),
    "demand_withheld_shapes": ("gauge", "Shapes of requests that are not pushed to Ray."),
    "capacity": ("gauge", "Resources that the cluster has."),
    "operations": ("gauge", "Live operations."),
    "operations_ended": ("counter", "Operations that have ended."),
    "operation_queue_age_seconds": ("gauge", "How long the oldest due operation has waited for a worker."),
    "operation_duration_seconds": ("histogram", "From an operation's first attempt to its end."),
    "launch_duration_seconds": ("histogram", "From REQUESTED to RAY_RUNNING."),
    "interruptions": ("counter", "Cloud notices, once for each instance and kind."),
    "worker_groups": ("gauge", "Live worker groups."),
    "problems": ("gauge", "Things that need a person."),
    "gcs_up": ("gauge", "Whether the GCS answers."),
}

Sample = tuple[str, str, dict[str, str], float]


class ProcessMetrics:
    """Of this replica alone."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.latency = Histogram(
            "nodekeeper_http_request_duration_seconds",
            "HTTP requests, but for the event feed, whose requests wait on purpose.",
            ["method", "route", "status"],
            buckets=(0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10),
            registry=self.registry,
        )


class _Bounded:
    def __init__(self, *preferred: list[str]) -> None:
        self._kept = set(list(dict.fromkeys(name for names in preferred for name in names))[:MOST_LABEL_VALUES])

    def __contains__(self, name: str) -> bool:
        return name in self._kept

    def __call__(self, name: str) -> str:
        return name if name in self._kept else "other"


def cluster_samples(view: View) -> list[Sample]:
    return [
        (family, suffix, {"cluster": view.cluster, **labels}, value) for family, suffix, labels, value in _samples(view)
    ]


def _samples(view: View) -> Iterator[Sample]:
    cluster, scores, demand = summarize(view), Advice(view).items(), read_demand(view)
    node_type = _Bounded(list(view.config.node_types), ["", *sorted(item.node_type for item in scores)])
    for row in cluster.instances:
        yield "instances", "", {"node_type": node_type(row.instance_type), "status": row.status}, row.count
    for name, cost in hourly_costs(view, cluster.instances).items():
        yield "hourly_cost", "", {"node_type": node_type(name)}, cost
    for item in scores:
        if item.node_type in node_type:
            yield "availability_score", "", {"node_type": item.node_type}, item.score
            yield "availability_recovery", "", {"node_type": item.node_type}, item.recovery
            for state in get_args(SteeringState):
                yield "steering_state", "", {"node_type": item.node_type, "state": state}, item.steering.state == state
    decisions = {(kind, applied): 0.0 for kind in get_args(DecisionKind) for applied in ("true", "false")}
    for (kind, applied), count in (decisions | read_tally(view, "steering")).items():
        yield "steering_decisions", "_total", {"kind": kind, "applied": applied}, count
    yield "stand_ins", "", {}, len(running_stand_ins(view))

    resource = _Bounded(["CPU", "GPU", "memory"], sorted(demand.total), sorted(demand.requested))
    for family, amounts in (("demand_requested", {"CPU": 0, **demand.requested}), ("capacity", demand.total)):
        for name, amount in amounts.items():
            yield family, "", {"resource": resource(name)}, amount
    yield "demand_padding_cpus", "", {}, demand.padding_cpus
    yield "demand_withheld_shapes", "", {}, demand.withheld_count

    yield from _operation_samples(view)
    # A counter that first appears at 1 shows no increase, so each starts at 0.
    launches = defaultdict(float, {(node_type(item.node_type), "sum"): 0.0 for item in scores})
    for (name, bucket), value in read_tally(view, "launch_seconds").items():
        launches[node_type(name), bucket] += value
    yield from _histogram("launch_duration_seconds", "node_type", launches)
    notices = {(item.node_type, kind): 0.0 for item in scores for kind in get_args(NoticeKind)}
    for (name, kind), count in (notices | read_tally(view, "interruptions")).items():
        yield "interruptions", "_total", {"node_type": node_type(name), "kind": kind}, count
    groups = count_groups(view, LIVE_STATES)
    for state in LIVE_STATES:
        yield "worker_groups", "", {"state": state}, groups.get(state, 0)
    for kind in get_args(ProblemKind):
        yield "problems", "", {"kind": kind}, cluster.problems.get(kind, 0)
    if cluster.gcs:
        yield "gcs_up", "", {}, cluster.gcs.reachable


def _operation_samples(view: View) -> Iterator[Sample]:
    queues, ended = (
        {(queue.kind, queue.state): queue for queue in live_queues(view)},
        read_tally(view, "operations"),
    )
    for kind in get_args(Kind):
        for state in ("pending", "running"):
            queue = queues.get((kind, state))
            yield "operations", "", {"kind": kind, "state": state}, queue.size if queue else 0
        due = [queue.oldest_due_at for queue in queues.values() if queue.kind == kind and queue.oldest_due_at]
        yield "operation_queue_age_seconds", "", {"kind": kind}, view.now - min(due, default=view.now)
        for state in ("succeeded", "failed", "cancelled"):
            yield "operations_ended", "_total", {"kind": kind, "state": state}, ended.get((kind, state), 0)
    durations = {(kind, "sum"): 0.0 for kind in get_args(Kind)} | read_tally(view, "operation_seconds")
    yield from _histogram("operation_duration_seconds", "kind", durations)


def _histogram(family: str, label: str, tally: dict[tuple[str, str], float]) -> Iterator[Sample]:
    for name in sorted({name for name, _ in tally}):
        count = 0.0
        for bound in (*map(str, DURATION_BUCKETS), "+Inf"):
            count += tally.get((name, bound), 0)
            yield family, "_bucket", {label: name, "le": bound}, count
        yield family, "_count", {label: name}, count
        yield family, "_sum", {label: name}, tally.get((name, "sum"), 0)


class _Scrape:
    def __init__(self, samples: list[Sample]) -> None:
        self._samples = samples

    def collect(self) -> Iterator[Metric]:
        merged: defaultdict[tuple[str, str, tuple[tuple[str, str], ...]], float] = defaultdict(float)
        for family, suffix, labels, value in self._samples:
            merged[family, suffix, tuple(labels.items())] += value
        families = {name: Metric(f"nodekeeper_{name}", text, kind) for name, (kind, text) in _FAMILIES.items()}
        for (family, suffix, pairs), value in merged.items():
            families[family].add_sample(f"nodekeeper_{family}{suffix}", dict(pairs), value)
        yield from families.values()


def render(samples: list[Sample], process: ProcessMetrics) -> bytes:
    return generate_latest(_Scrape(samples)) + generate_latest(process.registry)
