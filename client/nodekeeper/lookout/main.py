"""nodekeeper-watch: drain this worker's Ray node when its cloud gives notice."""

import argparse
import fcntl
import logging
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import httpx

from nodekeeper.executor.ray.channel import protos
from nodekeeper.executor.ray.own_cluster import own_gcs
from nodekeeper.lookout.clouds import CLOUDS
from nodekeeper.lookout.lookout import Lookout, log
from nodekeeper.lookout.raylets import local_raylets

# GCP and Azure may give only 30 s.
_POLL_SECONDS = 1
_READ_SECONDS = 2


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nodekeeper-watch",
        allow_abbrev=False,
        description="Drain this worker's Ray node when its cloud gives notice. It needs no token of Nodekeeper's.",
    )
    add = parser.add_argument
    add("--cloud", required=True, choices=CLOUDS, type=str.lower)
    add("--metadata-url", help="where the metadata service is (default: the cloud's usual address)")
    add("--lead-seconds", type=float, default=900, help="how long before maintenance the drain starts (default: 900)")
    add("--detach", action="store_true", help="run in the background")
    arguments = parser.parse_args()
    if arguments.metadata_url is not None and not arguments.metadata_url.startswith(("http://", "https://")):
        parser.error("--metadata-url must start with http://")
    return arguments


def main() -> None:
    arguments, folder = _parse_arguments(), Path(tempfile.gettempdir(), f"nodekeeper-{os.getuid()}")
    if missing := [name for name in ("ray", "grpc") if not find_spec(name)]:
        sys.exit(f"error: {missing[0]} is not installed here; run this with a Python that has ray[default]")
    folder.mkdir(0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        sys.exit(f"error: {folder} belongs to another user; set TMPDIR")
    if arguments.detach:
        return _detach(folder / "watch.log")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=logging.INFO)
    logging.getLogger("httpx").setLevel(logging.WARNING)
    with (folder / "watch.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return log.info("Another nodekeeper-watch is running here already.")
        try:
            return _watch(arguments)
        except KeyboardInterrupt:
            return None


def _detach(log_file: Path) -> None:
    command = [sys.executable, "-m", "nodekeeper.lookout", *(word for word in sys.argv[1:] if word != "--detach")]
    with log_file.open("ab") as output:
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
    print(f"The watch for the cloud's notices runs in the background. Its log is {log_file}.")


def _watch(arguments: argparse.Namespace) -> None:
    cloud = CLOUDS[arguments.cloud]
    url = arguments.metadata_url or cloud.url
    # A proxy would answer for its own machine, if at all.
    http = httpx.Client(base_url=url, timeout=_READ_SECONDS, trust_env=False)
    lookout = Lookout(cloud(http), local_raylets, own_gcs, arguments.lead_seconds)
    # Now, so that a warning does not wait for Ray's import.
    protos()
    log.info("Watching %s for the notices of %s.", url, arguments.cloud)
    while True:
        try:
            lookout.look()
        except Exception:
            log.exception("A look has failed.")
        time.sleep(_POLL_SECONDS)
