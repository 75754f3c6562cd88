"""The shape of a bundle of resources. Amounts are whole numbers of Ray's grain, 0.0001."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, NamedTuple

from nodekeeper.protocol.bounds import (
    MaybeName,
    Name,
    Text,
    Units,
    at_most,
)

UNITS = 10_000
# The resources that Ray hands out by the device.
ACCELERATORS = frozenset({"GPU", "TPU", "neuron_cores", "HPU", "NPU", "RBLN", "FURIOSA", "TTNPU", "MBLT", "MLU"})


def to_units(amount: float) -> int:
    """Round down, as Ray does, so that three thirds fit in one; but not for the error of a float."""
    whole = int(amount)
    tolerance = min(0.5, max(1e-6, math.ulp(amount) * UNITS))
    return whole * UNITS + int((amount - whole) * UNITS + tolerance)


def from_units(units: int) -> float:
    return units / UNITS


def parse_selector(text: str) -> tuple[bool, list[str]]:
    """Whether a label selector's value is negated, and the labels that it lists."""
    body = text.removeprefix("!")
    if body.endswith(")"):
        return body != text, sorted({value.strip() for value in body.partition("(")[2][:-1].split(",")})
    return body != text, [body]


def selector_text(negated: bool, values: list[str]) -> str:
    return "!" * negated + (values[0] if len(values) == 1 else f"in({','.join(sorted(values))})")


class Shape(NamedTuple):
    resources: Annotated[tuple[tuple[Name, Units], ...], at_most(1_000)]
    selector: Annotated[tuple[tuple[MaybeName, Text], ...], at_most(1_000)] = ()

    @classmethod
    def of(cls, resources: Mapping[str, float], selector: Mapping[str, str] | None = None) -> "Shape":
        amounts = sorted((name, to_units(amount)) for name, amount in resources.items() if amount)
        return cls(tuple(amounts), tuple(sorted((selector or {}).items())))

    @property
    def text(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    @property
    def amounts(self) -> dict[str, float]:
        return {name: from_units(units) for name, units in self.resources}

    @property
    def has_cpus(self) -> bool:
        return any(name == "CPU" for name, _ in self.resources)

    def as_ray_reports_it(self) -> "Shape":
        """`a` and `in(a)` are one selector to Ray."""
        return Shape(self.resources, tuple((k, selector_text(*parse_selector(v))) for k, v in self.selector))

    def describe(self) -> str:
        return "{" + ", ".join(f"{name}: {amount:.15g}" for name, amount in self.amounts.items()) + "}"
