"""Commands that run or look after the service itself."""

import json
import secrets
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from api.cli.output import fail, say
from api.cli.setup_errors import plain_errors

app = typer.Typer()

ConfigFile = Annotated[
    Path | None, typer.Option(help="The config file. Default: that of `init`, or else none, and clusters are open.")
]
DatabaseUrl = Annotated[str | None, typer.Option(help="Default: that of `init`, or else sqlite:///nodekeeper.db.")]
LogLevel = Annotated[str | None, typer.Option(help="debug, info (the default), warning or error.")]


class Role(StrEnum):
    read = "read"
    write = "write"
    admin = "admin"
    job = "job"
    notify = "notify"


def new_token() -> str:
    return f"nk_{secrets.token_urlsafe(32)}"


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="Default: that of `init`, or else 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Default: that of `init`, or else 8600.")] = None,
    config: ConfigFile = None,
    database_url: DatabaseUrl = None,
    no_workers: Annotated[bool, typer.Option("--no-workers", help="Leave the work to `nodekeeper worker`.")] = False,
    allow_unauthenticated: Annotated[
        bool, typer.Option("--allow-unauthenticated", help="Serve beyond loopback with no token.")
    ] = False,
    tls_cert_file: Annotated[Path | None, typer.Option(help="Serve HTTPS with this certificate.")] = None,
    tls_key_file: Annotated[Path | None, typer.Option(help="The certificate's key.")] = None,
    log_level: LogLevel = None,
) -> None:
    """Migrate the database, serve HTTP and run the workers.

    Each option can also be set in the environment, as NODEKEEPER_HOST and so on. What `init` saved fills in the rest,
    unless --config names another file than the saved one.
    """
    from api.server import run
    from api.settings import read_settings

    with plain_errors():
        settings = read_settings(
            serving=True,
            host=host,
            port=port,
            config=config,
            database_url=database_url,
            no_workers=no_workers or None,
            allow_unauthenticated=allow_unauthenticated or None,
            tls_cert_file=tls_cert_file,
            tls_key_file=tls_key_file,
            log_level=log_level,
        )
        run(settings, http=True)


@app.command()
def worker(config: ConfigFile = None, database_url: DatabaseUrl = None, log_level: LogLevel = None) -> None:
    """Run the workers alone, with no HTTP."""
    from api.server import run
    from api.settings import read_settings

    with plain_errors():
        run(read_settings(config=config, database_url=database_url, log_level=log_level), http=False)


@app.command()
def migrate(database_url: DatabaseUrl = None) -> None:
    """Bring the database to this version's schema."""
    from api.settings import read_settings
    from service.database.engine import Database
    from service.database.migration import migrate as upgrade

    with plain_errors():
        database = Database(read_settings(database_url=database_url).database_url)
        say(f"{database} is at schema revision {upgrade(database)}.")


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(help="The same as --config.")] = None, config: ConfigFile = None
) -> None:
    """Validate the config file."""
    from api.settings import read_settings
    from service.config.loading import config_notes

    with plain_errors():
        settings = read_settings(config=file or config)
        loaded = settings.load_config()
    if settings.config is None:
        say("No config file is named (--config), so the defaults apply: clusters are open, and none has a GCS.")
        return
    for note in config_notes(loaded):
        say(f"note: {note}")
    patterns = [entry for entry in loaded.cluster_patterns.items() if entry[0] not in loaded.clusters]
    for name, cluster in (*loaded.clusters.items(), *patterns):
        if not (cluster.gcs_address or cluster.can_install):
            say(f"{name}: {cluster.mode}, reached only if its head runs the agent")
            continue
        installs = f"installs by {cluster.runner}" if cluster.can_install else "no install commands"
        say(f"{name}: {cluster.mode}, GCS {cluster.gcs_address or 'not set'}, {installs}")
    say(f"{settings.config} is valid.")


@app.command()
def token(
    name: Annotated[str, typer.Option(help="Shown in events and logs as who acted.")] = "operator",
    role: Role = Role.read,
    cluster: Annotated[list[str] | None, typer.Option(help="Limit it to this cluster; repeat for more.")] = None,
    cluster_pattern: Annotated[list[str] | None, typer.Option(help="The same for names like this: 'team-a-*'.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
    save: Annotated[Path | None, typer.Option(help="Put the token in this new file, and print only its entry.")] = None,
) -> None:
    """Make a token, and the config entry that admits it."""
    from service.config.loading import token_digest

    secret = new_token()
    scope = {key: names for key, names in (("clusters", cluster), ("cluster_patterns", cluster_pattern)) if names}
    entry = {"name": name, "role": role.value, **scope, "sha256": token_digest(secret)}
    if save:
        try:
            save.touch(0o600, exist_ok=False)
            save.write_text(secret + "\n")
        except OSError as error:
            fail(f"cannot create {save}: {error.strerror}")
    if as_json:
        print(json.dumps(entry if save else {"token": secret, **entry}))
        return
    if not save:
        say(secret)
        say()
        say("That is the token; it is not shown again. Add this to the config file, and reload with SIGHUP:")
        say()
    say("tokens:")
    say("  - {" + ", ".join(f"{key}: {json.dumps(value)}" for key, value in entry.items()) + "}")


@app.command()
def backup(target: Annotated[Path, typer.Argument(help="A new file.")], database_url: DatabaseUrl = None) -> None:
    """Back up a SQLite database. Safe while the service runs."""
    from api.settings import read_settings
    from service.backup import back_up
    from service.database.engine import Database

    with plain_errors():
        back_up(database := Database(read_settings(database_url=database_url).database_url), target)
    say(f"Backed up {database} to {target}.")


@app.command()
def restored(database_url: DatabaseUrl = None) -> None:
    """Say that the database was put back in a way that leaves no trace, such as from a snapshot of its disk."""
    from api.settings import read_settings
    from service.backup import mark_restored
    from service.database.engine import Database

    with plain_errors():
        mark_restored(database := Database(read_settings(database_url=database_url).database_url))
    say(f"{database} will give out new event numbers, and refuse the cursors of events that it has lost.")


@app.command()
def copy(
    target_url: Annotated[str, typer.Argument(help="The URL of an empty database.")], database_url: DatabaseUrl = None
) -> None:
    """Copy everything to another database, as from SQLite to PostgreSQL."""
    from api.settings import read_settings
    from service.backup import copy_database
    from service.database.engine import Database

    with plain_errors():
        target = Database(target_url)
        copied = copy_database(Database(read_settings(database_url=database_url).database_url), target)
    say(f"Copied {sum(copied.values()):,} rows of {len(copied)} tables to {target}.")


@app.command()
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit at the end; 0 only if every step was seen.")] = False,
    port: Annotated[int | None, typer.Option(help="Default: 8600, or a free port if that is taken.")] = None,
) -> None:
    """Run the service, a local Ray head and Ray's autoscaler, and narrate what happens."""
    from nodekeeper_server.demo.story import run_demo

    raise typer.Exit(run_demo(once, port))
