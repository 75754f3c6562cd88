"""Three owners' jobs come and go on real Ray while the service is away for three minutes."""

import time
from contextlib import closing

import pytest

from nodekeeper_server.demo.autoscaled import write_ray_file
from tests.rigs.attached import Attached
from tests.rigs.ray_cluster import finish_job
from tests.rigs.waiting import eventually

_TYPES = {"steady": {"resources": {"CPU": 4}, "min_workers": 1}, "passing": {"resources": {"CPU": 0, "GPU": 4}}}
_PRICES = {"steady": {"hourly_cost": 3_600}, "passing": {"hourly_cost": 7_200}}
_HOLD = """
    def hold():
        began = time.time()
        time.sleep({seconds})
        return time.time() - began
    answer(ray.get(ray.remote(**{resources})(hold).remote()))
"""


def test_each_owner_is_billed_within_a_tenth(ray, tmp_path):
    def start(owner, seconds, **resources):
        return ray.start_job(_HOLD.format(seconds=seconds, resources=resources), owner=owner)

    def charged():
        return {item["key"]: item["cost"] for item in service.client.get_costs("owner")["items"]}

    write_ray_file(ray, _TYPES, idle_seconds=5)
    with closing(Attached(ray, tmp_path, {"node_types": _PRICES})) as system:
        service = system.service
        system.start_agent()
        eventually(lambda: list(service.client.list_instances(status="RAY_RUNNING", instance_type="steady")), 150)
        vision = start("vision", 80, num_cpus=1)
        eventually(lambda: "vision" in charged(), 60)
        service.stop()
        back_at = time.monotonic() + 180
        # Its machine is launched and ended within the outage.
        search = start("search", 90, num_cpus=0, num_gpus=1)
        worked = {"vision": finish_job(vision)}
        worked["speech"] = finish_job(start("speech", 80, num_cpus=2))
        worked["search"] = 2 * finish_job(search)
        time.sleep(max(0, back_at - time.monotonic()))
        service.start()
        eventually(lambda: charged().keys() >= worked.keys(), 60, pause=0.5)
        print(f"charged {charged()}, worked out {worked}")
        assert {owner: charged()[owner] for owner in worked} == pytest.approx(worked, rel=0.1)
