"""The checks on a worker: what they find, and what a healthy machine may answer without being found sick."""

import shutil
import threading
import time
from types import SimpleNamespace

import pytest

from nodekeeper.notice_watcher import gpus, health, node_watch, raylets
from nodekeeper.notice_watcher.gpus import GpuCheck
from nodekeeper.notice_watcher.health import HealthChecks, check_disk, checks_for
from nodekeeper.notice_watcher.raylets import Raylet
from nodekeeper.protocol.faults import Fault
from nodekeeper.protocol.watches import WatchReport
from service.clusters.nodes import all_nodes
from tests.rigs.nvml import Driver, nvml
from tests.rigs.updates import node_id, running
from tests.rigs.waiting import eventually
from tests.rigs.watches import aws_warning


@pytest.fixture(autouse=True)
def pci(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(gpus, "_DRIVER", tmp_path / "nvidia")
    return tmp_path / "pci"


def checker(gpus, *visible):
    check = GpuCheck(Raylet("node", "gcs", "vm", gpus=gpus, visible_gpus=visible), nvml)
    return lambda: [(fault.kind, fault.certain) for fault in check()]


def test_a_fatal_xid_is_certain_and_stays_and_a_programs_own_is_nothing(monkeypatch):
    driver, check = Driver(monkeypatch, 2), checker(2)
    assert check() == []
    for xid, found in ((13, []), (31, []), (109, [False]), (79, [True]), (63, [True]), (13, [True])):
        driver.xid(1, xid)
        assert check() == check() == [("gpu_xid", certain) for certain in found]


def test_a_gpu_that_has_gone_is_certain_and_a_memory_error_is_a_suspicion(monkeypatch):
    driver, check = Driver(monkeypatch, 2), checker(2)
    driver.cards[0].memory_errors = 1
    driver.cards[1].errors["*"] = nvml.NVML_ERROR_GPU_IS_LOST
    assert check() == [("gpu_memory", False), ("gpu_lost", True)]


@pytest.mark.parametrize("visible", [("1",), ("GPU-1",)])
def test_a_gpu_or_a_mig_slice_that_is_another_pods_is_not_this_nodes_fault(monkeypatch, visible):
    driver, check = Driver(monkeypatch, 2), checker(1, *visible)
    check()
    driver.cards[0].errors["*"] = nvml.NVML_ERROR_GPU_IS_LOST
    driver.xid(0, 79)
    driver.xid(1, 95, instance=3)
    assert check() == []
    driver.xid(1, 95)
    assert check() == [("gpu_xid", True)]


@pytest.mark.parametrize("error", ["NOT_SUPPORTED", "NO_PERMISSION", "UNKNOWN"])
def test_a_card_that_will_not_say_is_not_sick(monkeypatch, error):
    Driver(monkeypatch).cards[0].errors["*"] = getattr(nvml, f"NVML_ERROR_{error}")
    assert checker(1)() == []


@pytest.mark.parametrize(
    ("cards", "offered", "mig", "missing"),
    [(0, 1, False, True), (7, 8, False, True), (1, 4, False, False), (2, 3, True, False), (8, 2, False, False)],
)
def test_fewer_gpus_than_the_node_offers_are_missing_unless_they_are_shared(monkeypatch, cards, offered, mig, missing):
    for card in Driver(monkeypatch, cards).cards:
        card.mig = mig
    assert checker(offered)() == [("gpu_missing", False)] * missing


@pytest.mark.parametrize(
    ("vendor", "kind", "loaded", "missing"),
    [
        ("10de", "030200", False, True),
        ("10de", "030200", True, False),
        ("1002", "030000", False, False),
        ("10de", "068000", False, False),
    ],
)
def test_an_image_with_no_driver_for_its_cards_has_no_gpus(monkeypatch, pci, vendor, kind, loaded, missing):
    Driver(monkeypatch).init_error = nvml.NVML_ERROR_LIBRARY_NOT_FOUND
    (card := pci / "0000:00:1e.0").mkdir(parents=True)
    (card / "vendor").write_text(f"0x{vendor}\n"), (card / "class").write_text(f"0x{kind}\n")
    if loaded:
        (pci.parent / "nvidia").mkdir()
    assert checker(1)() == [("gpu_missing", False)] * missing


def test_a_driver_that_does_not_work_matters_only_where_nvidias_gpus_are_offered(monkeypatch):
    driver = Driver(monkeypatch)
    driver.init_error = nvml.NVML_ERROR_LIBRARY_NOT_FOUND
    assert checker(1)() == []
    driver.init_error = nvml.NVML_ERROR_DRIVER_NOT_LOADED
    assert checker(1)() == [("gpu_missing", False)]
    assert checks_for(Raylet("node", "gcs", "vm")) == {}
    lists = "CPU,4,GPU,2.0,memory,9", "CPU,4,myGPU,2", "GPU,2,accelerator_type:AMD-Instinct-MI300X,1"
    assert [raylets._gpus(text) for text in lists] == [2, 0, 0]


def test_a_full_disk_is_a_suspicion_unless_ray_has_spilled_onto_it(tmp_path, monkeypatch):
    assert check_disk(tmp_path) == []
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4_096))
    (spilled := tmp_path / "ray_spilled_objects_abc").mkdir()
    assert [(fault.kind, fault.certain) for fault in check_disk(tmp_path)] == [("disk_full", False)]
    (spilled / "object").touch()
    assert check_disk(tmp_path) == []


def test_a_suspicion_must_last_and_a_check_that_hangs_is_one_and_holds_up_no_other():
    now, entered, release = [0], threading.Event(), threading.Event()
    found = [Fault("gpu_lost", "", certain=True), Fault("gpu_memory", "")]
    checks = {"disk": lambda: entered.set() or (release.wait() and []), "GPUs": lambda: found, "odd": lambda: 1 / 0}
    running_checks = HealthChecks(checks, lambda: now[0])
    running_checks.start(pause=3_600)

    def kinds(at):
        now[0] = at
        return [fault.kind for fault in running_checks.faults()]

    entered.wait()
    assert eventually(lambda: kinds(0)) == ["gpu_lost"]
    assert (kinds(30), kinds(60)) == (["gpu_lost", "gpu_memory"], ["gpu_lost", "gpu_memory", "check_hangs"])
    release.set()
    eventually(lambda: "check_hangs" not in kinds(60))
    running_checks.close()


def test_a_spot_warning_drains_the_node_while_a_check_hangs(watch, cloud, gcs, monkeypatch):
    entered, release = threading.Event(), threading.Event()
    monkeypatch.setattr(node_watch, "checks_for", lambda _: {"GPUs": lambda: entered.set() or (release.wait() and [])})
    watch("aws")
    entered.wait()
    cloud.says(aws_warning(round(time.time()) + 120))
    eventually(lambda: gcs.status(node_id("a")) == "DRAINING")
    release.set()


@pytest.mark.both_modes
def test_a_lost_gpu_reaches_the_service_which_drains_the_node(watch, cloud, gcs, serve, monkeypatch):
    Driver(monkeypatch).cards[0].errors["*"] = nvml.NVML_ERROR_GPU_IS_LOST
    monkeypatch.setattr(node_watch, "checks_for", lambda _: health.checks_for(Raylet("", "", "", gpus=1)))
    cloud.says({})
    watch("aws")
    eventually(lambda: any(b"gpu_lost" in value for value in gcs.store.copy().values()))
    service = serve({"gcs_address": gcs.address})
    # As when a running cluster is attached, the node is known to be sick before its instance is reported.
    eventually(lambda: any(node.detail.watch for node in service.write(all_nodes)))
    service.send(running("a"))
    eventually(lambda: gcs.status(node_id("a")) == "DRAINING")
    (fault,) = service.client.get_instance("a")["health"]["faults"]
    assert (fault["source"], fault["reason"]) == ("watch", "GPU 0 cannot be used: GPU is lost.")


@pytest.mark.parametrize("faults", ["7", "[7]", '[{"kind": 1, "reason": "", "certain": true}]', '[{"kind": "x"}]'])
def test_a_report_whose_faults_cannot_be_read_is_passed_over(faults):
    assert WatchReport.decode(f'{{"cloud": "aws", "blind": null, "faults": {faults}}}'.encode()) is None
