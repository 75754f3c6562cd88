"""A release, attached as docs/how-to/kuberay.md says, by the real `helm` on a real API server."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs.kuberay import NAMESPACE, define_ray_clusters
from tests.rigs.pages import ROOT, code_blocks

_CHART = {
    "Chart.yaml": "{apiVersion: v2, name: small, version: 1.0.0}",
    "values.yaml": "{image: 'rayproject/ray:2.61.0', cluster: true}",
    "templates/settings.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }} }\n",
    "templates/cluster.yaml": """\
{{- if .Values.cluster }}
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: {{ .Release.Name }}
spec:
  headGroupSpec:
    template:
      spec:
        containers:
          - name: head
            image: {{ .Values.image }}
            resources: {limits: {cpu: 1}}
            volumeMounts: [{name: logs, mountPath: /tmp/ray}]
        volumes: [{name: logs, emptyDir: {}}]
  workerGroupSpecs:
    - groupName: work
      replicas: 1
      minReplicas: 1
      maxReplicas: 3
      template:
        spec:
          containers:
            - name: worker
              image: {{ .Values.image }}
              resources: {limits: {cpu: 1}}
{{- end }}
""",
}
_CLUSTER = f"/apis/ray.io/v1/namespaces/{NAMESPACE}/rayclusters/team-a"


@pytest.fixture
def shell(kubernetes, tmp_path):
    if not shutil.which("helm"):
        pytest.skip("helm must be on the PATH (conda-forge has kubernetes-helm)")
    define_ray_clusters(kubernetes)
    for name, text in _CHART.items():
        (file := tmp_path / "chart" / name).parent.mkdir(exist_ok=True)
        file.write_text(text)
    kubernetes.write_kubeconfig(tmp_path / "kubeconfig")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {"PATH": path, "HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "kubeconfig")}

    def run(script, fails=False):
        script = script.replace("kuberay/ray-cluster", str(tmp_path / "chart"))
        done = subprocess.run(["bash", "-ec", script], cwd=ROOT, env=variables, text=True, capture_output=True)
        assert bool(done.returncode) == fails, done.stderr
        return done.stdout + done.stderr

    return run


def test_a_release_is_attached_upgraded_and_detached(kubernetes, shell):
    def spec():
        return kubernetes.http.get(_CLUSTER).raise_for_status().json()["spec"]

    add_plugin, install = (block.strip() for block in code_blocks("docs/how-to/kuberay.md", "With Helm"))
    plain = install.partition("\\")[0]
    if is_helm_4 := not shell("helm version --short").startswith("v3"):
        shell(add_plugin)
    shell(f"{install} --set cluster=false")
    shell(f"{plain} --reset-values")
    original = spec()

    assert "has Ray 2.46" in shell(f"{install} --set image=rayproject/ray:2.46.0", fails=True)
    assert spec() == original
    shell(f"{install} --reset-values")
    attached = spec()
    options = attached["autoscalerOptions"]
    assert attached["enableInTreeAutoscaling"] and "--kuberay --agent" in options["args"][0]
    assert options["env"][0] == {"name": "NODEKEEPER_URL", "value": "http://nodekeeper.nodekeeper:8600"}
    assert options["volumeMounts"] == [{"name": "logs", "mountPath": "/tmp/ray"}]
    assert "nodekeeper-watch --detach --cloud aws" in str(attached["workerGroupSpecs"])

    # As Ray's autoscaler adds a pod.
    growth = [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": 2}]
    headers = {"Content-Type": "application/json-patch+json"}
    kubernetes.http.patch(_CLUSTER, json=growth, headers=headers).raise_for_status()
    if is_helm_4:
        assert "workerGroupSpecs" in shell(install, fails=True)
    shell(install + " --force-conflicts" * is_helm_4)
    assert spec()["autoscalerOptions"] == options

    shell(plain)
    assert spec() == original
