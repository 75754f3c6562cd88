"""The client package as a wheel, made from the files that this service runs on, so that a head needs no clone."""

import base64
import hashlib
import io
import tomllib
import zipfile
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

import nodekeeper

router = APIRouter(include_in_schema=False)

_PACKAGE = Path(nodekeeper.__file__).parent
_SHIPPED = (".py", ".bash", ".typed")


@cache
def build_wheel() -> tuple[str, bytes]:
    """Its file's name, and its content."""
    # The server's wheel carries the client's project file beside this module; a checkout has it in client/.
    carried = Path(__file__).with_name("client.toml")
    project = tomllib.loads((carried if carried.exists() else _PACKAGE.with_name("pyproject.toml")).read_text())[
        "project"
    ]
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.suffix in _SHIPPED
    }
    # pip passes over a wheel whose version is installed, whatever is in it.
    version = f"{project['version']}+g{hashlib.sha256(repr((project, files)).encode()).hexdigest()[:8]}"
    stem = f"{project['name'].replace('-', '_')}-{version}"
    headers = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {version}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {requirement}" for requirement in project["dependencies"]),
    ]
    about = {
        "METADATA": headers,
        "WHEEL": ["Wheel-Version: 1.0", "Generator: nodekeeper", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", *map(" = ".join, project["scripts"].items())],
    }
    files |= {
        f"{stem}.dist-info/{name}": "".join(f"{line}\n" for line in lines).encode() for name, lines in about.items()
    }
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join([*(_recorded(*file) for file in files.items()), f"{record},,\n"]).encode()
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            # With no dates, so that every replica serves the same bytes.
            (entry := zipfile.ZipInfo(name)).external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", content.getvalue()


def _recorded(name: str, data: bytes) -> str:
    return f"{name},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"


@router.get("/client/")
def index() -> HTMLResponse:
    """For pip's --find-links."""
    name, content = build_wheel()
    return HTMLResponse(f'<!DOCTYPE html><a href="{name}#sha256={hashlib.sha256(content).hexdigest()}">{name}</a>')


@router.get("/client/{asked}")
def wheel(asked: str) -> Response:
    name, content = build_wheel()
    if asked != name:
        raise HTTPException(404)
    return Response(content, media_type="application/octet-stream")
