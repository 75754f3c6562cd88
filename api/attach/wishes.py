"""What the user asked for, and the shell commands that both kinds of file share."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from service.errors import SetupError

WHEELS = "~/.nodekeeper-client"
_BRIEFLY = "-q --retries 1 --timeout 5"


@dataclass(frozen=True)
class Wishes:
    url: str
    cluster: str | None = None
    token_file: Path | None = None
    secret: str | None = None
    ca_file: Path | None = None
    cloud: str | None = None
    metadata_url: str | None = None

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    def fetch_client(self, ca_file: str | None, folder: str = WHEELS) -> str:
        """From the service alone: an index may have a stranger's package of that name."""
        parts = urlsplit(self.url)
        trust = (
            f"--trusted-host {shlex.quote(parts.netloc)} "
            if parts.scheme == "http"
            else f"--cert {ca_file} " * bool(ca_file)
        )
        source = shlex.quote(f"{self.url}/client/")
        return f"pip download {_BRIEFLY} --no-index --no-deps {trust}-f {source} -d {folder} nodekeeper-client"

    def watch(self, cloud: str) -> str:
        elsewhere = ["--metadata-url", self.metadata_url] if self.metadata_url else []
        return shlex.join(["nodekeeper-watch", "--detach", "--cloud", cloud, *elsewhere])


def install_client(folder: str = WHEELS) -> str:
    return f'pip install -q "$(ls -v {folder}/*.whl | tail -n 1)"'


def clean_url(text: str, flag: str) -> str:
    url = text.strip().rstrip("/")
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        readable = parts.hostname and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        readable = False
    if not readable or parts.scheme not in ("http", "https") or parts.query or parts.fragment:
        raise SetupError(f"{flag}: give an address such as https://nodekeeper.example.com:8600")
    if parts.username is not None:
        raise SetupError(f"{flag}: a password in the address would be written to the file; use a token")
    return parts.geturl()
