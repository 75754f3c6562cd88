"""How to reach one cluster. These values are given where the executor runs: no message ever carries them."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from service.seam.claims import Failed
from service.secret_files import read_secret

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


@dataclass(frozen=True)
class Tls:
    ca_file: Path | None
    cert_file: Path | None
    key_file: Path | None
    server_name: str | None


@dataclass(frozen=True)
class GcsAccess:
    address: str
    token_file: Path | None = None
    tls: Tls | None = None

    def token(self) -> str | None:
        return read_secret(self.token_file) if self.token_file else None


@dataclass(frozen=True)
class SshAccess:
    user: str | None
    key_file: Path | None
    port: int
    allowed_networks: list[Network]
    proxy_command: str | None
    # Whether the proxy finds a machine by its cloud id, and not by its address.
    by_machine_id: bool


@dataclass(frozen=True)
class RaySteps:
    """A `ray up` file, for Ray's own installer."""

    autoscaling_config: Any
    ssh_user: str
    node_types: frozenset[str]
    # Types that only the installer on the head can do, and why.
    impossible: dict[str, str]


@dataclass(frozen=True)
class InstallSteps:
    commands: list[str]
    commands_by_type: dict[str, list[str]]
    ray: RaySteps | None
    max_attempts: int
    retry_interval_seconds: float
    timeout_seconds: float
    join_timeout_seconds: float

    def commands_for(self, node_type: str) -> list[str]:
        return self.commands_by_type.get(node_type) or self.commands


@dataclass(frozen=True)
class Access:
    cluster: str
    gcs: GcsAccess | None
    head_address: str
    # None runs commands on this machine.
    ssh: SshAccess | None
    python: str | None
    install: InstallSteps
    # To be masked in output.
    secrets: list[str]
    secret_files: list[Path]

    def lacks(self, key: str) -> Failed:
        return Failed("not_configured", f"Set clusters.{self.cluster}.{key} in the config file.")
