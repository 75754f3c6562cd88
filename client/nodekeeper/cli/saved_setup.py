"""The set-up that `nodekeeper init` saved, which every command finds again from any folder."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from nodekeeper import NodekeeperError

INDEX = "setup.json"


@dataclass(frozen=True)
class SavedSetup:
    # Absolute, and so are all the paths below.
    folder: Path
    # The service as nodes and commands reach it.
    host: str
    port: int
    # What the service binds to. It differs from `host` behind a NAT, or if that is a name.
    listen: str

    @property
    def url(self) -> str:
        return f"https://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    @property
    def config_file(self) -> Path:
        return self.folder / "nodekeeper.yaml"

    @property
    def database_file(self) -> Path:
        return self.folder / "nodekeeper.db"

    @property
    def admin_token_file(self) -> Path:
        return self.folder / "admin.token"

    @property
    def head_token_file(self) -> Path:
        return self.folder / "head.token"

    @property
    def ca_file(self) -> Path:
        return self.folder / "ca.crt"

    @property
    def ca_key_file(self) -> Path:
        return self.folder / "ca.key"

    @property
    def cert_file(self) -> Path:
        return self.folder / "service.crt"

    @property
    def key_file(self) -> Path:
        return self.folder / "service.key"

    @property
    def index_file(self) -> Path:
        return self.folder / INDEX

    def index(self) -> str:
        return json.dumps({"host": self.host, "port": self.port, "listen": self.listen}, indent=2) + "\n"

    def admin_token(self) -> str:
        try:
            return self.admin_token_file.read_text(errors="replace").strip()
        except OSError as error:
            detail = f"{self.admin_token_file} cannot be read: {error.strerror}. Put it back, or set NODEKEEPER_TOKEN."
            raise NodekeeperError("invalid_setup", detail) from None

    def is_at(self, url: str) -> bool:
        """Whether the saved tokens and CA belong to this URL. Strict, since a match sends a token there."""
        return url.strip().rstrip("/").lower() == self.url.lower()


def setup_folder() -> Path:
    # Path.expanduser would raise for a container's user who has no home.
    return Path(os.path.expanduser(os.environ.get("NODEKEEPER_HOME") or "~/.nodekeeper")).absolute()  # noqa: PTH111


def saved_setup() -> SavedSetup | None:
    folder = setup_folder()
    # Path.exists would raise if HOME is another user's folder, as it often is under sudo or in a container.
    if not os.path.exists(index := folder / INDEX):  # noqa: PTH110
        return None
    try:
        match json.loads(index.read_bytes()):
            case {"host": str(host), "port": int(port), "listen": str(listen)}:
                return SavedSetup(folder, host, port, listen)
        cause = "it needs a host, a port and an address to listen on"
    except OSError as error:
        cause = str(error.strerror)
    except ValueError as error:
        cause = f"it is not JSON ({error})"
    raise NodekeeperError("invalid_setup", f"{index} cannot be read: {cause}. Mend it, or set NODEKEEPER_HOME.")
