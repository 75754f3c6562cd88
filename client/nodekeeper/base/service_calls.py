"""Constants, addresses and versions for calling the service. This must be importable without httpx."""

import ipaddress
from functools import lru_cache
from importlib import metadata

DEFAULT_URL = "http://127.0.0.1:8600"
# Its value is the name of Ray's session, this separator, and the head's secret.
HEAD_HEADER, SECRET_FOLLOWS = "Nodekeeper-Head", "#"


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


def installed_version(name: str) -> "str | None":
    return next((package.version for package in metadata.distributions(name=name)), None)


def versions() -> "dict[str, str | None]":
    return {"ray_version": installed_version("ray"), "client_version": installed_version("nodekeeper-client")}
