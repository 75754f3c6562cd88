"""How this process runs. Each setting is a flag, else NODEKEEPER_ and its name in the environment, else as saved."""

import socket
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FilePath, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict
from sqlalchemy import URL

from nodekeeper.cli.saved_setup import SavedSetup, saved_setup
from service.config.loading import load_config
from service.config.model import Config
from service.database.engine import parse_url
from service.errors import SetupError, explain


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NODEKEEPER_", env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(8600, ge=0, le=65535)
    config: Path | None = None
    database_url: str = "sqlite:///nodekeeper.db"
    no_workers: bool = False
    allow_unauthenticated: bool = False
    tls_cert_file: FilePath | None = None
    tls_key_file: FilePath | None = None
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    # Not a flag, since a command line is visible to every user of the machine.
    token: SecretStr | None = None

    @property
    def url(self) -> str:
        """The best guess at where people reach this service."""
        if (setup := saved_setup()) and self.config == setup.config_file and self.port == setup.port:
            return setup.url
        host = socket.gethostname() if (host := self.host.strip("[]")) in ("0.0.0.0", "::") else host
        return f"{'https' if self.tls_cert_file else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}"

    def load_config(self) -> Config:
        url = parse_url(self.database_url)
        own_files = {Path(url.database or ""): "the database"} if url.get_backend_name() == "sqlite" else {}
        if tls_key := self.tls_key_file or self.tls_cert_file:
            own_files[tls_key] = "the TLS key"
        return load_config(self.config, self.token.get_secret_value().strip() if self.token else None, own_files)


def read_settings(*, serving: bool = False, **flags: Any) -> Settings:
    """Only a process that is `serving` needs the saved certificate."""
    given = {name: value for name, value in flags.items() if value is not None}
    settings = _validated(given)
    setup = saved_setup()
    # Another config is another service, such as the demo's, which must not share the saved one's database.
    if setup is None or (settings.config and settings.config.resolve() != setup.config_file.resolve()):
        return settings
    saved = _saved_values(setup, with_tls=serving and not (settings.tls_cert_file or settings.tls_key_file))
    return settings.model_copy(update={key: saved[key] for key in saved.keys() - settings.model_fields_set})


def _saved_values(setup: SavedSetup, *, with_tls: bool) -> dict[str, Any]:
    tls = {"tls_cert_file": setup.cert_file, "tls_key_file": setup.key_file} if with_tls else {}
    for path in tls.values():
        if not path.is_file():
            raise SetupError(f"{path} is missing; put it back, or give --tls-cert-file and --tls-key-file")
    database_url = URL.create("sqlite", database=str(setup.database_file)).render_as_string()
    return {"host": setup.listen, "port": setup.port, "config": setup.config_file, "database_url": database_url, **tls}


def _validated(flags: dict[str, Any]) -> Settings:
    try:
        return Settings(**flags)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise SetupError(f"--{name.replace('_', '-')} (NODEKEEPER_{name.upper()}): {explain(first)}") from None
