"""Commands that bring a cluster to the service, and take it away."""

import json
import ssl
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nodekeeper.base.service_calls import is_loopback
from nodekeeper.cli.output import fail, progress
from nodekeeper.cli.saved_setup import saved_setup
from nodekeeper_server.cli.files import replace_file
from nodekeeper_server.cli.setup_errors import plain_errors

if TYPE_CHECKING:
    from nodekeeper_server.attach.editing import Changes


_CLOUDS = ("aws", "gcp", "azure", "none")
_FILE_HELP = "FILE: A `ray up` file, or a manifest of KubeRay's. `-` is the standard input."
_write_option = click.option("--write", is_flag=True, help="Edit the file, instead of printing the result.")
_ray_name_option = click.option("--cluster-name", help="If you gave `ray up` that flag, the same.")
_PIPE = Path("-")


@click.command(epilog=_FILE_HELP)
@click.argument("file", type=Path)
@click.option(
    "--url",
    envvar="NODEKEEPER_URL",
    show_envvar=True,
    help="The service, as the head reaches it. Default: as before, or init's.",
)
@_write_option
@click.option("--cluster", help="Its name in Nodekeeper. Default: Ray's name for it.")
@click.option("--token-file", type=Path, help="For `ray up`: holds a token with the role write.")
@click.option("--secret", help="For Kubernetes: the token's Secret. Default: nodekeeper.")
@click.option("--ca-file", type=Path, help="The certificate of the service's private CA.")
@click.option(
    "--cloud",
    type=click.Choice(_CLOUDS, case_sensitive=False),
    help="Whose notices workers watch for. Default: the provider's.",
)
@click.option("--metadata-url", help="Where they find them, if not at the usual address.")
def attach(
    file: Path,
    url: str | None,
    write: bool,
    cluster: str | None,
    token_file: Path | None,
    secret: str | None,
    ca_file: Path | None,
    cloud: str | None,
    metadata_url: str | None,
) -> None:
    """Make a cluster's file start Nodekeeper's agent. Your own commands and comments stay. Safe to repeat."""
    from nodekeeper_server.attach import kuberay, ray_up
    from nodekeeper_server.attach.editing import edit_text
    from nodekeeper_server.attach.options import AttachOptions, attached_url, clean_url

    def options_for(document: Any, changes: "Changes") -> AttachOptions:
        """What an earlier `attach` was given is not replaced by a default."""
        earlier, written = attached_url(document), json.dumps(document, default=str)
        if not (service := url or earlier or (saved and saved.url)):
            fail("name the service with --url, or set one up with `nodekeeper init`", 2)
        options = AttachOptions(service, cluster and cluster.strip(), token_file, secret, ca_file, cloud, where)
        has_token = any(mount in written for mount in ray_up.TOKEN_MOUNTS)
        if saved and saved.is_at(service):
            if not (ca_file or (earlier == service and "--ca-file" in written)):
                options = replace(options, ca_file=_from_home(saved.ca_file))
            if not (token_file or (earlier == service and has_token)) and ray_up.is_ray_up_file(document):
                options = replace(options, token_file=_from_home(saved.head_token_file))
        if has_token and earlier not in (None, service) and not options.token_file:
            fail(f"the file has the token for {earlier}; give --token-file, or it would be sent to {service}", 2)
        if is_loopback(options.host):
            changes.notes.append(f"on the head, {options.host} is the head itself; is that where the service runs?")
        return options

    def edit(document: Any, changes: "Changes") -> bool:
        if kuberay.is_manifest(document):
            kuberay.attach_manifest(document, changes, options_for(document, changes))
        elif ray_up.is_ray_up_file(document):
            ray_up.attach_ray_up(document, changes, options_for(document, changes))
        else:
            return False
        return True

    saved = saved_setup()
    with plain_errors():
        url, where = url and clean_url(url, "--url"), metadata_url and clean_url(metadata_url, "--metadata-url")
        _check_files(token_file, ca_file)
        text, changes = edit_text(_read(file, write), _name(file), edit)
    _deliver(file, write, text, changes, "attached", "is attached already")


@click.command(epilog=_FILE_HELP)
@click.argument("file", type=Path)
@_write_option
@click.option("--now", is_flag=True, help="For `ray up`: also detach the running cluster. That ends no job.")
@_ray_name_option
def detach(file: Path, write: bool, now: bool, cluster_name: str | None) -> None:
    """Undo `attach`. What you have changed in the file since then stays."""
    from nodekeeper_server.attach.running_head import detach_head
    from nodekeeper_server.attach.undoing import detach_text

    if now and not write:
        fail("--now needs --write, or the next `ray up` would attach the cluster again", 2)
    with plain_errors():
        text, changes = detach_text(_read(file, write), _name(file))
        if now:
            detach_head(file, cluster_name)
        elif changes.made:
            changes.notes.append(
                "a running cluster stays attached. For `ray up`, run this with --write --now; on KubeRay, run "
                "`nodekeeper-autoscaler --leave` in the head's container `autoscaler`. Neither ends a job"
            )
    _deliver(file, write, text, changes, "detached", "is not attached")


@click.command(epilog="FILE: The attached `ray up` file.")
@click.argument("file", type=Path)
@_ray_name_option
def upgrade(file: Path, cluster_name: str | None) -> None:
    """Give a running head the service's version of the agent, and start that. It ends no job."""
    from nodekeeper_server.attach.running_head import upgrade_head

    with plain_errors():
        upgrade_head(file, cluster_name)


def _name(file: Path) -> str:
    return "The input" if file == _PIPE else str(file)


def _read(file: Path, write: bool) -> str:
    from service.config.yaml_text import read_text

    if file == _PIPE and write:
        fail("--write needs a file; the result for `-` is printed", 2)
    return read_text(Path("/dev/stdin") if file == _PIPE else file)


def _from_home(path: Path) -> Path:
    """Write the path with `~`, so that the file also works for a colleague who has a copy of the folder."""
    return Path("~", path.relative_to(Path.home())) if path.is_relative_to(Path.home()) else path


def _deliver(file: Path, write: bool, text: str, changes: "Changes", done: str, unchanged: str) -> None:
    # Helm pipes every rendered document through, so piped input without a cluster is no error.
    if not changes.known and file != _PIPE:
        fail(f"{file} is neither a `ray up` file nor a RayCluster, RayJob, RayCronJob or RayService")
    if not write:
        sys.stdout.buffer.write(text.encode())
    elif changes.made:
        try:
            replace_file(file.resolve(), text.encode(), file.stat().st_mode & 0o777)
        except OSError as error:
            fail(f"cannot write {file}: {error.strerror}")
    for line in (*changes.made, *(f"note: {note}" for note in dict.fromkeys(changes.notes))):
        progress(line)
    if not changes.known:
        progress("The input has no cluster of Ray's; nothing was changed.")
    elif not changes.made:
        progress(f"{_name(file)} {unchanged}; nothing was changed.")
    elif file != _PIPE:
        progress(f"{file} is {done}." if write else f"{file} itself is unchanged; --write edits it.")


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
