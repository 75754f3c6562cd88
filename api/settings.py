"""How this process runs. Each setting is a flag, or NODEKEEPER_ and its name in the environment."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FilePath, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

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

    def load_config(self) -> Config:
        url = parse_url(self.database_url)
        own_files = {Path(url.database or ""): "the database"} if url.get_backend_name() == "sqlite" else {}
        if tls_key := self.tls_key_file or self.tls_cert_file:
            own_files[tls_key] = "the TLS key"
        return load_config(self.config, self.token.get_secret_value().strip() if self.token else None, own_files)


def read_settings(**flags: Any) -> Settings:
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise SetupError(f"--{name.replace('_', '-')} (NODEKEEPER_{name.upper()}): {explain(first)}") from None
