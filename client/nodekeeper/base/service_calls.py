"""Constants and versions for calling the service. This must be importable without httpx."""

from importlib import metadata

DEFAULT_URL = "http://127.0.0.1:8600"
# Its value is the name of Ray's session, this separator, and the head's secret.
HEAD_HEADER, SECRET_FOLLOWS = "Nodekeeper-Head", "#"


def installed_version(name: str) -> "str | None":
    return next((package.version for package in metadata.distributions(name=name)), None)


def versions() -> "dict[str, str | None]":
    return {"ray_version": installed_version("ray"), "client_version": installed_version("nodekeeper-client")}
