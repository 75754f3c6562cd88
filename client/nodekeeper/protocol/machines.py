"""What machine a node type is, read from a `ray up` file. The result is a report's `machine`."""

import hashlib
import json
from typing import Any

from nodekeeper.protocol.node_types import GCP_TEMPLATES

# These narrow where the cloud may find a machine, so two types that differ in them do not sell out together.
_PLACING = (
    *("SubnetIds", "SubnetId", "NetworkInterfaces", "Placement", "CapacityReservationSpecification", "LaunchTemplate"),
    *("reservationAffinity", "resourcePolicies", "minCpuPlatform", *sorted(GCP_TEMPLATES)),
)


def machine_of(provider: dict[str, Any], node_config: dict[str, Any]) -> dict[str, Any] | None:
    """None for a provider that is not one of the three clouds."""
    if (read := {"aws": _on_aws, "gcp": _on_gcp, "azure": _on_azure}.get(provider.get("type", ""))) is None:
        return None
    placing = {key: node_config[key] for key in _PLACING if node_config.get(key)}
    try:
        machine = read(provider, node_config)
    except (AttributeError, TypeError, ValueError):
        # Ray does not check a `node_config`. One that makes no sense must fail only its own launches.
        return None
    machine |= {"placement": placing and placement_digest(placing)}
    return {key: value for key, value in machine.items() if value}


def placement_digest(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _on_aws(provider: dict[str, Any], node_config: dict[str, Any]) -> dict[str, Any]:
    zones = (node_config.get("Placement") or {}).get("AvailabilityZone") or provider.get("availability_zone")
    return {"instance_type": node_config.get("InstanceType"), "region": provider.get("region"), "zones": _listed(zones)}


def _on_gcp(provider: dict[str, Any], node_config: dict[str, Any]) -> dict[str, Any]:
    tpu, zone = node_config.get("acceleratorType"), provider.get("availability_zone") or ""
    attached: dict[str, Any] = next(iter(node_config.get("guestAccelerators") or []), {})
    return {
        "instance_type": f"tpu-{tpu}" if tpu else _last_part(node_config.get("machineType")),
        "region": provider.get("region") or zone.rpartition("-")[0],
        "zones": _listed(zone),
        "accelerator": _last_part(attached.get("acceleratorType")),
        "accelerator_count": int(attached.get("acceleratorCount") or 0),
    }


def _on_azure(provider: dict[str, Any], node_config: dict[str, Any]) -> dict[str, Any]:
    parameters, region = node_config.get("azure_arm_parameters") or {}, provider.get("location")
    # Zones are numbers. The other values are "auto" and "none".
    zones = filter(str.isdigit, _listed(parameters.get("availability_zone") or provider.get("availability_zone")))
    return {"instance_type": parameters.get("vmSize"), "region": region, "zones": [f"{region}-{n}" for n in zones]}


def _listed(text: object) -> list[str]:
    return sorted(str(text or "").replace(",", " ").split())


def _last_part(url: str | None) -> str:
    return (url or "").rpartition("/")[2]
