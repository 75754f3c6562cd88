"""Direct mode, in which the service itself reaches the GCS and logs in to the nodes."""

import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from nodekeeper import Client
from tests.rigs.ray_cluster import marked
from tests.rigs.service import COMMAND, ProcessService, token_entry
from tests.rigs.sshd import Sshd
from tests.rigs.updates import installing, joined, running, stop_requested
from tests.rigs.waiting import eventually


def test_work_that_waits_is_seen_with_no_autoscaler(ray, serve, request):
    client = serve(ray.cluster_config).client
    job = ray.start_job("ray.get([ray.remote(num_cpus=3)(lambda: 1).remote() for _ in range(3)])", owner="vision")
    request.addfinalizer(lambda: (job.kill(), job.communicate()))

    def waiting():
        return [
            (item["source"], item["owner"], item["count"], item["reason"]) for item in client.get_waiting()["items"]
        ]

    eventually(lambda: waiting() == [("task", "vision", 3, "autoscaler_silent")], 120, pause=0.2)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_nodes_are_installed_drained_and_stopped_through_a_kill_of_the_service(ray, sshd, tmp_path, request, database):
    first, second, gate = f"{database}-a", f"{database}-b", tmp_path / "gate"
    cluster = {
        **ray.cluster_config,
        "runner": "ssh",
        "ssh": sshd.config,
        "install": {"commands": [ray.node_command("--num-cpus=1", marked(first))], "max_attempts": 1},
        "node_types": {
            "slow": {"commands": [f"echo waiting; until [ -e {gate} ]; do sleep 0.2; done", ray.node_command()]}
        },
    }
    service = ProcessService(tmp_path, request.getfixturevalue(f"{database}_url"), {"clusters": {"prod": cluster}})
    request.addfinalizer(service.close)
    client = service.start().client

    (install,) = service.send(installing(first, address="127.0.0.1"))
    assert service.reaches(install, "succeeded", seconds=120)["attempts"][0]["exit_code"] == 0
    first_node = ray.node_id(f"vm-{first}")
    service.send(joined(first, ray_node_id=first_node))
    eventually(lambda: client.get_resources()["total"].get("CPU") == 1)

    # A second install on the same machine finds the first one's raylet.
    (again,) = service.send(installing(f"{first}-again", cloud_instance_id=f"vm-{first}", address="127.0.0.1"))
    assert "already running" in service.reaches(again, "succeeded")["attempts"][0]["output"]
    assert len(ray.nodes(f"vm-{first}")) == 1
    record = f"{first}-again"
    service.send(joined(record, ray_node_id=first_node))

    ray.occupy(first)
    (drain,) = service.send(stop_requested(record, ray_node_id=first_node))
    refusal = service.reaches(drain, "failed")["error"]
    assert refusal["code"] == "drain_refused" and "idle" in refusal["message"]
    assert ray.status(first_node) == "RUNNING"
    service.send(joined(record, ray_node_id=first_node))
    eventually(lambda: {"running_work", "refused_drain"} <= {h["kind"] for h in client.get_holds(record)["items"]})
    ray.job(f"ray.kill(ray.get_actor({first!r}))")
    eventually(lambda: ray.status(first_node) == "IDLE", 60, pause=0.2)
    (drain,) = service.send(stop_requested(record, ray_node_id=first_node))
    service.reaches(drain, "succeeded")
    assert ray.status(first_node) == "DEAD"

    shapes = [{"resources": {"GPU": 0.5}, "count": 3, "label_selector": {"zone": "in(a, b)"}}]
    client.put_resource_request("job", shapes=shapes, ttl_seconds=5)
    eventually(lambda: ray.constraint() == [({"GPU": 0.5}, 3)])
    assert [shape.selector for shape in ray.state().slot.counts] == [(("zone", "in(a,b)"),)]
    eventually(lambda: ray.constraint() == [])

    (install,) = service.send(installing(second, "slow", address="127.0.0.1"))
    eventually(lambda: any("waiting" in attempt["output"] for attempt in client.get_operation(install)["attempts"]))
    service.kill()
    service.start()
    gate.touch()
    attempts = service.reaches(install, "succeeded", seconds=120)["attempts"]
    assert [(attempt["number"], attempt["exit_code"]) for attempt in attempts] == [(1, None), (2, 0)]
    (node,) = ray.nodes(f"vm-{second}")
    (stop,) = service.send(joined(second, ray_node_id=node.node_id), stop_requested(second, "OUTDATED", node.node_id))
    assert service.reaches(stop, "succeeded")["kind"] == "stop"
    assert ray.status(node.node_id) == "DEAD"
    assert ray.token_file.read_text() not in service.log()


def test_a_bad_token_is_named_as_the_cause(ray, serve, tmp_path):
    (tmp_path / "wrong").write_text("0" * 64)
    service = serve({**ray.cluster_config, "ray_token_file": str(tmp_path / "wrong")})
    (drain,) = service.send(running("a"), stop_requested("a"))
    assert eventually(lambda: service.client.get_operation(drain)["error"])["code"] == "gcs_unauthenticated"


@pytest.fixture
def far_side(needs_sshd):
    """A network namespace that is joined to ours by one cable, and cannot see our loopback."""
    if os.geteuid() != 0 or not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("a network namespace needs root and iproute2")
    holder = subprocess.Popen(["unshare", "--net", "sleep", "600"])
    eventually(lambda: psutil.Process(holder.pid).name() == "sleep")
    inside, cable = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"], f"nk{holder.pid}"
    try:
        for prefix, command in (
            ([], f"link add {cable} type veth peer name far netns {holder.pid}"),
            ([], f"addr add 10.251.77.1/30 dev {cable}"),
            ([], f"link set {cable} up"),
            (inside, "addr add 10.251.77.2/30 dev far"),
            (inside, "link set far up"),
            (inside, "link set lo up"),
        ):
            subprocess.run([*prefix, "ip", *command.split()], check=True)
        yield inside
    finally:
        subprocess.run(["ip", "link", "del", cable])
        holder.kill()
        holder.wait()


# Ray listens on loopback alone here, so the cable's near end passes the GCS's port on.
_RELAY = """
import asyncio, sys
async def pipe(reader, writer):
    while data := await reader.read(65536): writer.write(data)
    writer.close()
async def join(reader, writer):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(sys.argv[1]))
    await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True)
async def main():
    await (await asyncio.start_server(join, "10.251.77.1", int(sys.argv[1]))).serve_forever()
asyncio.run(main())
"""


def test_a_service_that_is_on_no_ray_node_runs_groups_through_ssh(ray, far_side, tmp_path, sqlite_url, request):
    ray.start_node("vm-group", "--num-cpus=2")
    port = ray.address.rpartition(":")[2]
    relay = subprocess.Popen([sys.executable, "-c", _RELAY, port], stderr=subprocess.DEVNULL)
    request.addfinalizer(lambda: (relay.kill(), relay.wait()))
    # The token reaches the driver from the service alone, and the cluster's Python has no path to our code.
    switches = {
        name: value for name, value in ray.switches.items() if name not in ("RAY_AUTH_TOKEN_PATH", "PYTHONPATH")
    }
    sshd = Sshd(tmp_path / "sshd", switches, hosts=("127.0.0.1", "10.251.77.1")).start()
    request.addfinalizer(sshd.stop)
    far_cluster = {**ray.cluster_config, "gcs_address": f"10.251.77.1:{port}", "runner": "ssh"}
    config = {
        "tokens": [token_entry("writer", "write")],
        "clusters": {"prod": {**far_cluster, "ssh": sshd.config, "python": ray.python}},
    }
    command = (*far_side, COMMAND, "serve", "--host", "10.251.77.2")
    service = ProcessService(tmp_path, sqlite_url, config, command=command)
    request.addfinalizer(service.close)
    service.url = f"http://10.251.77.2:{service.port}"
    service.start()

    source = """
        from nodekeeper import Client, current_worker
        with Client(cluster="prod").worker_group(2) as group: ranks = group.run(lambda: current_worker().rank)
        answer(ranks)
    """
    assert ray.job(source, NODEKEEPER_URL=service.url, NODEKEEPER_TOKEN="writer", no_proxy="*") == [0, 1]
    with Client(service.url, "prod", "writer") as client:
        (group,) = client.list_worker_groups()
    assert (group["state"], group["killed_ranks"]) == ("stopped", []), json.dumps(group)
    assert psutil.Process(service.process.pid).children() == []
    eventually(lambda: ray.held() == [], 40, pause=0.2)
