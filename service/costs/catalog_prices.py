"""A machine's price, from the listings of a catalog."""

import re
import statistics
from collections.abc import Mapping, Sequence

from schemas.machines import Machine
from service.clusters.machines import cloud_of
from service.costs.catalog_csv import Listing

# GCP's machine types that come with GPUs. A catalog lists these GPUs apart, as it does attached ones.
_WITH_GPUS = {
    "a2-highgpu": "a100",
    "a2-megagpu": "a100",
    "a2-ultragpu": "a100-80gb",
    "a3-highgpu": "h100",
    "a3-edgegpu": "h100",
    "a3-megagpu": "h100-mega",
    "a3-ultragpu": "h200",
    "a4-highgpu": "b200",
}
_L4S_BY_CPUS = {24: 2, 48: 4, 96: 8}
_CPUS_PER_RTX = 48


def separate_gpus(machine: Machine) -> tuple[str, float] | None:
    """The catalog's name for the GPUs that are charged on top of the instance type, and their number."""
    if found := re.match(r"(\w+-\w+)-(\d+)", machine.instance_type or ""):
        family, size = found[1], int(found[2])
        if family in _WITH_GPUS:
            return _WITH_GPUS[family], size
        if family == "g2-standard":
            return "l4", _L4S_BY_CPUS.get(size, 1)
        if family == "g4-standard":
            return "rtxpro6000", size / _CPUS_PER_RTX
    if not machine.accelerator:
        return None
    # A pod's selector names the kind of GPU, and only its Node tells how many there are.
    count = machine.accelerator_count or (machine.pod or {}).get("GPU") or 1
    return machine.accelerator.removeprefix("nvidia-").removeprefix("tesla-"), count


def catalog_price(items: Mapping[str, Sequence[Listing]], machine: Machine, spot: bool, has_gpus: bool) -> float | None:
    """None unless every part of it has a price."""
    name = machine.instance_type or ""
    if not (hosts := _listed_for(machine, items.get(name, ()), spot)):
        return None
    host, price = hosts[0][0], statistics.fmean(price for _, price in hosts)
    gpus = host.accelerators
    if not gpus and (separate := separate_gpus(machine)):
        kind, gpus = separate
        listed = _listed_for(machine, items.get(kind, ()), spot)
        if not (each := [price / (listing.accelerators or 1) for listing, price in listed if price]):
            return None
        price += gpus * statistics.fmean(each)
    elif not gpus and has_gpus and cloud_of(name) == "gcp":
        return None
    # A total of 0 is SkyPilot's mark for a price that it does not know.
    return round(price * _share(machine, host, gpus), 6) or None


def _listed_for(machine: Machine, listings: Sequence[Listing], spot: bool) -> list[tuple[Listing, float]]:
    """Those of its zones that have a price, or else those of its region. AWS's zone names match none."""
    prices = ((one, one.spot if spot else one.on_demand) for one in listings if one.region == machine.region)
    priced = [(one, price) for one, price in prices if price is not None]
    return [(one, price) for one, price in priced if one.zone in (*machine.zones, *machine.zone_ids)] or priced


def _share(machine: Machine, host: Listing, gpus: float | None) -> float:
    """A pod pays for its largest share of any resource. Without requests or sizes that is unknown, and so 0."""
    if machine.pod is None:
        return 1
    sizes = {"CPU": host.cpus, "memory": (host.memory_gib or 0) * 2**30, "GPU": gpus}
    return min(1, max((amount / size for name, amount in machine.pod.items() if (size := sizes[name])), default=0))
