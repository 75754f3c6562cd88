"""The client package as a wheel, built from the files that this service runs on, so that a head needs no clone."""

import hashlib
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse
from hatchling.builders.wheel import WheelBuilder

import nodekeeper

router = APIRouter(include_in_schema=False)

_PACKAGE = Path(nodekeeper.__file__).parent
_SHIPPED = (".py", ".bash", ".typed")


@cache
def build_wheel() -> tuple[str, bytes]:
    """Its file's name, and its content. hatchling writes fixed dates, so every replica serves the same bytes."""
    client = distribution("nodekeeper-client")
    project = {
        "name": client.name,
        "requires-python": client.metadata["Requires-Python"],
        "dependencies": client.requires,
        "scripts": {script.name: script.value for script in client.entry_points},
    }
    paths = sorted(path for path in _PACKAGE.rglob("*") if path.suffix in _SHIPPED)
    names = {str(path): path.relative_to(_PACKAGE.parent).as_posix() for path in paths}
    # pip passes over a wheel whose version is installed, whatever is in it. So the version has a digest of the code.
    digest = hashlib.sha256(repr((project, list(names.values()), [path.read_bytes() for path in paths])).encode())
    project["version"] = f"{client.version.partition('+')[0]}+g{digest.hexdigest()[:8]}"
    config = {"project": project, "tool": {"hatch": {"build": {"targets": {"wheel": {"force-include": names}}}}}}
    with TemporaryDirectory() as folder:
        (built,) = map(Path, WheelBuilder(folder, config=config).build(directory=folder, versions=["standard"]))
        return built.name, built.read_bytes()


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
