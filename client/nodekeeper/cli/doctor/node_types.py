"""Whether steering knows the node types' markets and prices, and has a choice among them. Jobs run either way."""

from collections.abc import Iterator

from nodekeeper import types
from nodekeeper.cli.doctor.findings import Finding, counted, some_of

NodeType = types.NodeTypeAvailability
_WHERE = "in the service's config, under this cluster or its pattern, and reload."


def check_node_types(cluster: types.Cluster, availability: types.Availability) -> Iterator[Finding]:
    live = {row["instance_type"] for row in cluster["instances"]}
    workers = [item for item in availability["items"] if item["launchable"]]
    if paid_for := [item for item in availability["items"] if item["launchable"] or item["node_type"] in live]:
        if workers:
            yield _markets(workers)
        yield from _prices(paid_for)
    if cluster["mode"] == "observe":
        detail = "The cluster is in observe mode, so nothing is steered or drained."
        yield Finding("choice", "advice", detail, f"To let the service act, set `mode: active` {_WHERE}")
    elif not availability["steering"]["enabled"]:
        yield Finding("choice", "advice", "Steering is off.", f"Set `steering: {{enabled: true}}` {_WHERE}")
    yield from _choice(workers)


def _markets(workers: list[NodeType]) -> Finding:
    if unknown := [item["node_type"] for item in workers if item["market"] is None]:
        detail = f"The market of {some_of(unknown)} is not known, so steering cannot put spot first."
        return Finding("markets", "advice", detail, f"Set `node_types.TYPE.market` to spot or on_demand {_WHERE}")
    spot = sum(item["market"] == "spot" for item in workers)
    return Finding("markets", "ok", f"Worker types: {spot:,} spot, {len(workers) - spot:,} on-demand.")


def _prices(paid_for: list[NodeType]) -> Iterator[Finding]:
    unpriced = [item for item in paid_for if item["price"] is None]
    known = [item for item in unpriced if item["instance_type"] and item["region"]]
    if unlisted := [f"{item['node_type']} ({item['instance_type']} in {item['region']})" for item in known]:
        detail = f"No catalog has a price for {some_of(unlisted)}, so costs leave out such machines."
        remedy = "Name its cloud's catalog under `prices.catalogs`, as docs/how-to/costs.md shows. Or set "
        yield Finding("prices", "advice", detail, f"{remedy}`node_types.TYPE.hourly_cost` {_WHERE}")
    if unknown := [item["node_type"] for item in unpriced if item not in known]:
        detail = f"There is no price for {some_of(unknown)}, so costs leave out such machines."
        remedy = (
            "On KubeRay, let the head get Nodes. Or give a catalog the type's `instance_type` and `region`, or set "
        )
        yield Finding("prices", "advice", detail, f"{remedy}`node_types.TYPE.hourly_cost` {_WHERE}")
    if not unpriced:
        yield Finding("prices", "ok", f"There is a price for each of {counted(len(paid_for), 'type')}.")


def _choice(workers: list[NodeType]) -> Iterator[Finding]:
    spot = [item for item in workers if item["market"] == "spot"]
    if not workers:
        detail = "No worker type that may be launched is known."
        yield Finding("choice", "advice", detail, "Give a node type of the cluster's file a max_workers above 0.")
    elif not spot:
        known = "is" if all(item["market"] for item in workers) else "is known to be"
        remedy = "If your work can restart, add spot types to the cluster's file. Steering tries them first."
        yield Finding("choice", "advice", f"No worker type {known} spot.", remedy)
    alone, largest, no_fallback = [], [], []
    for item in spot:
        others = [other for other in workers if other is not item and _has_same_kinds(other, item)]
        if not others:
            alone.append(item["node_type"])
        elif not any(_is_as_large(other, item) for other in others):
            largest.append(item["node_type"])
        elif all(other["market"] == "spot" for other in others):
            no_fallback.append(item["node_type"])
    add = "Add an on-demand type with the same resources to the cluster's file, and spot types of other sizes or zones."
    for names, words in (
        (alone, "No other type could hold the work of {}, which waits whenever that is sold out."),
        (largest, "Only smaller types could stand in for {}, so work that needs a whole machine would wait."),
        (no_fallback, "Only spot types could stand in for {}, so work waits when all are sold out."),
    ):
        if names:
            yield Finding("choice", "advice", words.format(some_of(names)), add)
    if spot and not (alone or largest or no_fallback):
        yield Finding("choice", "ok", "Each spot type has another that could hold its work.")


def _asked_for(item: NodeType) -> dict[str, float]:
    """A type's resources without memory and accelerator types, which Ray adds itself and few jobs ask for."""
    return {
        name: amount
        for name, amount in item["resources"].items()
        if amount and not (name.endswith("memory") or name.startswith("accelerator_type:"))
    }


def _has_same_kinds(other: NodeType, spot: NodeType) -> bool:
    """As in steering, work for GPUs and work without them never trade places, and unknown resources fit anything."""
    if other["steering"]["too_dear"]:
        return False
    has, needs = _asked_for(other), _asked_for(spot)
    unknown = not (other["resources"] and spot["resources"])
    return unknown or (needs.keys() <= has.keys() and ("GPU" in has) == ("GPU" in needs))


def _is_as_large(other: NodeType, spot: NodeType) -> bool:
    has = _asked_for(other)
    return all(has.get(name, amount) >= amount for name, amount in _asked_for(spot).items())
