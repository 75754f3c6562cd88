import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import kubernetes_validate
import pytest

from api.settings import Settings
from nodekeeper.base.secret_files import read_secret
from service.config.loading import config_notes, load_config
from tests.deploy.files import DEPLOY, ROOT, read
from tests.rigs.service import ProcessService
from tests.rigs.waiting import eventually, listening

DOCKERFILE = (ROOT / "Dockerfile").read_text()
COMPOSE = read("compose/compose.yaml")["services"]
REPLICAS = [service for service in COMPOSE.values() if "build" in service]
KUSTOMIZATION = read("kubernetes/kustomization.yaml")
TEMPLATE = read("kubernetes/deployment.yaml")["spec"]["template"]
POD = TEMPLATE["spec"]
[CONTAINER] = POD["containers"]
LONGEST_SHUTDOWN_SECONDS = 25


def health_check(port, **environment):
    settings = {"NODEKEEPER_HOST": "0.0.0.0", "NODEKEEPER_PORT": str(port), **environment}
    command = [sys.executable, DEPLOY / "healthcheck.py"]
    return subprocess.run(command, env={**os.environ, **settings}, capture_output=True, text=True)


def test_the_build_context_holds_all_that_the_wheels_are_made_of():
    first, *rest = (line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#"))
    admitted = {line[1:] for line in rest if line.startswith("!")}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert first == "*"
    assert admitted >= {*wheel["packages"], *wheel["force-include"], project["project"]["readme"], "pyproject.toml"}
    assert admitted >= {"client/pyproject.toml", "client/nodekeeper"}
    assert [name for name in admitted if not (ROOT / name).exists()] == []


def test_every_variable_that_is_set_is_one_that_the_service_reads():
    known = {f"NODEKEEPER_{name.upper()}" for name in Settings.model_fields}
    for text in (DOCKERFILE, str(COMPOSE), str(POD), (DEPLOY / "healthcheck.py").read_text()):
        assert set() < set(re.findall(r"NODEKEEPER_\w+", text)) <= known


def test_the_health_check_passes_without_a_token_and_fails_once_the_service_is_gone(serve):
    service = serve({}, config={"tokens": [{"name": "only", "sha256": "0" * 64}]}, workers=False)
    assert health_check(service.port).returncode == 0
    service.stop()
    failed = health_check(service.port)
    assert (failed.returncode, failed.stderr.partition(":")[0]) == (1, "/healthz did not answer")


def test_the_health_check_speaks_tls_when_the_service_does(tmp_path, database_url):
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=nodekeeper.example.com"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    environment = {"NODEKEEPER_TLS_CERT_FILE": str(certificate), "NODEKEEPER_TLS_KEY_FILE": str(key)}
    with closing(ProcessService(tmp_path, database_url, None, environment=environment)) as service:
        service.start(wait=False)
        eventually(lambda: listening(service.port), 90)
        assert health_check(service.port, **environment).returncode == 0
        assert health_check(service.port).returncode == 1


def test_the_compose_config_loads_where_it_is_mounted():
    for replica in REPLICAS:
        source, target, _ = replica["volumes"][0].split(":")
        name = Path(replica["environment"]["NODEKEEPER_CONFIG"]).relative_to(target)
        config = load_config(DEPLOY / "compose" / source / name)
        assert (list(config.clusters), config_notes(config)) == (["prod"], [])


def test_compose_publishes_two_replicas_on_loopback_and_nothing_else():
    ports = [port for service in COMPOSE.values() for port in service.get("ports", [])]
    assert ports == ["127.0.0.1:8600:8600", "127.0.0.1:8601:8600"]
    [job] = read("prometheus/prometheus.yml")["scrape_configs"]
    assert job["static_configs"] == [{"targets": [port.rpartition(":")[0] for port in ports]}]


def test_no_secret_in_compose_has_a_default():
    variables = [pair for service in COMPOSE.values() for pair in service["environment"].items()]
    secrets = [value for name, value in variables if re.search("TOKEN|PASSWORD", name)]
    assert len(secrets) == 5
    assert [value for value in secrets if not re.fullmatch(r"\$\{\w+:\?[^}]+\}", value)] == []


@pytest.mark.parametrize("version", ["1.31", "1.37"])
@pytest.mark.parametrize("name", KUSTOMIZATION["resources"])
def test_a_manifest_fits_the_schema_of_kubernetes(name, version):
    kubernetes_validate.validate(read(f"kubernetes/{name}"), version, strict=True)


def test_the_kubernetes_config_loads_where_the_pod_mounts_it_and_its_secrets(tmp_path):
    mounts = {mount["name"]: tmp_path / mount["mountPath"][1:] for mount in CONTAINER["volumeMounts"]}
    for folder in mounts.values():
        folder.mkdir(parents=True)
    for name in KUSTOMIZATION["configMapGenerator"][0]["files"]:
        shutil.copy(DEPLOY / "kubernetes" / name, mounts["config"])
    for name in re.findall(r"--from-file=([\w-]+)=", (ROOT / "docs/how-to/deployment.md").read_text()):
        (mounts["secrets"] / name).write_text(f"the {name}")
    [path] = [variable["value"] for variable in CONTAINER["env"] if variable["name"] == "NODEKEEPER_CONFIG"]
    config = load_config(tmp_path / path[1:])
    assert (read_secret(config.clusters["prod"].ray_token_file), config_notes(config)) == ("the ray-token", [])


def test_the_service_and_the_budget_select_the_pods():
    labels = TEMPLATE["metadata"]["labels"]
    assert read("kubernetes/service.yaml")["spec"]["selector"] == labels
    assert read("kubernetes/disruption-budget.yaml")["spec"]["selector"] == {"matchLabels": labels}


def test_the_pod_runs_as_the_user_of_the_image_who_is_not_root():
    context = POD["securityContext"]
    assert f"\nUSER {context['runAsUser']}:{context['runAsGroup']}\n" in DOCKERFILE
    assert context["runAsUser"] != 0


def test_kubernetes_does_not_overwrite_the_port_with_the_address_of_the_service():
    assert POD["enableServiceLinks"] is False
    assert CONTAINER["ports"][0]["containerPort"] == Settings().port


def test_the_probes_of_the_pod_pass_without_a_token(serve):
    service = serve({}, config={"tokens": [{"name": "only", "sha256": "0" * 64}]}, workers=False)
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert service.http.get(service.url + CONTAINER[probe]["httpGet"]["path"]).status_code == 200


def test_a_replica_is_given_time_to_hand_back_its_work():
    pause = int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][-1])
    assert POD["terminationGracePeriodSeconds"] - pause > LONGEST_SHUTDOWN_SECONDS
    for replica in REPLICAS:
        assert int(replica["stop_grace_period"].removesuffix("s")) > LONGEST_SHUTDOWN_SECONDS
