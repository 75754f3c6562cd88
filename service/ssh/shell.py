"""Run commands over SSH."""

import asyncio
import getpass
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from nodekeeper.executor.runners.shell import Channel, NotReady, ShellError

with warnings.catch_warnings():
    # asyncssh names key types that its crypto library has deprecated, which is no concern of an operator's.
    warnings.simplefilter("ignore")
    import asyncssh

_CONNECT_SECONDS = 30


@dataclass(frozen=True)
class Login:
    host: str
    port: int
    user: str | None
    key_file: Path | None
    proxy_command: str | None

    @property
    def user_name(self) -> str:
        return self.user or getpass.getuser()


class _SshChannel:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes]) -> None:
        self._process = process

    async def read(self) -> bytes:
        try:
            return await self._process.stdout.read(65_536)
        except (asyncssh.Error, OSError):
            return b""

    def write(self, data: bytes) -> None:
        with suppress(asyncssh.Error, OSError):
            self._process.stdin.write(data)

    def write_eof(self) -> None:
        with suppress(asyncssh.Error, OSError):
            self._process.stdin.write_eof()

    def close(self) -> None:
        self._process.close()


class SshShell:
    def __init__(self, connection: asyncssh.SSHClientConnection, login: Login) -> None:
        self._connection = connection
        self._login = login
        key = connection.get_server_host_key()
        assert key is not None
        self.host_key = key.export_public_key().decode().strip()

    async def open(self, command: str) -> Channel:
        try:
            # No terminal: with one, `ray start` returns 0 and the node then dies.
            process = await self._connection.create_process(
                command, encoding=None, stderr=asyncssh.STDOUT, request_pty=False, window=2**18
            )
        except (asyncssh.Error, OSError) as error:
            raise ShellError("connection_lost", f"SSH could not run a command: {error}.", transient=True) from None
        return _SshChannel(process)

    @contextmanager
    def rsync_target(self, path: str) -> Iterator[list[str]]:
        """rsync needs OpenSSH's client, which is held to the host key that this connection checked."""
        login = self._login
        with tempfile.TemporaryDirectory(prefix="nodekeeper-") as name:
            folder = Path(name)
            (folder / "known_hosts").write_text(f"node {self.host_key}\n")
            lines = [
                f"HostName {login.host}",
                f"Port {login.port}",
                f'User "{login.user_name}"',
                "HostKeyAlias node",
                f'UserKnownHostsFile "{folder / "known_hosts"}"',
                "StrictHostKeyChecking yes",
                "BatchMode yes",
            ]
            if login.key_file:
                lines += [f'IdentityFile "{str(login.key_file).replace("%", "%%")}"', "IdentitiesOnly yes"]
            if login.proxy_command:
                lines.append(f"ProxyCommand {login.proxy_command.replace('%', '%%')}")
            (folder / "config").write_text("\n".join(lines) + "\n")
            yield ["--rsh", f'ssh -F "{folder / "config"}"', f"node:{path}"]

    def close(self) -> None:
        self._connection.close()


@lru_cache(maxsize=64)
def _private_key(path: Path, _modified: float) -> asyncssh.SSHKey:
    return asyncssh.import_private_key(path.read_text(encoding="utf-8-sig").strip() + "\n")


def host_key_changed(login: Login) -> ShellError:
    return ShellError(
        "host_key_mismatch",
        f"{login.host} does not have the host key that was pinned for this cloud instance. If the machine "
        "was rebuilt, DELETE its host-keys entry and retry.",
    )


async def open_ssh(login: Login, pinned_key: str | None) -> SshShell:
    options: dict[str, Any] = {}
    if login.key_file:
        try:
            options.update(client_keys=[_private_key(login.key_file, login.key_file.stat().st_mtime)], agent_path=None)
        except (OSError, ValueError):
            message = f"ssh.key_file: {login.key_file} is not a readable private key without a passphrase."
            raise ShellError("not_configured", message) from None
    if login.proxy_command:
        options["proxy_command"] = ["sh", "-c", login.proxy_command]
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            connection = await asyncssh.connect(
                login.host,
                login.port,
                username=login.user_name,
                known_hosts=([asyncssh.import_public_key(pinned_key)], [], []) if pinned_key else None,
                config=None,
                gss_host=None,
                x509_trusted_certs=None,
                keepalive_interval=10,
                **options,
            )
    except asyncssh.HostKeyNotVerifiable:
        raise host_key_changed(login) from None
    except asyncssh.PermissionDenied:
        # A booting machine may accept connections a little before it has been given our key.
        message = f"{login.host} refused the login as {login.user_name}; check ssh.user and ssh.key_file."
        raise ShellError("ssh_login_refused", message, transient=True) from None
    except (OSError, asyncssh.ConnectionLost):
        raise NotReady(f"Waiting for SSH on {login.host}, port {login.port}.") from None
    except asyncssh.Error as error:
        if pinned_key and "host key" in error.reason:
            raise host_key_changed(login) from None
        raise ShellError("ssh_failed", f"SSH to {login.host} failed: {error.reason}.", transient=True) from None
    return SshShell(connection, login)
