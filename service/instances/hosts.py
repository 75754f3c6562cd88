"""The name by which a cloud's notices call the machine under a pod."""

import re

_SCALE_SET_MEMBER = re.compile(r"/virtualMachineScaleSets/([^/]+)/virtualMachines/(\d+)$", re.IGNORECASE)
# A scale set's member has its number in base 36 in its host name, and in decimal in its VM's name.
_AKS_NODE = re.compile(r"(aks.+-vmss)([0-9a-z]{6})", re.IGNORECASE)
_EKS_NODE = re.compile(r"(i-[0-9a-f]{8,17})\..+")


def cloud_name(node_name: str | None, provider_id: str | None) -> str | None:
    """From a Kubernetes Node's `spec.providerID`, or from its name where that tells."""
    if provider_id:
        member = _SCALE_SET_MEMBER.search(provider_id)
        return f"{member[1]}_{member[2]}" if member else provider_id.rpartition("/")[2] or None
    if found := _AKS_NODE.fullmatch(node_name or ""):
        return f"{found[1]}_{int(found[2], 36)}"
    found = _EKS_NODE.fullmatch(node_name or "")
    return found[1] if found else None
