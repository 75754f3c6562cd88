"""A burst ends on a `ray up` cluster with no price typed. What its merge saved is checked against EC2's own record."""

import json
import time
from contextlib import closing

import pytest
import yaml

from schemas.fields import format_time
from tests.real.parity.scenarios import soon
from tests.rigs import hosts
from tests.rigs.ec2 import REGION
from tests.rigs.manual import ByAgent
from tests.rigs.ray_cluster import finish_job
from tests.rigs.ray_up import IDLE_SECONDS, RayUp, cluster_file
from tests.rigs.waiting import eventually

_SIZE, _SPOT, _ON_DEMAND = "c5.24xlarge", 1.5, 4.0
_CATALOG = f"""\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone
{_SIZE},,,96.0,192.0,,{_ON_DEMAND},,{REGION},usw2-az1
"""
# Only the times are shortened.
_STEERING = {"consolidate_after_seconds": 4, "return_grace_seconds": 2}
# The burst fills three machines, so one actor can be left on each however Ray places them.
_JOB = """
    import socket
    @ray.remote(num_cpus=1, max_restarts=-1, max_task_retries=-1)
    class Worker:
        def where(self): return socket.gethostname()
    def places(actors): return ray.get([actor.where.remote() for actor in actors])
    burst = [Worker.remote() for _ in range(9)]
    left = list(dict(zip(places(burst), burst)).values())
    for actor in burst:
        if actor not in left: ray.kill(actor)
    while not os.path.exists("stop"):
        with open("places.new", "w") as file: json.dump(places(left), file)
        os.replace("places.new", "places")
        time.sleep(0.5)
"""


@pytest.fixture
def cluster():
    if why := hosts.obstacle():
        pytest.skip(why)
    with closing(RayUp()) as cluster:
        content, market = cluster_file(), {"InstanceType": _SIZE, "InstanceMarketOptions": {"MarketType": "spot"}}
        spot = {"node_config": market, "resources": {"CPU": 3}, "max_workers": 3}
        content["available_node_types"] = {"head": content["available_node_types"]["head"], "spot": spot}
        cluster.write_file(content)
        cluster.ec2.spot_prices = {_SIZE: _SPOT}
        yield cluster
        # pytest shows this if the test has failed.
        print(cluster.autoscaler_log()[-6000:])


def set_mode(cluster, attached, mode):
    (attached.saved / "vms.csv").write_text(_CATALOG)
    config = yaml.safe_load((file := attached.saved / "nodekeeper.yaml").read_text())
    (settings,) = config["cluster_patterns"].values()
    settings |= {"mode": mode, "steering": _STEERING}
    file.write_text(yaml.safe_dump(config | {"prices": {"catalogs": ["vms.csv"]}}))
    cluster.shell("kill -HUP $(cat ~/.nodekeeper/nodekeeper.pid)")
    attached.wait_for(lambda summary: summary["mode"] == mode)


def test_a_burst_ends_and_the_merge_saves_what_the_clouds_record_shows(cluster):
    attached, ec2 = ByAgent(cluster), cluster.ec2
    client, places = attached.client, cluster.head.home / "places"
    set_mode(cluster, attached, "observe")
    job = cluster.start_job(_JOB)
    soon(lambda: places.exists() or (job.poll() is not None and finish_job(job)), 300)
    machines = json.loads(places.read_text())
    assert len(set(machines)) == 3

    # In observe mode Ray alone decides, and it ends only idle machines.
    time.sleep(IDLE_SECONDS + 3)
    soon(lambda: client.get_savings()["suggested"]["hourly_saving"] == 2 * _SPOT)
    assert sorted(ec2.machines("worker")) == sorted(machines)
    launched = ec2.launched()

    set_mode(cluster, attached, "active")
    soon(lambda: len(ec2.machines("worker")) == 1)
    (kept,) = ec2.machines("worker")
    soon(lambda: json.loads(places.read_text()) == [kept] * 3)
    soon(lambda: client.get_savings()["moves"]["hourly_saving"] == 2 * _SPOT)

    def agrees_with_ec2():
        now = time.time()
        found = json.loads(cluster.shell(f"nodekeeper savings --json --to {format_time(now)}"))
        workers = [name for name in ec2.launched_at if name not in ec2.machines("head")]
        billed = sum(ec2.terminated_at.get(name, now) - ec2.launched_at[name] for name in workers) / 3_600
        spared = sum(now - ec2.terminated_at[name] for name in machines if name != kept) / 3_600
        assert (found["unpriced_spot_types"], found["unpriced_move_types"]) == ([], [])
        # The work that is lost is on no bill.
        said = found["moves"]["net"] + found["moves"]["lost_work_cost"], found["spot"]["saved"]
        recorded = spared * _SPOT, billed * (_ON_DEMAND - _SPOT)
        print("savings:", said, "EC2:", recorded, found["moves"])
        return said == pytest.approx(recorded, rel=0.1)

    # We learn of each launch and end a few seconds late, which matters less as time passes.
    time.sleep(20)
    eventually(agrees_with_ec2, 150, pause=5)
    assert (ec2.machines("worker"), ec2.launched()) == ([kept], launched)
    assert [move["kind"] for move in client.list_moves(state="done")] == ["consolidate"] * 2

    (cluster.head.home / "stop").touch()
    finish_job(job)
    soon(lambda: client.get_savings()["moves"]["hourly_saving"] == 0)
    assert "Steering failed" not in cluster.autoscaler_log()
