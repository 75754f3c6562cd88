"""Commands that bring a cluster to the service, and take it away."""

import os
import ssl
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from api.cli.connection import Token, Url, connect
from api.cli.output import fail, progress, say

app = typer.Typer()


class Cloud(StrEnum):
    aws = "aws"
    gcp = "gcp"
    azure = "azure"
    none = "none"


@app.command()
def attach(
    file: Annotated[Path, typer.Argument(help="A `ray up` file, or a RayCluster, RayJob or RayService.")],
    url: Annotated[str, typer.Option(envvar="NODEKEEPER_URL", help="The service, as the cluster's head reaches it.")],
    write: Annotated[bool, typer.Option("--write", help="Edit the file, instead of printing the result.")] = False,
    cluster: Annotated[str | None, typer.Option(help="Its name in Nodekeeper. Default: Ray's name for it.")] = None,
    token_file: Annotated[Path | None, typer.Option(help="For `ray up`: holds a token with the role write.")] = None,
    secret: Annotated[str | None, typer.Option(help="For Kubernetes: the token's Secret. Default: nodekeeper.")] = None,
    ca_file: Annotated[Path | None, typer.Option(help="The certificate of the service's private CA.")] = None,
    cloud: Annotated[
        Cloud | None,
        typer.Option(case_sensitive=False, help="Whose notices workers watch for. Default: the provider's."),
    ] = None,
    metadata_url: Annotated[str | None, typer.Option(help="Where they find them, if not at the usual address.")] = None,
) -> None:
    """Make a cluster's file start Nodekeeper's agent. Your own commands and comments stay. Safe to repeat."""
    from api.access import is_loopback
    from api.attach import kuberay, ray_up
    from api.attach.editing import Changes, edit_file
    from api.attach.wishes import Wishes, clean_url
    from service.errors import SetupError

    def edit(document: Any, changes: Changes) -> bool:
        if kuberay.is_manifest(document):
            kuberay.attach_manifest(document, changes, wishes)
        elif ray_up.is_ray_up_file(document):
            ray_up.attach_ray_up(document, changes, wishes)
        else:
            return False
        return True

    _check_files(token_file, ca_file)
    try:
        elsewhere = metadata_url and clean_url(metadata_url, "--metadata-url")
        name = cluster and cluster.strip()
        wishes = Wishes(clean_url(url, "--url"), name, token_file, secret, ca_file, cloud and cloud.value, elsewhere)
        text, changes = edit_file(file, edit)
    except SetupError as error:
        fail(str(error))
    if is_loopback(wishes.host):
        changes.notes.append(f"on the head, {wishes.host} is the head itself; is that where the service runs?")
    if not write:
        sys.stdout.buffer.write(text.encode())
    elif changes.made:
        _replace(file, text)
    for line in (*changes.made, *(f"note: {note}" for note in dict.fromkeys(changes.notes))):
        progress(line)
    if not changes.made:
        progress(f"{file} is attached already; nothing was changed.")
    else:
        progress(f"{file} is attached." if write else f"{file} itself is unchanged; --write edits it.")


def _check_files(token_file: Path | None, ca_file: Path | None) -> None:
    if token_file and not token_file.expanduser().is_file():
        fail(f"--token-file: there is no file {token_file}; `nodekeeper token --role write --save FILE` makes one")
    if ca_file:
        try:
            ssl.create_default_context(cafile=ca_file.expanduser())
        except OSError as error:
            fail(f"--ca-file: {ca_file} is not a readable certificate: {error.strerror}")
        if b"PRIVATE KEY" in ca_file.expanduser().read_bytes():
            fail(f"--ca-file: {ca_file} also holds a private key, which would be copied to every node")


def _replace(file: Path, text: str) -> None:
    """In one step, so that a full disk cannot leave half a file."""
    real = file.resolve()
    draft = real.with_name(f".{real.name}.{os.getpid()}")
    try:
        draft.touch(real.stat().st_mode & 0o777, exist_ok=False)
        draft.write_bytes(text.encode())
        draft.replace(real)
    except OSError as error:
        draft.unlink(missing_ok=True)
        fail(f"cannot write {file}: {error.strerror}")


@app.command()
def remove(
    cluster: Annotated[str, typer.Argument(help="Its name.")],
    force: Annotated[bool, typer.Option("--force", help="Even if it has live instances.")] = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Remove a cluster and all of its records. No machine is ended."""
    connect(url, cluster or fail("name the cluster", 2), token).delete_cluster(force=force)
    say(f"Removed {cluster}.")
