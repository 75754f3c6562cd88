import subprocess
from contextlib import closing
from functools import partial

import pytest

from nodekeeper.protocol.exchange import NodeChanges, SeenNode
from service.clusters.nodes import record_nodes
from tests.rigs.fake_gcs import FakeGcs
from tests.rigs.service import COMMAND
from tests.rigs.updates import allocated, node_id, running, update
from tests.rigs.waiting import eventually


@pytest.fixture
def gcs():
    with closing(FakeGcs(namespaces=True)) as fake:
        yield fake


@pytest.mark.both_modes
def test_an_instance_names_its_jobs_owners_and_actors(serve, gcs):
    resources = {"CPU": 8, "GPU": 4, "memory": 2**35}
    gcs.add_node(node_id("a"), "vm-a", {**resources, "node:10.0.0.1": 1, "object_store_memory": 1e9})
    gcs.add_node(node_id("idle"), "vm-idle")
    gcs.add_job("01000000", owner="vision")
    for name in ("Trainer", "Trainer", "odd\x1b[2J\0"):
        gcs.holds("actor", "01000000", node_id("a"), {"GPU": 0.5}, name)
    gcs.holds("task", "02000000", node_id("a"), {"CPU": 3})
    service = serve({"gcs_address": gcs.address})
    service.send(running("a"), running("idle"), allocated("new"))

    def work(name):
        return service.client.get_instance(name)["work"]

    eventually(lambda: work("a") and work("a")["jobs"])
    assert work("a") == {
        "total": resources,
        "used": {"CPU": 3, "GPU": 1.5},
        "jobs": [
            {"job_id": "02000000", "owner": "02000000", "actors": {}},
            {"job_id": "01000000", "owner": "vision", "actors": {"Trainer": 2, "odd\x1b[2J\ufffd": 1}},
        ],
        "cut": False,
    }
    assert (work("idle")["jobs"], work("new")) == ([], None)
    text = subprocess.check_output([COMMAND, "describe", "a", "--url", service.url, "-c", "prod"], text=True)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert {"GPU 1.5 4", "memory 0.0 GiB 32.0 GiB", "01000000 vision 2 x Trainer, 1 x odd\\x1b[2J\ufffd"} <= set(lines)
    service.send([update("a", "RAY_STOPPED")])
    assert work("a") is None


def test_a_head_that_names_no_work_leaves_the_jobs_unknown(serve, gcs):
    service = serve({"gcs_address": gcs.address}, workers=False)
    service.send(running("a"))
    seen = SeenNode(node_id("a"), "RUNNING", "vm-a", False, {"CPU": 4}, {"CPU": 1}, {}, [], 0)
    service.write(partial(record_nodes, changes=NodeChanges([seen], None)))
    expected = {"total": {"CPU": 4}, "used": {"CPU": 1}, "jobs": None, "cut": False}
    assert service.client.get_instance("a")["work"] == expected
