"""Exact sums of shapes, and padding."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

from nodekeeper.protocol.shapes import UNITS, Shape, from_units, to_units
from schemas.demand import ResourceRequestInput

ONE_CPU = Shape((("CPU", UNITS),))


@lru_cache(maxsize=4_096)
def parse_shape(text: str) -> Shape:
    resources, selector = json.loads(text)
    return Shape(tuple(map(tuple, resources)), tuple(map(tuple, selector)))


def by_text(counts: Mapping[Shape, int]) -> dict[str, int]:
    """The form in which counts are stored."""
    return {shape.text: count for shape, count in counts.items()}


def by_shape(stored: Mapping[str, int]) -> Counter[Shape]:
    return Counter({parse_shape(text): count for text, count in stored.items()})


def count_shapes(request: ResourceRequestInput) -> Counter[Shape]:
    counts: Counter[Shape] = Counter()
    # Validation made equal bundles one object, so counting them needs no comparison.
    bundles = request.bundles or []
    distinct = {id(bundle): bundle for bundle in bundles}
    for identity, count in Counter(map(id, bundles)).items():
        counts[Shape.of(distinct[identity])] += count
    for shape in request.shapes or []:
        counts[Shape.of(shape.resources, shape.label_selector)] += shape.count
    del counts[Shape(())]
    return +counts


def sum_units(counts: Iterable[tuple[Shape, int]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for shape, count in counts:
        for name, units in shape.resources:
            total[name] += units * count
    return total


def sum_amounts(counts: Mapping[Shape, int]) -> dict[str, float]:
    return {name: from_units(units) for name, units in sorted(sum_units(counts.items()).items())}


def padding_cpus(requested_units: int, total_cpus: float, factor: float, most: int | None) -> int:
    """Spare CPUs that make a cluster grow when its jobs ask for no more than it already has."""
    total_units = to_units(total_cpus)
    if not 0 < requested_units <= total_units:
        return 0
    # Through text, because 1.1 * 100 is a hair above 110 in floating point.
    target = math.ceil(Fraction(str(factor)) * total_units / UNITS)
    padding = math.ceil(target - Fraction(requested_units, UNITS))
    return padding if most is None else min(padding, most)
