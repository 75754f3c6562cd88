"""A `ray up` file with `docker:`, where the SSH user is not the container's. Docker itself is a stand-in."""

import secrets
import subprocess
from contextlib import closing, suppress

import pytest

from nodekeeper import Client, NodekeeperError
from tests.real.parity.scenarios import soon
from tests.rigs import hosts, metadata
from tests.rigs.docker_hosts import CONTAINER, IMAGE, IMAGE_UID, DockerHost
from tests.rigs.ec2 import GATEWAY
from tests.rigs.ray_cluster import finish_job
from tests.rigs.ray_up import RayUp, cluster_file

URL = f"https://{GATEWAY}:8600"
ATTACH = (
    f"nodekeeper attach cluster.yaml --write --url {URL} --token-file head.token --ca-file service.crt "
    f"--metadata-url {metadata.URL}"
)
HOLD_A_WORKER = """
    def work():
        open(os.path.expanduser("~/working"), "w").close()
        while not os.path.exists(os.path.expanduser("~/done")): time.sleep(0.2)
        return os.getuid()
    answer(ray.get(ray.remote(num_cpus=0, resources={%r: 1}, max_retries=0)(work).remote()))
"""


class Service:
    """Each start takes only the newest token, and shows the newest certificate."""

    def __init__(self, cluster):
        self._cluster, self._process = cluster, None
        cluster.environment["NODEKEEPER_TOKEN"] = secrets.token_hex(32)
        cluster.cleanup.callback(self.stop)

    def new_certificate(self):
        self._cluster.shell(
            "umask 077; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=nodekeeper "
            f"-addext subjectAltName=IP:{GATEWAY} -keyout service.key -out service.crt"
        )

    def new_token(self):
        self._cluster.shell(
            "rm -f head.token\n"
            "nodekeeper token --name heads --role write --cluster-pattern prod --save head.token > nodekeeper.yaml\n"
            "echo 'cluster_patterns: {prod: {mode: active}}' >> nodekeeper.yaml"
        )
        return (self._cluster.home / "head.token").read_text().strip()

    def start(self):
        home, environment = self._cluster.home, self._cluster.environment
        flags = f"--config nodekeeper.yaml --host {GATEWAY} --tls-cert-file service.crt --tls-key-file service.key"
        with (home / "nodekeeper.log").open("a") as log:
            command = ["nodekeeper", "serve", *flags.split()]
            self._process = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)
        self.client = Client(URL, "prod", environment["NODEKEEPER_TOKEN"], retries=0, ca_file=str(home / "service.crt"))
        self.wait_for(self.client.get_health)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self.client.close()

    def wait_for(self, check):
        def passes():
            with suppress(NodekeeperError):
                return check()

        return soon(passes, 90)

    def wait_for_agent(self):
        self.wait_for(lambda: all(self.client.get_cluster()["capabilities"].values()))

    def heads(self):
        return len(self.client.poll_events(type="cluster.attached")["items"])

    def knows(self, machine):
        return any(item["cloud_instance_id"] == machine for item in self.client.list_instances())


def docker_cluster(ray_folder=None):
    cluster, content = RayUp(ray_folder, DockerHost), cluster_file()
    content["available_node_types"]["cpu"]["initialization_commands"] = ["true"]
    # Ray 2.61 mounts a token of its own. With or without us, it cannot start in a container that may not read that.
    content["initialization_commands"] = ["chmod -f 644 /tmp/ray_tmp_mount/prod/~/.ray/auth_token || true"]
    cluster.write_file({**content, "docker": {"image": IMAGE, "container_name": CONTAINER}})
    return cluster


@pytest.fixture
def cluster():
    if why := hosts.obstacle():
        pytest.skip(why)
    with closing(docker_cluster()) as cluster:
        yield cluster
        # pytest shows these if the test has failed.
        print((cluster.home / "nodekeeper.log").read_text()[-3000:])
        if cluster.ec2.machines("head"):
            print(cluster.head.read("/tmp/ray/session_latest/logs/monitor.{log,err}")[-6000:])


def files_with(host, secret, uid=0):
    """As that user of the machine finds them, in the container too. grep follows no link."""
    return host.run(f"grep -rlsF -D skip -e {secret} /home /tmp /run/machine/containers", uid).stdout.split()


def hold_a_worker(cluster, resource):
    known = set(cluster.ec2.machines())
    job = cluster.start_job(HOLD_A_WORKER % resource)

    def at_work():
        assert job.poll() is None, job.stdout.read()
        new = [host for name, host in list(cluster.ec2.hosts.items()) if name not in known]
        return next((host for host in new if (host.ray_home / "working").exists()), None)

    return job, soon(at_work)


def drains_on_a_warning(cluster, worker):
    worker.hears_from_its_cloud({metadata.SPOT: {"action": "terminate", "time": "2099-01-01T00:00:00Z"}})
    return soon(lambda: cluster.workers()[worker.name].status == "DRAINING", 30)


def test_the_token_reaches_the_heads_container_alone_and_is_renewed(cluster):
    service = Service(cluster)
    service.new_certificate()
    first = service.new_token()
    service.start()
    cluster.shell(f"{ATTACH}; ray up --yes cluster.yaml")
    service.wait_for_agent()
    head = cluster.head
    assert files_with(head, first) == [f"/run/machine/containers/{CONTAINER}/root/home/ray/nodekeeper.token"]
    assert not files_with(head, first, uid=1002)

    # The agent installs a worker.
    job, worker = hold_a_worker(cluster, "plain")
    service.wait_for(lambda: list(service.client.list_operations(kind="install", state="succeeded")))
    assert not files_with(worker, first)

    # A new token needs no restart. Meanwhile the service is down, so this worker's client can only be the head's copy.
    service.stop()
    second = service.new_token()
    cluster.shell("ray up --yes --no-restart cluster.yaml")
    other_job, other = hold_a_worker(cluster, "rare")
    assert drains_on_a_warning(cluster, other)
    service.start()
    service.wait_for(lambda: service.knows(other.name))
    assert not files_with(head, first) and not files_with(head, second, uid=1002)
    assert not files_with(worker, second) and not files_with(other, second)
    for host in (worker, other):
        (host.ray_home / "done").touch()
    assert (finish_job(job), finish_job(other_job)) == (IMAGE_UID, IMAGE_UID)

    # A new certificate does need one, but not of the container.
    service.stop()
    service.new_certificate()
    third = service.new_token()
    service.start()
    heads = service.heads()
    cluster.shell("ray up --yes cluster.yaml")
    assert (head.ray_home / "job1.py").exists()
    service.wait_for(lambda: service.heads() > heads)
    service.wait_for_agent()
    assert not files_with(head, second) and not files_with(head, third, uid=1002)
