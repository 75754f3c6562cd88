"""Prometheus's text format, from templates that clusters share.

A scrape of 2,000 clusters has half a million lines, for which prometheus_client's own writer takes seconds.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any

from api.metrics.families import FAMILIES
from service.database.change import DURATION_BUCKETS

# The values of a family's labels, in its order.
Cell = tuple[str, ...]
_BOUNDS = (*map(str, DURATION_BUCKETS), "+Inf")
# No name holds this character, so in a template it can stand for the cluster's.
_CLUSTER = "\0"


class ClusterLines:
    def __init__(self, cluster: str) -> None:
        self._cluster = _escaped(cluster)
        self.by_family: dict[str, str] = {}

    def add(self, family: str, values: Mapping[Any, float]) -> None:
        text = _template(family, tuple(values)) % tuple(values.values())
        self.by_family[family] = text.replace(_CLUSTER, self._cluster)

    def add_histograms(self, family: str, names: Iterable[str], tally: Mapping[tuple[str, str], float]) -> None:
        """The tally has a count for each name and bound, and each name's sum."""
        observed, texts = {name for name, _ in tally}, []
        for name in sorted(observed.union(names)):
            if name in observed:
                counts = list(accumulate([tally.get((name, bound), 0.0) for bound in _BOUNDS]))
                texts.append(_histogram_template(family, name) % (*counts, counts[-1], tally.get((name, "sum"), 0.0)))
            else:
                texts.append(_empty_histogram(family, name))
        self.by_family[family] = "".join(texts).replace(_CLUSTER, self._cluster)


def render(clusters: list[ClusterLines]) -> bytes:
    parts = []
    for name, family in FAMILIES.items():
        full_name = _full_name(name)
        parts.append(f"# HELP {full_name} {family.help}\n# TYPE {full_name} {family.kind}\n".encode())
        parts += [cluster.by_family.get(name, "").encode() for cluster in clusters]
    return b"".join(parts)


def _full_name(family: str) -> str:
    return f"nodekeeper_{family}" + "_total" * (FAMILIES[family].kind == "counter")


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _line(family: str, cell: Cell, suffix: str = "", **more: str) -> str:
    labels = {"cluster": _CLUSTER, **dict(zip(FAMILIES[family].labels, cell, strict=True)), **more}
    listed = ",".join(f'{name}="{_escaped(value)}"' for name, value in sorted(labels.items()))
    return f"{_full_name(family)}{suffix}{{{listed}}}".replace("%", "%%") + " %s\n"


@lru_cache(maxsize=2_048)
def _template(family: str, cells: tuple[Cell, ...]) -> str:
    return "".join(_line(family, cell) for cell in cells)


@lru_cache(maxsize=2_048)
def _histogram_template(family: str, name: str) -> str:
    buckets = [_line(family, (name,), "_bucket", le=bound) for bound in _BOUNDS]
    return "".join([*buckets, _line(family, (name,), "_count"), _line(family, (name,), "_sum")])


@lru_cache(maxsize=2_048)
def _empty_histogram(family: str, name: str) -> str:
    return _histogram_template(family, name) % ((0.0,) * (len(_BOUNDS) + 2))
