"""Whether each worker would hear its cloud's warning."""

from collections import defaultdict
from collections.abc import Iterator

from nodekeeper import types
from nodekeeper.cli.doctor.findings import Finding, Verdict, counted, some_of


def check_watches(watches: list[types.WorkerWatch], node_types: list[types.NodeTypeAvailability]) -> Iterator[Finding]:
    """Workers with the same trouble are one finding, however many they are."""
    spot = {item["node_type"] for item in node_types if item["market"] == "spot"}
    troubled: dict[tuple[Verdict, str, str | None], list[types.WorkerWatch]] = defaultdict(list)
    for watch in watches:
        if watch["state"] == "blind":
            troubled["fault", "The watch cannot read the cloud's notices on {workers}", watch["remedy"]].append(watch)
        elif watch["state"] == "missing" and watch["node_type"] in spot:
            troubled["fault", "No watch runs on {workers} of a spot type", watch["remedy"]].append(watch)
        elif watch["state"] == "missing":
            troubled["advice", "No watch runs on {workers} not known to be spot", watch["remedy"]].append(watch)
    for (verdict, what, remedy), group in troubled.items():
        workers = f"{what.format(workers=counted(len(group), 'worker'))}: {some_of(map(_name, group))}."
        example = f"On {_name(group[0])}: " * (len(group) > 1) + (group[0]["detail"] or "")
        yield Finding("watch", verdict, f"{workers} {example}".rstrip(), remedy)
    watching = [watch for watch in watches if watch["state"] == "watching"]
    # A watch has no cloud until its first report.
    if heard := sum(1 for watch in watching if watch["cloud"]):
        yield Finding("watch", "ok", f"It reads the cloud's notices on {counted(heard, 'worker')}.")
    if new := len(watching) - heard:
        detail = f"It has yet to report from {counted(new, 'new worker')}."
        yield Finding("watch", "advice", detail, "Check again in two minutes.")
    if not watches:
        yield Finding("watch", "ok", "No worker is known to run, so there is none to check.")


def _name(watch: types.WorkerWatch) -> str:
    return watch["cloud_instance_id"] or watch["ray_node_id"]
