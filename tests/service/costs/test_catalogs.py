"""From a `ray up` file's node type, or a pod, to its price in a catalog."""

import pytest

from nodekeeper.protocol.machines import machine_of
from schemas.machines import Machine
from service.costs.catalog_csv import BadCatalog, parse_catalog
from service.costs.catalog_prices import catalog_price
from service.costs.rules import cost_between, shortened
from tests.rigs.catalogs import AWS, AZURE, GCP

ITEMS = {name: listings for text in (AWS, GCP, AZURE) for name, listings in parse_catalog(text.encode()).items()}
ON_AWS = {"type": "aws", "region": "us-east-1", "availability_zone": "us-east-1a, us-east-1b"}
ON_GCP = {"type": "gcp", "region": "us-west1", "availability_zone": "us-west1-a"}
ON_AZURE = {"type": "azure", "location": "West US 2", "availability_zone": "auto"}
T4 = "projects/p/zones/us-west1-a/acceleratorTypes/nvidia-tesla-t4"


def attached(kind, count):
    return {"guestAccelerators": [{"acceleratorType": kind, "acceleratorCount": count}]}


def both_prices(machine, has_gpus=False):
    return tuple(catalog_price(ITEMS, Machine(**machine), spot, has_gpus) for spot in (False, True))


@pytest.mark.parametrize(
    ("provider", "node_config", "prices"),
    [
        (ON_AWS, {"InstanceType": "g5.xlarge"}, (1, 0.4)),
        ({**ON_AWS, "region": "eu-west-1"}, {"InstanceType": "g5.xlarge"}, (1.5, None)),
        ({**ON_AWS, "region": "us-west-2"}, {"InstanceType": "g5.xlarge"}, (None, None)),
        (ON_GCP, {"machineType": "zones/us-west1-a/machineTypes/n1-standard-8"}, (0.4, 0.1)),
        (ON_GCP, {"machineType": "n1-standard-8", **attached(T4, 4)}, (1.8, 0.7)),
        (ON_GCP, {"machineType": "n1-standard-8", **attached("nvidia-tesla-v100", 1)}, (None, None)),
        (ON_GCP, {"machineType": "a2-highgpu-2g"}, (7.5, 2.5)),
        (ON_GCP, {"machineType": "a2-highgpu-2g", **attached("nvidia-tesla-a100", 2)}, (7.5, 2.5)),
        (ON_GCP, {"machineType": "a4-highgpu-8g"}, (90, 30)),
        (ON_GCP, {"machineType": "g2-standard-24"}, (2.1, None)),
        (ON_GCP, {"acceleratorType": "v4-8"}, (12, 4)),
        (ON_GCP, {"acceleratorType": "v6e-8"}, (20, None)),
        (ON_AZURE, {"azure_arm_parameters": {"vmSize": "standard_nc4AS_t4_V3"}}, (0.5, 0.2)),
        (ON_AZURE, {"azure_arm_parameters": {"vmSize": "Standard_NC40ads_H100_v5"}}, (None, None)),
    ],
)
def test_a_node_types_prices_on_demand_and_as_spot(provider, node_config, prices):
    assert both_prices(machine_of(provider, node_config)) == prices


def test_a_node_config_that_makes_no_sense_is_no_machine():
    assert machine_of(ON_GCP, {"guestAccelerators": "t4"}) is None


@pytest.mark.parametrize(("zone_id", "spot"), [("use1-az1", 0.3), ("use1-az2", 0.5), ("use1-az4", 0.4)])
def test_an_aws_zone_is_found_by_its_id(zone_id, spot):
    assert both_prices({"instance_type": "g5.xlarge", "region": "us-east-1", "zone_ids": [zone_id]}) == (1, spot)


def test_a_gcp_machine_with_gpus_of_unknown_kind_is_not_priced_without_them():
    assert both_prices({"instance_type": "n1-standard-8", "region": "us-west1"}, has_gpus=True) == (None, None)


@pytest.mark.parametrize(
    ("pod", "price"),
    [
        ({"CPU": 4, "GPU": 1}, 1.5),
        ({"CPU": 24, "GPU": 1}, 3),
        ({"CPU": 1, "memory": 144 * 2**30}, 4.5),
        ({"CPU": 64}, 6),
        ({}, None),
    ],
)
def test_a_pod_pays_for_its_largest_share_of_its_node(pod, price):
    assert both_prices({"instance_type": "g5.12xlarge", "region": "us-east-1", "pod": pod})[0] == price


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_catalog_as_a_spreadsheet_saves_it(encoding):
    saved = AWS.replace("InstanceType,", " instancetype ,").replace("m5.large", " M5.Large") + ",,,\n\n"
    assert parse_catalog(saved.replace("\n", "\r\n").encode(encoding)) == parse_catalog(AWS.encode())


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "lacks InstanceType, Region, Price"),
        (b"<html>Sign in</html>", "not in SkyPilot's CSV form"),
        (b"\x1f\x8b\x08", "not UTF-8"),
        (AWS.partition("\n")[0].encode(), "lists no instance type"),
        (AWS[:-30].encode(), "line 7: it has 8 values"),
        (AWS[:160].encode(), "line 2"),
        *((AWS.replace(",6.0,", f",{bad},").encode(), "line 6: its Price") for bad in ("$6", "-6", "inf")),
    ],
)
def test_a_bad_catalog_is_refused_with_its_cause(content, words):
    with pytest.raises(BadCatalog, match=words):
        parse_catalog(content)


def test_a_shortened_history_costs_the_same_and_keeps_its_latest_steps():
    prices = [(600.0 * n, 1 + n % 7 / 10) for n in range(50)]
    short = shortened(prices, 10)
    assert (len(short), short[-8:]) == (10, prices[-8:])
    assert cost_between(short, -900, 40_000) == pytest.approx(cost_between(prices, -900, 40_000))
