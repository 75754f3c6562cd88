"""Run the autoscaler. `--detach` runs this file by name, so that `ray stop` ends it as it ends Ray's own monitor."""

import argparse
import fcntl
import logging
import logging.handlers
import os
import signal
import socket
import sys
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any

from nodekeeper.adapter import routing, seams
from nodekeeper.adapter.link import Link
from nodekeeper.client import Client

log = logging.getLogger("nodekeeper.adapter")

GCS_PORT = 6379
_CALL_SECONDS = 10
_LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class Setup:
    """All that can be checked before anything is started."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        seams.check_ray()
        self.arguments = arguments
        if arguments.kuberay:
            self.reader = seams.kuberay_config(os.environ["RAY_CLUSTER_NAME"], os.environ["RAY_CLUSTER_NAMESPACE"])
        else:
            self.reader = seams.file_config(arguments.autoscaling_config.expanduser())
        config = self.reader.get_cached_autoscaling_config()
        self.cluster: str = arguments.cluster or config.get_config("cluster_name") or "default"
        self.client = self.connect()
        self.address: str = arguments.gcs_address or seams.own_address(GCS_PORT)

    def token(self) -> str:
        """Read on each use: the file may be copied to the head, or replaced, while the autoscaler runs."""
        if self.arguments.token_file is None:
            return os.environ.get("NODEKEEPER_TOKEN", "").strip()
        try:
            return str(self.arguments.token_file.expanduser().read_text(encoding="utf-8-sig").strip())
        except FileNotFoundError:
            return ""

    def connect(self) -> Client:
        arguments = self.arguments
        return Client(
            arguments.url, self.cluster, self.token(), timeout=_CALL_SECONDS, retries=0, ca_file=arguments.ca_file
        )

    def logs_dir(self) -> Path:
        """Waits for the head."""
        _wait_for_gcs(self.address)
        session_dir = seams.session_dir(self.address)
        return Path(self.arguments.logs_dir or session_dir / "logs")


def log_to_console() -> None:
    # Ray's installer prints, and a pipe or a file would hold that back.
    stdout: Any = sys.stdout
    stdout.reconfigure(line_buffering=True)
    logging.basicConfig(format=_LOG_FORMAT, level=logging.INFO)
    logging.getLogger("httpx").setLevel(logging.WARNING)


def run(setup: Setup, detached: bool) -> None:
    arguments, logs_dir = setup.arguments, setup.logs_dir()
    logs_dir.mkdir(parents=True, exist_ok=True)
    with (logs_dir / "nodekeeper.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit("error: another nodekeeper-autoscaler is running on this head, and two would launch twice")
        _log_to_file(logs_dir / "monitor.log", also_console=not detached)
        if arguments.token_file and not setup.token():
            log.warning("%s holds no token yet. Until it does, Ray's own parts do the work.", arguments.token_file)
        link = Link(setup.client, arguments.fallback_seconds, reconnect=setup.connect)
        host = setup.address.rpartition(":")[0].strip("[]")
        monitor = seams.build_monitor(link, setup.address, setup.reader, logs_dir, arguments.monitor_ip or host)
        link.start()
        if not arguments.no_coordinator:
            describe = partial(routing.describe, setup.address, setup.client, setup.token, arguments.ca_file)
            threading.Thread(
                target=routing.keep_coordinator, args=(link, monitor.gcs_client, describe), daemon=True
            ).start()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            monitor.run()
        finally:
            link.stop()


def _log_to_file(path: Path, also_console: bool) -> None:
    """`ray monitor` shows this file."""
    file = logging.handlers.RotatingFileHandler(path, maxBytes=100 * 2**20, backupCount=5, encoding="utf-8")
    file.setFormatter(logging.Formatter(_LOG_FORMAT))
    root, rays = logging.getLogger(), logging.getLogger("ray")
    root.handlers = [*root.handlers, file] if also_console else [file]
    rays.handlers, rays.propagate = [], True


def _wait_for_gcs(address: str) -> None:
    """Ray's client ends the process if the GCS stays away, and under KubeRay we start beside the head."""
    host, _, port = address.rpartition(":")
    for attempt in range(sys.maxsize):
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
            return
        except OSError:
            if attempt % 30 == 0:
                log.info("Waiting for the GCS at %s.", address)
            time.sleep(1)


if __name__ == "__main__":
    from nodekeeper.adapter.main import main

    main(detached=True)
