"""Build the server's wheel and the client's, to be installed together where there is no clone.

The server's asks for exactly this build of the client. Its version has a `+`, which PyPI refuses, so pip cannot take a
stranger's package of that name in its place.
"""

import os
import sys
from pathlib import Path

from hatchling.build import build_wheel as build_project

from api.client_wheel import build_wheel

if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for earlier in folder.glob("nodekeeper*.whl"):
        earlier.unlink()
    name, content = build_wheel()
    (folder / name).write_bytes(content)
    os.environ["NODEKEEPER_CLIENT_PIN"] = f"=={name.split('-')[1]}"
    print(folder / name, folder / build_project(str(folder)), sep="\n")
