"""Work that waits though a node seems to have room: fractions of an accelerator add up only within one device."""

from collections.abc import Callable, Sequence

from nodekeeper.protocol.shapes import ACCELERATORS, UNITS, Shape, to_units
from service.clusters.nodes import KnownNode
from service.demand.capacity import NodeSize
from service.waiting.rules import WaitCause

_REMEDY = "Ask for fractions that fill a device evenly, or wait for work there to end."


def with_devices(cause: WaitCause, shape: Shape, nodes: Callable[[], Sequence[KnownNode]]) -> WaitCause:
    """Ray reports only a node's totals, so this says what may be so, and the reason stays as it is."""
    asked = [(name, units) for name, units in shape.resources if name in ACCELERATORS]
    if not asked or cause.reason == "fits_no_node_type":
        return cause
    words = next(filter(None, (_split(node, shape, *need) for node in nodes() for need in asked)), None)
    if words is None:
        return cause
    if cause.reason == "unknown":
        return WaitCause("unknown", words, _REMEDY)
    return WaitCause(cause.reason, f"{cause.words}. {words}", cause.remedy)


def _split(node: KnownNode, shape: Shape, name: str, units: int) -> str | None:
    detail = node.detail
    devices = int(detail.total.get(name, 0))
    if node.status != "RUNNING" or devices < 2:
        return None
    free = {key: to_units(total) - to_units(detail.used.get(key, 0)) for key, total in detail.total.items()}
    # The most that can be free in all while too few devices have enough.
    too_little = devices * (units - 1) if units < UNITS else devices * UNITS - 1
    if free[name] > too_little or not NodeSize(free, detail.labels, declared=False).room_for(shape):
        return None
    need = f"{units / UNITS:g} on one device" if units < UNITS else "whole devices"
    return (
        f"{detail.cloud_instance_id or node.node_id[:8]} has {free[name] / UNITS:g} {name} free in all, "
        f"but that may be split among its {devices} devices, and this needs {need}"
    )
