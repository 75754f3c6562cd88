"""Open a shell on a machine with the cluster's runner, within its networks and its pinned host keys."""

import asyncio
import ipaddress
import re
import socket
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from nodekeeper.executor.runners.local import LocalShell
from nodekeeper.executor.runners.shell import NotReady, Shell, ShellError
from service.ssh.rules import Network, address_allowed
from service.ssh.shell import Login, host_key_changed, open_ssh


@dataclass(frozen=True)
class SshAccess:
    user: str | None
    key_file: Path | None
    port: int
    allowed_networks: list[Network]
    proxy_command: str | None
    # Whether the proxy finds a machine by its cloud id, and not by its address.
    by_machine_id: bool


class HostKeys(Protocol):
    async def pinned(self, machine: str) -> str | None: ...

    async def pin(self, machine: str, key: str) -> bool:
        """False if another worker pinned a different key first."""


async def connect(ssh: SshAccess | None, host_keys: HostKeys, address: str | None, machine: str) -> Shell:
    """Without `ssh`, commands run on this machine."""
    if ssh is None:
        return LocalShell()
    login = await _login(ssh, address, machine)
    pinned = await host_keys.pinned(machine)
    shell = await open_ssh(login, pinned)
    try:
        if pinned is None and not await host_keys.pin(machine, shell.host_key):
            raise host_key_changed(login)
    except BaseException:
        shell.close()
        raise
    return shell


async def _login(ssh: SshAccess, address: str | None, machine: str) -> Login:
    if ssh.by_machine_id:
        # The id goes into the proxy's command line.
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", machine):
            raise ShellError("address_not_allowed", "With ssh_proxy_use_node_id, the cloud id must be a host name.")
        host = machine
    else:
        host = await _allowed_host(ssh, address)
    login = Login(host, ssh.port, ssh.user, ssh.key_file, None)
    if ssh.proxy_command:
        values = {"h": host, "n": host, "p": str(login.port), "r": login.user_name, "%": "%"}
        return replace(login, proxy_command=re.sub(r"%([hnpr%])", lambda m: values[m[1]], ssh.proxy_command))
    return login


async def _allowed_host(ssh: SshAccess, address: str | None) -> str:
    """Resolve once and connect to the result, so that a name cannot change between check and use."""
    if not address:
        raise ShellError("address_missing", "SSH needs the node's `address`; send it with one of its updates.")
    try:
        candidates = [str(ipaddress.ip_address(address))]
    except ValueError:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(address, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise NotReady(f"Waiting for the name {address} to resolve.") from None
        candidates = sorted({str(entry[4][0]) for entry in found}, key=lambda ip: (":" in ip, ip))
    for candidate in candidates:
        if address_allowed(candidate, ssh.allowed_networks):
            return candidate
    raise ShellError(
        "address_not_allowed",
        f"{address} is outside ssh.allowed_networks, or is link-local, which is never allowed.",
    )
