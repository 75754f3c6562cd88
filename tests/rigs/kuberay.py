"""KubeRay's operator and a kubelet, played by a thread. Each pod is a node of a local Ray cluster."""

import itertools
import json
import threading
import time

from schemas.fields import format_time

NAMESPACE, NAME = "ray", "prod"
_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
_RAY_CLUSTERS = f"/apis/ray.io/v1/namespaces/{NAMESPACE}/rayclusters"
_RBAC = "rbac.authorization.k8s.io"
_ANY_FIELDS = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
_DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "rayclusters.ray.io"},
    "spec": {
        "group": "ray.io",
        "scope": "Namespaced",
        "names": {"kind": "RayCluster", "plural": "rayclusters"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": _ANY_FIELDS}],
    },
}
_POD_SPEC = {"containers": [{"name": "ray", "image": "ray"}], "terminationGracePeriodSeconds": 0}


def _permissions(name):
    """Those that KubeRay 1.7 gives the head's service account."""
    here = {"name": name, "namespace": NAMESPACE}
    return [
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "Role",
            "metadata": here,
            "rules": [
                {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch"]},
                {"apiGroups": [""], "resources": ["pods/resize"], "verbs": ["patch"]},
                {"apiGroups": ["ray.io"], "resources": ["rayclusters"], "verbs": ["get", "patch"]},
            ],
        },
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "RoleBinding",
            "metadata": here,
            "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", **here}],
        },
    ]


def define_ray_clusters(kubernetes):
    kubernetes.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}, _DEFINITION)
    kubernetes.kubectl("wait", "--for=condition=Established", "crd/rayclusters.ray.io")


def worker_group(name, resources, **more):
    parameters = {"num-cpus": "0", "resources": json.dumps(json.dumps(resources))}
    sizes = {"replicas": 0, "minReplicas": 0, "maxReplicas": 2}
    return {"groupName": name, **sizes, "rayStartParams": parameters, "template": {"spec": {**_POD_SPEC}}, **more}


class KubeRay:
    def __init__(self, kubernetes, ray, manifest, groups):
        self.name = manifest["metadata"]["name"]
        # Called with a pod's name and its container, once its node has started.
        self.post_start = lambda _pod, _container: None
        self._kubernetes, self._http, self._ray = kubernetes, kubernetes.http, ray
        # By group, the Kubernetes node that its pods get. Those of any other group are unschedulable, and so are
        # all but one of a multi-host replica.
        self.nodes = {}
        # While this is set, a pod that is to be deleted stays.
        self.slow_to_delete = False
        self.asked_to_delete = set()
        # The pods whose `ray start` has returned. It fails if its node is drained before that.
        self.started = set()
        self._numbers = itertools.count()
        define_ray_clusters(kubernetes)
        head = {"rayStartParams": {"num-cpus": "0"}, "template": {"spec": _POD_SPEC}}
        spec = {**manifest["spec"], "headGroupSpec": head, "workerGroupSpecs": groups}
        kubernetes.apply(*_permissions(self.name), {**manifest, "spec": spec})
        self._create_pod(f"{self.name}-head", "head", "headgroup", "control")
        self._stopping, self._failure = threading.Event(), None
        self._reconciling = threading.Lock()
        self._thread = threading.Thread(target=self._operate, daemon=True)
        self._thread.start()

    def autoscaler_environment(self):
        certificate, key = self._kubernetes.certificate(self.name, f"/CN=system:serviceaccount:{NAMESPACE}:{self.name}")
        return {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT_HTTPS": str(self._kubernetes.port),
            "KUBERAY_CRD_VER": "v1",
            "RAY_CLUSTER_NAME": self.name,
            "RAY_CLUSTER_NAMESPACE": NAMESPACE,
            "RAY_HEAD_POD_NAME": f"{self.name}-head",
            "RAY_KUBERAY_CLIENT_CERT_PATH": str(certificate),
            "RAY_KUBERAY_CLIENT_KEY_PATH": str(key),
            "RAY_KUBERAY_CA_CERT_PATH": str(self._kubernetes.ca_file),
        }

    def pods(self, group=None):
        """The names of the worker pods."""
        assert self._failure is None, self._failure
        selector = f"ray.io/group={group}" if group else "ray.io/node-type=worker"
        listed = self._http.get(
            _PODS, params={"labelSelector": f"{selector},ray.io/cluster={self.name}"}
        ).raise_for_status()
        return [pod["metadata"]["name"] for pod in listed.json()["items"]]

    def remove_workers(self):
        """Leave no pod, and no wish for one. A wish may still be on its way when the last pod goes."""
        with self._reconciling:
            groups = [{**group, "replicas": 0, "scaleStrategy": {"workersToDelete": []}} for group in self._groups()]
            self._merge(f"{_RAY_CLUSTERS}/{self.name}", {"spec": {"workerGroupSpecs": groups}})
            for pod in self.pods():
                self._delete_pod(pod)
            self.slow_to_delete = False

    def close(self):
        self._stopping.set()
        self._thread.join()

    def delete_cluster(self):
        self.close()
        self._http.delete(f"{_RAY_CLUSTERS}/{self.name}").raise_for_status()

    def _operate(self):
        try:
            while not self._stopping.wait(0.3):
                with self._reconciling:
                    for group in self._groups():
                        self._reconcile(group)
        except Exception as error:
            self._failure = error

    def _groups(self):
        return self._http.get(f"{_RAY_CLUSTERS}/{self.name}").raise_for_status().json()["spec"]["workerGroupSpecs"]

    def _reconcile(self, group):
        name, doomed = group["groupName"], set(group.get("scaleStrategy", {}).get("workersToDelete", []))
        self.asked_to_delete |= doomed
        pods = set(self.pods(name))
        for pod in () if self.slow_to_delete else pods & doomed:
            self._delete_pod(pod)
        hosts = group.get("numOfHosts", 1)
        if len(pods - doomed) >= group["replicas"] * hosts:
            return
        replica = f"{self.name}-{name}-{next(self._numbers)}"
        labels = {"ray.io/worker-group-replica-name": replica} if hosts > 1 else {}
        for host in reversed(range(hosts)):
            pod, node = (f"{replica}-{host}", None) if host else (replica, self.nodes.get(name))
            self._create_pod(pod, "worker", name, node, labels)
            if node:
                resources = json.loads(group["rayStartParams"]["resources"])
                self._ray.start_node(pod, "--num-cpus=0", f"--resources={resources}", node_type=name)
                self.started.add(pod)
                self.post_start(pod, group["template"]["spec"]["containers"][0])

    def _create_pod(self, name, kind, group, node, more_labels=()):
        labels = {"ray.io/cluster": self.name, "ray.io/node-type": kind, "ray.io/group": group, **dict(more_labels)}
        pod = {"metadata": {"name": name, "labels": labels}, "spec": {**_POD_SPEC, "nodeName": node}}
        self._http.post(_PODS, json=pod).raise_for_status()
        if node:
            container = {"name": "ray", "image": "ray", "imageID": "", "ready": True, "restartCount": 0}
            status = {"phase": "Running", "containerStatuses": [{**container, "state": {"running": {}}}]}
        else:
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            condition |= {"message": "0/3 nodes are available.", "lastTransitionTime": format_time(int(time.time()))}
            status = {"conditions": [condition]}
        self._merge(f"{_PODS}/{name}/status", {"status": status})

    def _delete_pod(self, name):
        self._http.delete(f"{_PODS}/{name}").raise_for_status()
        self._ray.kill_node(name)

    def _merge(self, path, change):
        headers = {"Content-Type": "application/merge-patch+json"}
        self._http.patch(path, json=change, headers=headers).raise_for_status()
