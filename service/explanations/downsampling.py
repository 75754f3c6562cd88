"""Downsample the history, and keep the worst values."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

# A stored sample, with its time. There may be thousands, so they are not made into models.
Reading = dict[str, Any]

_WITHOUT_CAPACITY = ("QUEUED", "REQUESTED", "ALLOCATION_TIMEOUT")


def downsample(readings: Iterable[Reading], bucket_seconds: float) -> Iterator[Reading]:
    """At most two for each bucket: its last, which may hold for days, and before that the worst of the others.

    Buckets go by the clock, so a chart does not flicker as its window moves.
    """
    for _, bucket in groupby(readings, lambda reading: reading["at"] // bucket_seconds):
        *earlier, last = bucket
        if earlier:
            yield _worst(earlier)
        yield last


def _worst(readings: list[Reading]) -> Reading:
    scores: dict[str, float] = {}
    for reading in readings:
        for name, score in reading["scores"].items():
            scores[name] = min(score, scores.get(name, score))
    return {"at": readings[0]["at"], "scores": scores, "instances": _worst_counts(readings), **_worst_demand(readings)}


def _worst_counts(readings: list[Reading]) -> list[Reading]:
    """The fewest running instances, and the most others in one sample. Maxima by status would count some twice."""
    running = [[row for row in reading["instances"] if row["status"] == "RAY_RUNNING"] for reading in readings]
    others = [[row for row in reading["instances"] if row["status"] != "RAY_RUNNING"] for reading in readings]
    most = max(
        others, key=lambda rows: (_count(row for row in rows if row["status"] in _WITHOUT_CAPACITY), _count(rows))
    )
    return sorted([*min(running, key=_count), *most], key=lambda row: (row["instance_type"], row["status"]))


def _count(rows: Iterable[Reading]) -> int:
    return sum(row["count"] for row in rows)


def _worst_demand(readings: list[Reading]) -> Reading:
    """Each resource as it was when it fell furthest short. Mixing two moments could show a false shortage."""
    worst: Reading = {"requested": {}, "total": {}}
    for name in sorted({name for reading in readings for field in worst for name in reading[field]}):
        shortest = max(readings, key=lambda reading: reading["requested"].get(name, 0) - reading["total"].get(name, 0))
        for field, amounts in worst.items():
            if name in shortest[field]:
                amounts[name] = shortest[field][name]
    return worst
