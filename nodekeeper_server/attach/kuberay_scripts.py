"""The shell scripts of an attached KubeRay cluster: that of the autoscaler's sidecar, and the Ray containers' hook."""

import shlex

from nodekeeper_server.attach.wishes import HAS_CLIENT, Wishes, install_client, run_autoscaler

MARK = ": nodekeeper;"
_GCS_PORT = "6379"
# The head and its sidecar may share /tmp, so their files have different names.
_SIDECAR_WHEELS, _SIDECAR_CA = "${TMPDIR:-/tmp}/nodekeeper-client", "${TMPDIR:-/tmp}/nodekeeper-ca.crt"
_POD_WHEELS, _POD_CA = "${TMPDIR:-/tmp}/nodekeeper-pod-client", "${TMPDIR:-/tmp}/nodekeeper-pod-ca.crt"
_LOG = "${TMPDIR:-/tmp}/nodekeeper.log"
# KubeRay uses a login shell only if its operator is told to, which a manifest does not show.
_FIND_RAY = """command -v ray > /dev/null || PATH=$(bash -lc 'echo; echo "$PATH"' | tail -n 1)"""
# In the folder that both containers have. Many heads may share it too, so the pod's name is part of the lock's.
_LOCK = "/tmp/ray/nodekeeper-{pod}.lock"


def sidecar_script(wishes: Wishes, has_ca: bool, gcs_port: str | None) -> str:
    """An image's own client may be older than the service's, so it is only the fallback."""
    ca_file = _SIDECAR_CA if has_ca else None
    flags = "--kuberay --agent" + f" --ca-file {ca_file}" * has_ca
    flags += f" --gcs-port {shlex.quote(gcs_port)}" if gcs_port else ""
    # A process of its own holds the lock, as the autoscaler may close the files that it inherits.
    lock = _LOCK.format(pod="$RAY_HEAD_POD_NAME")
    hold_lock = f"(exec 9> {lock} && flock 9 && while kill -0 $$; do sleep 1; done)"
    steps = (
        f"{hold_lock} > /dev/null 2>&1 & {_FIND_RAY}",
        _write_ca(ca_file) + _get_client(wishes, ca_file, _SIDECAR_WHEELS),
        run_autoscaler(flags, _SIDECAR_WHEELS, "exec "),
        f"exec {_rays_own(gcs_port)}",
    )
    return f"{MARK} {'; '.join(steps)}"


def hook_command(wishes: Wishes, has_ca: bool, cloud: str | None, beside: str | None) -> list[str]:
    """Runs the words that follow it, which are the user's own hook. `beside` is one more script to start.

    Ours are in the background, as the pod would wait for them. They go on trying while the service is down.
    """
    ca_file = _POD_CA if has_ca else None
    # An image that has the client is left alone, as a job may be importing it.
    install = f"until {HAS_CLIENT} || {{ {_get_client(wishes, ca_file, _POD_WHEELS)}; }}; do sleep 30; done"
    script = _write_ca(ca_file) + install + (f"; {wishes.watch(cloud)}" if cloud else "")
    both = f"{_FIND_RAY}; " + (f"({beside}) & " if beside else "") + script
    return ["/bin/bash", "-c", f'{MARK} ({both}) < /dev/null > {_LOG} 2>&1 & exec "$@"', "nodekeeper"]


def standby_script(gcs_port: str | None) -> str:
    """For the head's Ray container: run Ray's own autoscaler once the sidecar has held its lock and then ended.

    Kubernetes kills every process of a container that runs out of memory, and KubeRay never restarts this one.
    """
    lock = _LOCK.format(pod="$RAY_CLOUD_INSTANCE_ID")
    as_in_sidecar = "export RAY_HEAD_POD_NAME=$RAY_CLOUD_INSTANCE_ID KUBERAY_CRD_VER=v1"
    # It writes monitor.log, which Ray rotates.
    run = f"while :; do {_rays_own(gcs_port)} > /dev/null 2>&1; sleep 10; done"
    return (
        f"until [ -e {lock} ] && ! flock -n {lock} true; do sleep 1; done; "
        f"flock {lock} echo The autoscaler container has ended, so Ray runs its own here. && {as_in_sidecar} && {run}"
    )


def _rays_own(gcs_port: str | None) -> str:
    command = 'ray kuberay-autoscaler --cluster-name "$RAY_CLUSTER_NAME" --cluster-namespace "$RAY_CLUSTER_NAMESPACE"'
    if gcs_port in (None, _GCS_PORT):
        return command
    # An older Ray has no such flag, and would end on it.
    address = shlex.quote(f"127.0.0.1:{gcs_port}")
    return f"{command} $(ray kuberay-autoscaler --help | grep -q gcs-address && echo --gcs-address {address})"


def _get_client(wishes: Wishes, ca_file: str | None, folder: str) -> str:
    return f"{wishes.fetch_client(ca_file, folder)} && {install_client(folder)}"


def _write_ca(ca_file: str | None) -> str:
    return f'printf %s "$NODEKEEPER_CA" > {ca_file}; ' if ca_file else ""
