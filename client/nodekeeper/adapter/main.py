"""nodekeeper-autoscaler: run Ray's autoscaler v2 on a head, with Nodekeeper behind it."""

import argparse
import logging
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from nodekeeper.adapter import running, seams
from nodekeeper.adapter.setup import Setup
from nodekeeper.errors import NodekeeperError


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="nodekeeper-autoscaler",
        description="Run Ray's autoscaler v2 with Nodekeeper behind it. Start the head with --no-monitor.",
        epilog="Without --token-file, the token comes from NODEKEEPER_TOKEN.",
    )
    add, setting = parser.add_argument, os.environ.get
    add("--url", help="the service (NODEKEEPER_URL; default: http://127.0.0.1:8600)")
    add(
        "--cluster",
        type=str.strip,
        default=setting("NODEKEEPER_CLUSTER"),
        help="its name for this cluster (NODEKEEPER_CLUSTER; default: Ray's cluster_name)",
    )
    add("--token-file", type=Path, help="holds a token with the role write; until it does, Ray's own parts do the work")
    add(
        "--ca-file",
        type=os.path.expanduser,
        default=setting("NODEKEEPER_CA_FILE") or None,
        help="the certificate of a private CA (NODEKEEPER_CA_FILE)",
    )
    add(
        "--agent",
        action="store_true",
        help="also do Nodekeeper's work from here, so that it needs no way to the cluster",
    )
    add("--detach", action="store_true", help="check the settings, then run in the background until `ray stop`")
    add(
        "--gcs-address",
        default=setting("NODEKEEPER_GCS_ADDRESS") or None,
        help="the GCS as workers reach it (NODEKEEPER_GCS_ADDRESS; default: this machine, at --gcs-port)",
    )
    add("--gcs-port", type=int, default=6379, help="default: %(default)s")
    add(
        "--autoscaling-config",
        type=Path,
        default=Path("~/ray_bootstrap_config.yaml"),
        help="the `ray up` file (default: %(default)s)",
    )
    add(
        "--kuberay",
        action="store_true",
        help="read the RayCluster named by RAY_CLUSTER_NAME and RAY_CLUSTER_NAMESPACE instead",
    )
    add(
        "--fallback-seconds",
        type=float,
        default=30,
        help="how long the service may be away before Ray's own parts take over (default: 30)",
    )
    add("--logs-dir", help="where monitor.log and the events for drivers go (default: the head's own logs)")
    add("--monitor-ip", help="the address under which Ray's autoscaler metrics are served (default: that of the GCS)")
    add("--no-coordinator", action="store_true", help="leave the demand of Ray Data and Ray Train to Ray")
    arguments = parser.parse_args()
    if not 3 <= arguments.fallback_seconds <= 1_500:
        parser.error("--fallback-seconds must be from 3 to 1500")
    if arguments.kuberay and not (setting("RAY_CLUSTER_NAME") and setting("RAY_CLUSTER_NAMESPACE")):
        parser.error("--kuberay needs RAY_CLUSTER_NAME and RAY_CLUSTER_NAMESPACE, which KubeRay sets")
    if arguments.gcs_address and not arguments.gcs_address.rpartition(":")[2].isdecimal():
        parser.error("--gcs-address must be host:port")
    return arguments


def main(detached: bool = False) -> None:
    arguments = _parse_arguments()
    running.log_to_console()
    if find_spec("ray") is None:
        sys.exit("error: Ray is not installed here; run this with the Python of the cluster's head")
    try:
        setup = Setup(arguments)
        if arguments.detach and not detached:
            _detach(setup)
        else:
            _run_to_the_end(setup, detached)
    except (seams.UnsupportedRay, NodekeeperError, FileNotFoundError, PermissionError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        return


def _detach(setup: Setup) -> None:
    logs_dir = setup.logs_dir
    # Now, so that `ray up` shows a refusal, and the first job finds the service.
    try:
        if setup.greet(setup.client) is not None:
            print(f"Nodekeeper at {setup.client.url} has this cluster as {setup.cluster!r}.")
    except NodekeeperError as error:
        print(f"warning: Ray's own parts do the work until Nodekeeper takes this cluster. {error}")
    with (logs_dir / "monitor.out").open("ab") as output, (logs_dir / "monitor.err").open("ab") as errors:
        command = [sys.executable, str(Path(__file__).with_name("monitor.py")), *sys.argv[1:]]
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True)
    print(f"The autoscaler runs in the background until `ray stop`. Its log is {logs_dir / 'monitor.log'}.")


def _run_to_the_end(setup: Setup, detached: bool) -> None:
    """Ray's installers may be at work for a head that is gone, and Python would wait for their threads."""
    try:
        running.run(setup, detached)
    except KeyboardInterrupt:
        os._exit(0)
    except (seams.UnsupportedRay, OSError):
        raise
    except Exception:
        logging.exception("The autoscaler has ended.")
        os._exit(1)
