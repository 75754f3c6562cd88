"""Make what a first service needs, in the folder where every command looks for it."""

import ipaddress
import json
import os
import re
import socket
import stat
from contextlib import suppress
from pathlib import Path

import click

from nodekeeper.cli.output import fail, progress, say
from nodekeeper.cli.saved_setup import SavedSetup, saved_setup, setup_folder
from nodekeeper_server.cli.files import replace_file
from nodekeeper_server.cli.serving import new_token

_USUAL_PORT = 8600
_HOST_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9][a-z0-9-]{0,62}\.)*(?!\d+$)[a-z0-9][a-z0-9-]{0,62}")
_CONFIG = """\
# After a change, run `nodekeeper check`, and send the service SIGHUP.
cluster_patterns:
{sections}
# Only digests are kept here. `nodekeeper token` makes another token, and its entry.
tokens:
  - {{name: admin, role: admin, sha256: "{admin}"}}
  - {{name: heads, role: write, cluster_patterns: {patterns}, sha256: "{heads}"}}
"""
_SECTION = """\
  {pattern}:
    mode: active  # With `observe`, the service only records.
"""


@click.command()
@click.option("--host", help="This machine's address or name, as nodes reach it.")
@click.option("--port", type=click.IntRange(1, 65535), help="Default: 8600.")
@click.option(
    "--cluster-pattern", multiple=True, help="Accept only clusters with names like this: 'team-a-*'. Default: any."
)
@click.option("--renew", is_flag=True, help="Replace only the service's certificate, and any --host or --port.")
def init(host: str | None, port: int | None, cluster_pattern: tuple[str, ...], renew: bool) -> None:
    """Make the certificate, tokens and config for a first service. Other commands then find them by themselves.

    They go into ~/.nodekeeper, or the folder that NODEKEEPER_HOME names. Safe to repeat.
    """
    host, saved = None if host is None else _clean_host(host), saved_setup()
    patterns = list(dict.fromkeys(pattern.strip() for pattern in cluster_pattern or ()))
    if not all(pattern and pattern.isprintable() for pattern in patterns):
        fail("--cluster-pattern: give a name, or a pattern such as 'team-a-*'", 2)
    if saved is None:
        if renew:
            fail(f"--renew: {setup_folder()} holds no set-up; `nodekeeper init --host ADDRESS` makes one")
        host = host or fail("--host: give this machine's address, as your clusters' nodes reach it", 2)
        setup = SavedSetup(setup_folder(), host, port or _USUAL_PORT, _listen_address(host))
        _create(setup, patterns or ["*"])
        _describe(setup)
    else:
        listen = saved.listen if host in (None, saved.host) else _listen_address(host)
        setup = SavedSetup(saved.folder, host or saved.host, port or saved.port, listen)
        if renew:
            _renew(saved, setup)
        elif setup == saved:
            say(f"{saved.folder} is set up already, for {saved.url}; nothing was changed.")
        else:
            fail(f"{saved.folder} is set up already, for {saved.url}. To move it to {setup.url}, add --renew")
        if patterns:
            progress(f"note: --cluster-pattern is for a new set-up; edit {saved.config_file} instead")
    for note in _notes(setup):
        progress(f"note: {note}")


def _clean_host(text: str) -> str:
    host = text.strip().lower().strip("[]").removesuffix(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if _HOST_NAME.fullmatch(host):
            return host
        fail(f"--host: {text!r} is no address or name; give one such as 10.0.0.2, with no scheme and no port", 2)
    if address.is_unspecified or address.is_multicast or "%" in host:
        fail(f"--host: no node can call {host}; give the address at which they reach this machine", 2)
    return str(address)


def _listen_address(host: str) -> str:
    """A name may resolve to loopback here and not on the nodes, and a NAT's address cannot be bound."""
    if host == "localhost":
        return "127.0.0.1"
    family, everywhere = (socket.AF_INET6, "::") if ":" in host else (socket.AF_INET, "0.0.0.0")
    with suppress(ValueError, OSError), socket.socket(family) as probe:
        probe.bind((str(ipaddress.ip_address(host)), 0))
        return host
    return everywhere


def _create(setup: SavedSetup, patterns: list[str]) -> None:
    from nodekeeper_server import certificates
    from service.config.loading import token_digest

    admin, heads, ca_key, key = new_token(), new_token(), certificates.new_key(), certificates.new_key()
    ca = certificates.new_ca(ca_key)
    config = _CONFIG.format(
        sections="".join(_SECTION.format(pattern=json.dumps(pattern, ensure_ascii=False)) for pattern in patterns),
        patterns=json.dumps(patterns, ensure_ascii=False),
        admin=token_digest(admin),
        heads=token_digest(heads),
    )
    files = {
        setup.ca_file: ca,
        setup.ca_key_file: ca_key,
        setup.cert_file: certificates.new_service_certificate([setup.host], key, ca, ca_key),
        setup.key_file: key,
        setup.admin_token_file: f"{admin}\n".encode(),
        setup.head_token_file: f"{heads}\n".encode(),
        setup.config_file: config.encode(),
        # Made here, since SQLite would let every user read it. One that is there already is kept, and used.
        **({} if os.path.lexists(setup.database_file) else {setup.database_file: b""}),
        # Last, since it tells other commands that the rest is there.
        setup.index_file: setup.index().encode(),
    }
    if taken := [path.name for path in files if os.path.lexists(path)]:
        fail(f"{setup.folder} already holds {', '.join(taken)}. Move that away, or set NODEKEEPER_HOME to a new folder")
    made: list[Path] = []
    try:
        setup.folder.mkdir(0o700, parents=True, exist_ok=True)
        if setup.folder.stat().st_mode & stat.S_IWOTH:
            fail(f"every user may write to {setup.folder}; set NODEKEEPER_HOME to a folder of your own")
        for path, content in files.items():
            path.touch(0o644 if path.suffix == ".crt" else 0o600, exist_ok=False)
            made.append(path)
            path.write_bytes(content)
    except OSError as error:
        for path in made:
            path.unlink()
        fail(f"cannot write to {setup.folder}: {error.strerror}")


def _renew(old: SavedSetup, new: SavedSetup) -> None:
    """Keep the CA and the old host names, so that attached heads accept the new certificate unchanged."""
    from nodekeeper_server import certificates

    earlier: list[str] = []
    with suppress(OSError, ValueError):
        earlier = certificates.hosts_of(old.cert_file.read_bytes())
    try:
        key, ca, ca_key = (path.read_bytes() for path in (old.key_file, old.ca_file, old.ca_key_file))
        certificate = certificates.new_service_certificate([new.host, *earlier], key, ca, ca_key)
        replace_file(new.cert_file, certificate, 0o644)
        replace_file(new.index_file, new.index().encode(), 0o600)
    except (OSError, ValueError) as error:
        fail(f"cannot renew the certificate in {old.folder}: {error}")
    say(f"Renewed the certificate for {new.url}. Restart `nodekeeper serve` to use it.")
    if new.url != old.url:
        say(f"Clusters that were attached to {old.url} need `nodekeeper attach --url {new.url}`.")


def _describe(setup: SavedSetup) -> None:
    say(f"Set up a service for {setup.url} in {setup.folder}:")
    for path, what in (
        (setup.config_file, "its config"),
        (setup.admin_token_file, "your token, which commands use and the dashboard asks for"),
        (setup.head_token_file, "the token that `nodekeeper attach` gives to heads"),
        (setup.ca_file, "the certificate by which they trust the service"),
    ):
        say(f"  {path.name:<17}{what}")
    say("For prices, name your cloud's catalog in the config, as docs/how-to/costs.md shows.")
    say("Start it with `nodekeeper serve`.")
    if Path("nodekeeper.db").exists() and Path("nodekeeper.db").resolve() != setup.database_file.resolve():
        progress(f"note: the service will use {setup.database_file}, and not the nodekeeper.db of this folder")


def _notes(setup: SavedSetup) -> list[str]:
    notes = []
    if setup.listen in ("0.0.0.0", "::"):
        notes.append(f"{setup.host} is not one of this machine's own addresses, so the service listens on all of them")
    if setup.listen.startswith(("127.", "::1")):
        notes.append(f"only this machine can reach {setup.host}, so no other can be a head")
    settings = ("URL", "TOKEN", "CA_FILE", "HOST", "PORT", "CONFIG", "DATABASE_URL", "TLS_CERT_FILE", "TLS_KEY_FILE")
    if overriding := [name for key in settings if os.environ.get(name := f"NODEKEEPER_{key}")]:
        notes.append(f"this shell's variables win over the set-up; run `unset {' '.join(overriding)}`")
    return notes
