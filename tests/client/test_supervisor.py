"""A head on which the agent cannot run. tests/real/parity/test_heads.py has those on which it runs, and dies."""

import os
import subprocess
import sys
import venv
from contextlib import suppress

import psutil
import pytest

from api.client_wheel import build_wheel
from nodekeeper import ApiError
from tests.rigs.service import ROOT, token_entry
from tests.rigs.waiting import eventually


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def pretend(folder, package, version):
    """Make an installed package seem to have another version."""
    (about := folder / f"{package}-{version}.dist-info").mkdir()
    (about / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")


def check(folder, before="", **variables):
    """`before` runs first, in the same process."""
    script = f"import sys; {before}\nfrom nodekeeper.adapter.main import main; main()"
    command = [sys.executable, "-c", script, "--check", "--agent", "--gcs-port=1"]
    variables = {**os.environ, "PYTHONPATH": str(folder), "RAY_enable_autoscaler_v2": "1", **variables}
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def test_the_check_passes_on_a_sound_head_unless_ray_is_to_run_its_autoscaler_v1(tmp_path):
    assert check(tmp_path) == (0, "Nodekeeper's autoscaler can run here.\n")
    code, said = check(tmp_path, RAY_enable_autoscaler_v2="0")
    assert code == 1 and "RAY_UP_enable_autoscaler_v2" in said


@pytest.mark.parametrize(
    ("before", "older", "named"),
    [
        ("", ("ray", "2.46.0"), "has Ray 2.46.0, and Nodekeeper needs 2.50 or later"),
        ("", ("pydantic", "1.10.13"), "has pydantic 1.10.13"),
        ("sys.version = '3.9.18 (main)'", None, "has Python 3.9.18"),
        ("sys.modules['grpc'] = None", None, "Install ray[default]"),
        ("sys.modules['httpx'] = None", None, "could not fetch httpx"),
        ("sys.modules['ray.autoscaler.v2.sdk'] = None", None, "it lacks ray.autoscaler.v2"),
        ("sys.modules['httpcore'] = sys.modules['httpx._api'] = None", None, "cannot be imported"),
    ],
)
def test_the_check_names_what_the_head_lacks(tmp_path, before, older, named):
    if older:
        pretend(tmp_path, *older)
    code, said = check(tmp_path, before)
    assert code == 1 and named in said and "Traceback" not in said


class Sidecar:
    """A head pod's supervisor, run from the wheel by a Python that has no package at all. Its `ray` only waits."""

    def __init__(self, folder, service):
        self.folder = folder
        venv.create(folder / "python", symlinks=True)
        name, content = build_wheel()
        (folder / name).write_bytes(content)
        (ray := folder / "python/bin/ray").write_text(f"#!{sys.executable}\nimport time\ntime.sleep(120)\n")
        ray.chmod(0o755)
        self.variables = {
            "PATH": f"{folder}/python/bin:/usr/bin:/bin",
            "PYTHONPATH": str(folder / name),
            "TMPDIR": str(folder),
            "NODEKEEPER_URL": service.url,
            "NODEKEEPER_TOKEN": "nk_heads",
            "RAY_CLUSTER_NAME": folder.name,
            "RAY_CLUSTER_NAMESPACE": "ray",
            "NODEKEEPER_CLUSTER": "prod",
        }

    def command(self, *flags, **options):
        command = ["python3", "-m", "nodekeeper.adapter", *flags]
        return subprocess.Popen(command, env=self.variables, cwd=self.folder, text=True, **options)

    def ask(self, flag):
        process = self.command(flag, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return process.communicate(timeout=90)[0], process.returncode

    def rays_own(self):
        wanted = ["kuberay-autoscaler", "--cluster-name", self.folder.name]
        return [
            process for process in psutil.process_iter(["cmdline"]) if (process.info["cmdline"] or [])[2:5] == wanted
        ]


@pytest.fixture
def service(serve):
    return serve({}, config={"tokens": [token_entry("nk_heads", "admin")]}, workers=False, token="nk_heads")


@pytest.fixture
def sidecar(tmp_path, service):
    sidecar = Sidecar(tmp_path, service)
    sidecar.process = sidecar.command("--kuberay", "--agent")
    yield sidecar
    sidecar.process.kill()
    sidecar.process.wait()
    for process in sidecar.rays_own():
        process.kill()


def problems(service):
    with suppress(ApiError):
        return [(problem["kind"], problem["detail"]) for problem in service.client.list_problems()]


def test_with_the_pip_of_another_python_rays_own_runs_and_the_user_is_told_why(sidecar, service):
    ((kind, detail),) = eventually(lambda: problems(service), 60)
    assert kind == "agent_not_running" and f"Ray is not installed for {sidecar.folder}/python" in detail
    (first,) = eventually(sidecar.rays_own)
    first.kill()
    eventually(lambda: [process for process in sidecar.rays_own() if process != first], 60)
    sidecar.process.terminate()
    assert sidecar.process.wait(30) == 0
    summary = service.client.get_cluster()
    assert (summary["state"], summary["problems"]) == ("ended", {})


def test_a_failed_upgrade_changes_nothing_and_a_detached_pod_keeps_rays_own(sidecar, service):
    eventually(lambda: problems(service), 60)
    running = eventually(sidecar.rays_own)
    said, code = sidecar.ask("--upgrade")
    assert code == 1 and "No module named pip" in said
    assert sidecar.ask("--leave") == ("The cluster is detached, and Ray's own autoscaler runs.\n", 0)
    assert problems(service) == [] and sidecar.rays_own() == running and sidecar.process.poll() is None


def test_what_runs_before_the_check_is_written_for_python_3_9():
    early = ["__init__.py", "adapter/main.py", "adapter/check.py", "base/service_calls.py", "supervisor"]
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--target-version=py39", "--select=FA102"]
    result = subprocess.run(
        [*command, *(ROOT / "client/nodekeeper" / name for name in early)], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout
