"""The shell scripts of an attached KubeRay cluster: that of the autoscaler's sidecar, and the Ray containers' hook."""

import shlex

from nodekeeper_server.attach.options import HAS_CLIENT, AttachOptions, install_client, run_autoscaler

MARK = ": nodekeeper;"
_GCS_PORT = "6379"
# The head and its sidecar may share /tmp, so their files have different names.
_SIDECAR_WHEELS, _SIDECAR_CA = "${TMPDIR:-/tmp}/nodekeeper-client", "${TMPDIR:-/tmp}/nodekeeper-ca.crt"
_POD_WHEELS, _POD_CA = "${TMPDIR:-/tmp}/nodekeeper-pod-client", "${TMPDIR:-/tmp}/nodekeeper-pod-ca.crt"
_LOG = "${TMPDIR:-/tmp}/nodekeeper.log"
# KubeRay uses a login shell only if its operator is told to, which a manifest does not show.
_FIND_RAY = """command -v ray > /dev/null || PATH=$(bash -lc 'echo; echo "$PATH"' | tail -n 1)"""
# Both containers share /tmp/ray. Other heads may share it too, so the lock's name has the pod's.
_LOCK = "/tmp/ray/nodekeeper-{pod}.lock"


def sidecar_script(options: AttachOptions, has_ca: bool, gcs_port: str | None) -> str:
    """An image's own client may be older than the service's, so it is only the fallback."""
    ca_file = _SIDECAR_CA if has_ca else None
    flags = "--kuberay --agent" + f" --ca-file {ca_file}" * has_ca
    flags += f" --gcs-port {shlex.quote(gcs_port)}" if gcs_port else ""
    # A process of its own holds the lock, as the autoscaler may close the files that it inherits.
    lock = _LOCK.format(pod="$RAY_HEAD_POD_NAME")
    hold_lock = f"(exec 9> {lock} && flock 9 && while kill -0 $$; do sleep 1; done)"
    steps = (
        f"{hold_lock} > /dev/null 2>&1 & {_FIND_RAY}",
        _write_ca(ca_file) + _get_client(options, ca_file, _SIDECAR_WHEELS),
        run_autoscaler(flags, _SIDECAR_WHEELS, "exec "),
        f"exec {_ray_autoscaler(gcs_port)}",
    )
    return f"{MARK} {'; '.join(steps)}"


def hook_command(options: AttachOptions, has_ca: bool, cloud: str | None, beside: str | None) -> list[str]:
    """A postStart command that runs the user's hook, and in the background our retrying install and `beside`."""
    ca_file = _POD_CA if has_ca else None
    # An image that has the client is left alone, as a job may be importing it.
    install = f"until {HAS_CLIENT} || {{ {_get_client(options, ca_file, _POD_WHEELS)}; }}; do sleep 30; done"
    script = _write_ca(ca_file) + install + (f"; {options.watch(cloud)}" if cloud else "")
    both = f"{_FIND_RAY}; " + (f"({beside}) & " if beside else "") + script
    return ["/bin/bash", "-c", f'{MARK} ({both}) < /dev/null > {_LOG} 2>&1 & exec "$@"', "nodekeeper"]


def standby_script(gcs_port: str | None) -> str:
    """For the head's Ray container: run Ray's own autoscaler once the sidecar has held its lock and then ended.

    Kubernetes kills every process of a container that runs out of memory, and KubeRay never restarts this one.
    """
    lock = _LOCK.format(pod="$RAY_CLOUD_INSTANCE_ID")
    as_in_sidecar = "export RAY_HEAD_POD_NAME=$RAY_CLOUD_INSTANCE_ID KUBERAY_CRD_VER=v1"
    # Its output is dropped, as it also writes monitor.log, which Ray rotates.
    run = f"while :; do {_ray_autoscaler(gcs_port)} > /dev/null 2>&1; sleep 10; done"
    return (
        f"until [ -e {lock} ] && ! flock -n {lock} true; do sleep 1; done; "
        f"flock {lock} echo The autoscaler container has ended, so Ray runs its own here. && {as_in_sidecar} && {run}"
    )


def _ray_autoscaler(gcs_port: str | None) -> str:
    command = 'ray kuberay-autoscaler --cluster-name "$RAY_CLUSTER_NAME" --cluster-namespace "$RAY_CLUSTER_NAMESPACE"'
    if gcs_port in (None, _GCS_PORT):
        return command
    # An older Ray has no such flag, and would end on it.
    address = shlex.quote(f"127.0.0.1:{gcs_port}")
    return f"{command} $(ray kuberay-autoscaler --help | grep -q gcs-address && echo --gcs-address {address})"


def _get_client(options: AttachOptions, ca_file: str | None, folder: str) -> str:
    return f"{options.fetch_client(ca_file, folder)} && {install_client(folder)}"


def _write_ca(ca_file: str | None) -> str:
    return f'printf %s "$NODEKEEPER_CA" > {ca_file}; ' if ca_file else ""
