"""What every caller of the service knows, with or without httpx."""

from importlib import metadata

DEFAULT_URL = "http://127.0.0.1:8600"
# Its value is the name of Ray's session, this separator, and the head's secret.
HEAD_HEADER, SECRET_FOLLOWS = "Nodekeeper-Head", "#"


def installed_version(*packages: str) -> "str | None":
    """Of the first of these that is installed."""
    found = (package for name in packages for package in metadata.distributions(name=name))
    return next((package.version for package in found), None)


def versions() -> "dict[str, str | None]":
    # The service's own package contains the client too.
    return {
        "ray_version": installed_version("ray"),
        "client_version": installed_version("nodekeeper-client", "nodekeeper"),
    }
