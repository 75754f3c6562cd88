"""Refuse a `ray up` file that would copy the service's own secrets to workers."""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from service.config.model import Config
from service.errors import SetupError

_FILES_SEARCHED = 20_000
_LONGEST_TOKEN_FILE = 512


def refuse_exposure(config: Config, own_files: Mapping[Path, str]) -> None:
    """`own_files` are those of this process, such as its database, each with what it is."""
    secrets = {**dict(_secret_files(config)), **own_files}
    for section, cluster in config.sections():
        for key, source in cluster.ray_file.sources.items() if cluster.ray_file else ():
            # Ray's token is meant for the workers, and a file may say where it goes.
            if cluster.ray_token_file and source.resolve() == cluster.ray_token_file.resolve():
                continue
            covered = (f"{what} ({path})" for path, what in secrets.items() if _covers(source, path))
            if secret := next(covered, None) or next(_token_files(config, source), None):
                raise SetupError(
                    f"{section}.ray_config: {key} would copy {secret} to every worker; "
                    "mount a folder that holds only what the workers need"
                )


def _secret_files(config: Config) -> Iterator[tuple[Path, str]]:
    for section, cluster in config.sections():
        auth = cluster.ray_file.auth if cluster.ray_file else {}
        key_file = cluster.ssh.key_file or (Path(auth["ssh_private_key"]) if "ssh_private_key" in auth else None)
        if key_file is None and cluster.runner == "ssh":
            yield from ((path, "an SSH key of this user") for path in Path("~/.ssh").expanduser().glob("id_*"))
        files = {
            "the SSH key": key_file,
            "the Ray token": cluster.ray_token_file,
            "the GCS's client key": cluster.gcs_tls.key_file if cluster.gcs_tls else None,
        }
        yield from ((path, f"{what} of {section.partition('.')[2]}") for what, path in files.items() if path)
    yield from ((hook.secret_file, f"the secret of {hook.name}") for hook in config.webhooks if hook.secret_file)


def _covers(source: Path, secret: Path) -> bool:
    """Only the source's own symlink is followed. Symlinks inside it are copied as links, and expose nothing."""
    return secret.resolve().is_relative_to(source.resolve())


def _token_files(config: Config, source: Path) -> Iterator[str]:
    """Our own tokens are known only by their digests, so small files are read."""
    files = source.rglob("*") if source.is_dir() else [source]
    for path in islice(files, _FILES_SEARCHED) if config.tokens else ():
        try:
            small = path.is_file() and path.stat().st_size <= _LONGEST_TOKEN_FILE
            text = path.read_text(encoding="utf-8-sig", errors="replace") if small else ""
        except OSError:
            continue
        if token := config.tokens_by_digest.get(hashlib.sha256(text.strip().encode()).hexdigest()):
            yield f"the token {token.name!r} ({path})"
