"""Where the SSH runner may connect. The address comes from a caller, so it is not trusted."""

import ipaddress
from collections.abc import Iterable

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

# Metadata services that are not link-local: those of AWS and Google on IPv6, Alibaba's, and Azure's.
_METADATA = {
    ipaddress.ip_address(address) for address in ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16")
}


def address_allowed(text: str, networks: Iterable[Network]) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    if address.is_link_local or address.is_multicast or address.is_unspecified or address in _METADATA:
        return False
    return any(address in network for network in networks)
