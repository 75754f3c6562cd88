"""`nodekeeper attach` on each kind of KubeRay manifest. tests/real/parity runs the results on an API server."""

import copy
import os
import signal
import subprocess
from contextlib import suppress

import pytest
import yaml
from click.testing import CliRunner
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

from nodekeeper.cli.main import app
from nodekeeper.supervisor.processes import command_lines
from nodekeeper_server.attach.undoing import detach_text
from tests.rigs.hosts import bare_python
from tests.rigs.ports import free_port
from tests.rigs.waiting import eventually

URL = "http://nodekeeper.nodekeeper:8600"
HEAD, GROUP = "headGroupSpec", "workerGroupSpecs.0"
POD = f"{HEAD}.template.spec"
RAY = f"{POD}.containers.0"
_PLACES = {
    "RayCluster": [],
    "RayJob": ["rayClusterSpec"],
    "RayCronJob": ["jobTemplate", "rayClusterSpec"],
    "RayService": ["rayClusterConfig"],
}
_DNS = {"ports": [{"port": 53, "protocol": "UDP"}]}
_API = {"to": [{"ipBlock": {"cidr": "10.0.0.1/32"}}], "ports": [{"port": 443}]}
_SERVICE = {"to": [{"namespaceSelector": {}}], "ports": [{"port": 8000, "endPort": 9000}]}
_QUEUE = {"/metadata.labels": {"kueue.x-k8s.io/queue-name": "a"}}
_GANG = {"/metadata.labels": {"ray.io/gang-scheduling-enabled": "true"}}
_AUTOSCALES = {"enableInTreeAutoscaling": True}


def at(value, path):
    for key in filter(None, path.split(".")):
        value = value[int(key) if key.isdecimal() else key]
    return value


def manifest(settings=None, kind="RayCluster"):
    """A setting's path starts at the cluster's spec, or with a slash at the document."""

    def template():
        return {"spec": {"containers": [{"name": "ray", "image": "ray", "resources": {"requests": {"cpu": "1"}}}]}}

    group = {"groupName": "work", "replicas": 1, "minReplicas": 1, "maxReplicas": 4, "template": template()}
    spec = cluster = {HEAD: {"template": template()}, "workerGroupSpecs": [group]}
    for key in reversed(_PLACES[kind]):
        spec = {key: spec}
    document = {"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec}
    for path, value in (settings or {}).items():
        parent, _, key = path.lstrip("/").rpartition(".")
        at(document if path.startswith("/") else cluster, parent)[key] = copy.deepcopy(value)
    return document


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def mounts(**paths):
    return [{"name": name, "mountPath": path} for name, path in paths.items()]


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def attach(tmp_path):
    def run(document, url=URL, code=0):
        """Returns the cluster's spec, and what was said. A repeat must change nothing, and `detach` undo it all."""
        (file := tmp_path / "c.yaml").write_text(original := yaml.safe_dump(document))
        command = ["attach", str(file), "--write", "--url", url]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == code, result.output
        text = file.read_text()
        assert CliRunner().invoke(app, command).exit_code == code and file.read_text() == text
        assert (text if code else detach_text(text, "c.yaml")[0]) == original
        return at(yaml.safe_load(text)["spec"], ".".join(_PLACES[document["kind"]])), result.stderr

    return run


def as_ray_reads(spec):
    return _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": spec})


@pytest.mark.parametrize("kind", _PLACES)
def test_every_kind_gets_the_agent_and_the_hooks(attach, kind):
    spec, said = attach(manifest(kind=kind))
    assert spec["enableInTreeAutoscaling"] and "--kuberay --agent" in spec["autoscalerOptions"]["args"][0]
    assert "nodekeeper-client" in at(spec, f"{GROUP}.template.spec.containers.0.lifecycle.postStart.exec.command.2")
    assert "from the service account `default`" in said and "may grow to its maxReplicas, 4" in said


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({f"{RAY}.image": "rayproject/ray:2.49.2-py311", "rayVersion": "2.52.0"}, "has Ray 2.49"),
        ({f"{RAY}.image": "mirror.gcr.io/rayproject/ray-ml:2.9.0@sha256:ab"}, "has Ray 2.9"),
        ({f"{RAY}.image": "team/trainer:7-py39"}, "has Python 3.9"),
        ({f"{RAY}.image": "rayproject/ray:2.51.1-gpu"}, "a tag with -py310"),
        ({"autoscalerOptions": {"image": "rayproject/ray:2.46.0"}}, "has Ray 2.46"),
        ({"rayVersion": "2.46.0"}, "not 2.46.0"),
        ({f"{RAY}.env": env(RAY_enable_autoscaler_v2="0")}, "RAY_enable_autoscaler_v2"),
        ({f"{RAY}.args": ["ray start --head --block"]}, "second autoscaler"),
        ({"/metadata.annotations": {"ray.io/overwrite-container-cmd": "true"}}, "second autoscaler"),
        ({f"{RAY}.command": ["export RAY_AUTH_MODE=token"]}, "`RAY_AUTH_MODE=`"),
        ({f"{RAY}.command": ["source env/bin/activate"]}, "`activate`"),
        ({f"{RAY}.command": ["certify"], f"{RAY}.env": env(RAY_TLS_CA_CERT="/etc/ca.crt")}, "writes /etc/ca.crt"),
        ({f"{HEAD}.rayStartParams": {"temp-dir": "/scratch/ray"}}, "files in /scratch/ray"),
        ({f"{RAY}.name": "autoscaler"}, "called autoscaler"),
        ({f"{GROUP}.template.spec.restartPolicy": "Always"}, "the group work has Always"),
        ({f"{GROUP}.suspend": True}, "the group work is suspended"),
        (_QUEUE, "elastic-job"),
        (_GANG, "gang scheduling"),
        ({"networkPolicy": {}}, "API server"),
        ({"networkPolicy": {"head": {"egressRules": [_DNS, {"to": [{"podSelector": {}}]}]}}}, "API server"),
        ({"networkPolicy": {"mode": "DenyAllEgress", "head": {"egressRules": [_DNS, _API]}}}, "allow port 8600"),
        ({f"{POD}.automountServiceAccountToken": False}, "automountServiceAccountToken"),
        ({f"{POD}.volumes": [{"name": "data", "csi": {"driver": "a"}}]}, "for the volume data"),
        ({f"{HEAD}.template.metadata": {"labels": {"azure.workload.identity/use": "true"}}}, "for azure.workload"),
        ({f"{RAY}.image": "images.example.com:5000/ray"}, "pull secret of images.example.com:5000"),
        ({f"{RAY}.env": env(DATA="s3://pictures/2026")}, "for s3://pictures"),
        ({f"{POD}.serviceAccount": "older"}, "serviceAccount: older"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_not_work_is_refused_by_name(attach, settings, named):
    assert named in attach(manifest(settings), code=1)[1]


@pytest.mark.parametrize(
    "settings",
    [
        {f"{RAY}.image": "rayproject/ray:2.50.0-py310", "rayVersion": "2.9.0"},
        {f"{RAY}.image": "rayproject/ray:2.52.0"},
        {f"{RAY}.image": "team/ray:1.4.2"},
        {f"{RAY}.args": ["ulimit -n 9; $KUBERAY_GEN_RAY_START_CMD"]},
        {f"{RAY}.args": ["ray start --head --no-monitor --block"]},
        {**_QUEUE, "/metadata.annotations": {"kueue.x-k8s.io/elastic-job": "true"}},
        {**_GANG, **_AUTOSCALES},
        {"networkPolicy": {"mode": "DenyAllIngress"}},
        {"networkPolicy": {"head": {"egressRules": [_DNS, _API, _SERVICE]}}},
        {f"{RAY}.image": "images.example.com/ray", f"{POD}.imagePullSecrets": [{"name": "a"}]},
        {f"{RAY}.env": env(DATA="s3://pictures"), f"{POD}.serviceAccountName": "reader"},
        {f"{RAY}.env": env(DATA="s3://pictures"), **_AUTOSCALES},
        {f"{GROUP}.rayStartParams": {"num-cpus": "2", "resources": '"{\\"slot\\": 1}"'}},
    ],
)
def test_each_remedy_is_accepted_and_ray_can_read_the_result(attach, settings):
    assert as_ray_reads(attach(manifest(settings))[0])["max_workers"] == 4


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"workerGroupSpecs": None}, "add a group"),
        ({f"{GROUP}.rayStartParams": {"num-cpus": "$CPUS"}}, "rayStartParams.num-cpus"),
        ({f"{GROUP}.rayStartParams": {"resources": "'{\"slot\": 0.5}'"}}, "rayStartParams.resources"),
    ],
)
def test_what_ends_rays_autoscaler_is_refused(attach, settings, named):
    spec, said = attach(manifest(settings), code=1)
    assert named in said
    with pytest.raises((TypeError, ValueError, AssertionError)):
        as_ray_reads(spec)


@pytest.mark.parametrize(
    ("kind", "job", "strategy"),
    [
        ("RayJob", "/spec", {"onSuccess": {"policy": "DeleteSelf"}, "onFailure": {"policy": "DeleteWorkers"}}),
        ("RayCronJob", "/spec.jobTemplate", {"deletionRules": [{"policy": "DeleteWorkers"}]}),
    ],
)
def test_all_causes_are_named_at_once(attach, kind, job, strategy):
    _, said = attach(manifest({f"{job}.deletionStrategy": strategy, f"{GROUP}.suspend": True}, kind), code=1)
    assert "DeleteWorkers" in said and "is suspended" in said


@pytest.mark.parametrize(
    ("settings", "bounds"),
    [
        ({f"{GROUP}.replicas": 3}, (3, 4)),
        ({f"{GROUP}.replicas": 9}, (4, 4)),
        ({f"{GROUP}.replicas": 0}, (1, 4)),
        ({f"{GROUP}.replicas": 2, f"{GROUP}.minReplicas": None, f"{GROUP}.maxReplicas": None}, (2, 2)),
        ({f"{GROUP}.replicas": 3, **_AUTOSCALES}, (1, 4)),
    ],
)
def test_a_fixed_group_neither_shrinks_nor_grows_without_bound(attach, settings, bounds):
    read = as_ray_reads(attach(manifest(settings))[0])["available_node_types"]["work"]
    assert (read["min_workers"], read["max_workers"]) == bounds


def test_the_sidecar_gets_the_heads_tls_with_its_files_and_nothing_else(attach):
    needed = env(CERTS="/etc/tls", RAY_USE_TLS="1", RAY_TLS_CA_CERT="/etc/ca/ca.crt", RAY_TLS_SERVER_KEY="$(CERTS)/key")
    volumes = mounts(tls="/etc/tls", ca="/etc/ca")
    settings = {f"{RAY}.env": [*env(HF_TOKEN="a"), *needed], f"{RAY}.volumeMounts": volumes}
    options = attach(manifest(settings))[0]["autoscalerOptions"]
    assert (options["env"][2:], options["volumeMounts"]) == (needed, volumes)
    settings = {f"{RAY}.env": needed[1:3], f"{RAY}.volumeMounts": [*volumes, *mounts(cache="/etc/cache")]}
    assert attach(manifest(settings))[0]["autoscalerOptions"]["volumeMounts"] == volumes[1:]


def test_the_sidecar_gets_rays_token_wherever_the_head_has_it(attach):
    def sidecar(settings):
        return attach(manifest({f"{RAY}.env": env(RAY_AUTH_MODE="token"), **settings}))[0]["autoscalerOptions"]

    secret = [{"name": "RAY_AUTH_TOKEN", "valueFrom": {"secretKeyRef": {"name": "ray", "key": "token"}}}]
    assert sidecar({f"{RAY}.env": secret})["env"][2:] == secret
    assert (
        secret[0] not in sidecar({f"{RAY}.env": secret, "autoscalerOptions": {"env": env(RAY_AUTH_TOKEN="a")}})["env"]
    )
    assert sidecar({f"{RAY}.envFrom": (sources := [{"secretRef": {"name": "ray"}}])})["envFrom"] == sources
    for folder in ("/home/ray/.ray", "/var/run/secrets/ray.io/serviceaccount"):
        assert sidecar({f"{RAY}.volumeMounts": mounts(token=folder)})["volumeMounts"] == mounts(token=folder)
    by_kuberay = {"authOptions": {"mode": "token", "enableK8sTokenAuth": True}}
    assert "volumeMounts" not in sidecar({f"{RAY}.volumeMounts": mounts(token=folder), **by_kuberay})


@pytest.mark.parametrize(
    ("settings", "shared"),
    [
        ({f"{RAY}.volumeMounts": mounts(logs="/tmp/ray", data="/data"), **_AUTOSCALES}, mounts(logs="/tmp/ray")),
        ({f"{RAY}.volumeMounts": mounts(**{"ray-logs": "/tmp/ray"})}, None),
        ({f"{RAY}.volumeMounts": mounts(fast="/fast"), f"{RAY}.env": env(TMPDIR="/fast/a")}, mounts(fast="/fast")),
    ],
)
def test_the_sidecar_shares_rays_folder(attach, settings, shared):
    assert attach(manifest(settings))[0]["autoscalerOptions"].get("volumeMounts") == shared


def test_the_sidecar_gets_the_heads_restrictions_and_none_of_its_privileges(attach):
    kept = {"runAsUser": 7, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    more = {"capabilities": {"drop": ["ALL"], "add": ["SYS_PTRACE"]}, "seccompProfile": {"type": "Unconfined"}}
    assert attach(manifest({f"{RAY}.securityContext": kept | more}))[0]["autoscalerOptions"]["securityContext"] == kept


@pytest.mark.parametrize(("given", "wanted"), [("512Mi", "1Gi"), ("1G", "1Gi"), ("2Gi", "2Gi"), (2**31, 2**31)])
def test_too_little_memory_is_raised(attach, given, wanted):
    resources = {"requests": {"memory": given}, "limits": {"memory": given}}
    spec, _ = attach(manifest({"autoscalerOptions": {"resources": resources}}))
    assert spec["autoscalerOptions"]["resources"] == {"requests": {"memory": wanted}, "limits": {"memory": wanted}}


def test_a_head_that_asks_for_v2_by_its_variable_keeps_that_and_its_restarts(attach):
    spec, _ = attach(manifest({f"{RAY}.env": env(RAY_enable_autoscaler_v2="1"), **_AUTOSCALES}))
    assert "version" not in spec["autoscalerOptions"]
    assert "kuberay-autoscaler" not in str(at(spec, RAY)), "Kubernetes restarts this sidecar, so there would be two"


def test_it_says_that_no_autoscaler_can_run_where_cpus_are_not_stated(attach):
    assert "CPUs" not in attach(manifest())[1]
    spec, said = attach(manifest({f"{RAY}.resources": {}}))
    assert "until the head states its CPUs" in said
    with pytest.raises(ValueError, match="CPU"):
        as_ray_reads(spec)


def test_it_warns_if_applying_would_end_jobs(attach):
    assert "ends its jobs" in attach(manifest({"upgradeStrategy": {"type": "Recreate"}}))[1]


@pytest.fixture
def container(tmp_path):
    """Starts a command with a real pip, and a `ray` that notes how it was called and then waits."""
    bare_python(python := tmp_path / "python", python)
    (python / "bin/ray").write_text(f'#!/bin/sh\necho "$ROLE $RAY_HEAD_POD_NAME $*" >> {tmp_path}/calls\nsleep 99\n')
    (tmp_path / "calls").touch()
    variables = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "PATH": f"{python}/bin:/usr/bin:/bin"}
    variables |= {"PIP_NO_INDEX": "1", "RAY_CLUSTER_NAME": "a", "RAY_CLUSTER_NAMESPACE": "b"}
    started = []

    def start(command, **more):
        words = [word.replace("/tmp/ray/", f"{tmp_path}/") for word in command]
        started.append(subprocess.Popen(words, env=variables | more, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        kill(process)


def kill(process):
    """Every process of its group, as Kubernetes ends a container."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def sidecar_command(spec):
    options = spec["autoscalerOptions"]
    return [*options["command"], options["args"][0].replace("$$", "$")]


def test_the_head_runs_rays_own_autoscaler_only_once_its_sidecar_is_killed(attach, container, tmp_path):
    spec, _ = attach(manifest(), url=f"127.0.0.1:{free_port()}")
    calls, own = tmp_path / "calls", "pod kuberay-autoscaler --cluster-name a --cluster-namespace b\n"
    (tmp_path / "nodekeeper-pod.lock").touch()
    container(at(spec, f"{RAY}.lifecycle.postStart.exec.command"), ROLE="head", RAY_CLOUD_INSTANCE_ID="pod")
    sidecar = container(sidecar_command(spec), ROLE="sidecar", RAY_HEAD_POD_NAME="pod")
    waiting = ["flock", str(tmp_path / "nodekeeper-pod.lock"), "echo"]
    eventually(lambda: calls.read_text() and any(words[:3] == waiting for _, words in command_lines()), 60)
    assert calls.read_text() == f"sidecar {own}"
    kill(sidecar)
    eventually(lambda: calls.read_text() == f"sidecar {own}head {own}")


def test_a_ray_that_only_a_login_shell_finds_is_found(attach, container, tmp_path):
    (tmp_path / ".bash_profile").write_text(f"printf welcome; PATH={tmp_path}/python/bin:$PATH")
    container(sidecar_command(attach(manifest(), url=f"127.0.0.1:{free_port()}")[0]), PATH="/usr/bin:/bin")
    eventually(lambda: "kuberay-autoscaler" in (tmp_path / "calls").read_text(), 60)


def test_an_images_own_client_is_only_the_fallback(attach, container, serve, tmp_path):
    for name in ("watch", "autoscaler"):
        (old := tmp_path / f"python/bin/nodekeeper-{name}").write_text(f'#!/bin/sh\necho "$*" > {tmp_path}/old\n')
        old.chmod(0o755)
    container(sidecar_command(attach(manifest(), url=f"127.0.0.1:{free_port()}")[0])).wait(60)
    assert (tmp_path / "old").read_text() == "--kuberay --agent\n"
    (tmp_path / "old").unlink()
    # Without a cluster's name, the service's client ends at once, on its arguments.
    served = container(sidecar_command(attach(manifest(), url=serve(workers=False).url)[0]), RAY_CLUSTER_NAME="")
    assert served.wait(60) == 2 and not (tmp_path / "old").exists()
