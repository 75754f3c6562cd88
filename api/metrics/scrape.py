"""Prometheus's text format, from shared templates: prometheus_client takes seconds for 2,000 clusters."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import accumulate, product
from typing import Any

from api.metrics.families import FAMILIES
from service.database.change import DURATION_BUCKETS

# The values of a family's labels, in its order.
Cell = tuple[str, ...]
_BOUNDS = (*map(str, DURATION_BUCKETS), "+Inf")
# The placeholder for the cluster's name in a template. No name can contain it.
_CLUSTER = "\0"
_CLUSTER_BYTES = _CLUSTER.encode()


# A template, and its values.
_Lines = tuple[bytes, tuple[float, ...]]
_CHUNK_BYTES = 2**18


class Grid:
    """Series that are there even at 0: a counter that first appears at 1 shows no increase."""

    def __init__(self, family: str, *labels: Iterable[str]) -> None:
        self.family, self.zeros = family, dict.fromkeys(product(*labels), 0.0)
        self.all_zero: _Lines = "".join(_line(family, cell, "0.0") for cell in self.zeros).encode(), ()


class ClusterLines:
    def __init__(self, cluster: str) -> None:
        self._cluster = _escaped(cluster).encode()
        self._by_family: dict[str, _Lines] = {}

    def add(self, family: str, values: Mapping[Any, float]) -> None:
        self._by_family[family] = _template(family, tuple(values)), tuple(values.values())

    def add_grid(self, grid: Grid, values: dict[Any, float]) -> None:
        if values:
            self.add(grid.family, grid.zeros | values)
        else:
            self._by_family[grid.family] = grid.all_zero

    def add_histograms(self, family: str, names: Iterable[str], tally: Mapping[tuple[str, str], float]) -> None:
        """The tally has a count for each name and bound, and each name's sum."""
        observed, values = tuple(sorted({name for name, _ in tally})), []
        for name in observed:
            counts = list(accumulate([tally.get((name, bound), 0.0) for bound in _BOUNDS]))
            values += [*counts, counts[-1], tally.get((name, "sum"), 0.0)]
        self._by_family[family] = _histograms_template(family, tuple(names), observed), tuple(values)

    def text(self, family: str) -> bytes:
        template, values = self._by_family.get(family, (b"", ()))
        return (template % values).replace(_CLUSTER_BYTES, self._cluster)


def render(clusters: list[ClusterLines], last: bytes) -> Iterator[bytes]:
    """In pieces, so that the whole text is never in memory."""
    chunk = bytearray()
    for name, family in FAMILIES.items():
        chunk += f"# HELP {_full_name(name)} {family.help}\n# TYPE {_full_name(name)} {family.kind}\n".encode()
        for cluster in clusters:
            chunk += cluster.text(name)
            if len(chunk) > _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
    yield bytes(chunk + last)


def _full_name(family: str) -> str:
    return f"nodekeeper_{family}" + "_total" * (FAMILIES[family].kind == "counter")


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _line(family: str, cell: Cell, value: str, suffix: str = "", **more: str) -> str:
    labels = {"cluster": _CLUSTER, **dict(zip(FAMILIES[family].labels, cell, strict=True)), **more}
    listed = ",".join(f'{name}="{_escaped(text)}"' for name, text in sorted(labels.items()))
    return f"{_full_name(family)}{suffix}{{{listed}}}".replace("%", "%%") + f" {value}\n"


@lru_cache(maxsize=1_024)
def _template(family: str, cells: tuple[Cell, ...]) -> bytes:
    return "".join(_line(family, cell, "%r") for cell in cells).encode()


@lru_cache(maxsize=256)
def _histograms_template(family: str, names: tuple[str, ...], observed: tuple[str, ...]) -> bytes:
    lines = []
    for name in sorted({*names, *observed}):
        value = "%r" if name in observed else "0.0"
        lines += [_line(family, (name,), value, "_bucket", le=bound) for bound in _BOUNDS]
        lines += [_line(family, (name,), value, suffix) for suffix in ("_count", "_sum")]
    return "".join(lines).encode()
