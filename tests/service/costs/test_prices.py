"""Where a type's price comes from, and what happens when that source fails."""

import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from click.testing import CliRunner

from nodekeeper.base.timing import parse_time
from nodekeeper.cli.doctor.node_types import check_node_types
from nodekeeper.cli.main import app
from schemas.clusters import AutoscalerReport
from service.costs.ledger_updates import update_ledger
from service.costs.prices import PriceHistory
from service.updates.heartbeats import record_report
from tests.rigs.catalogs import AWS
from tests.rigs.pages import code_blocks
from tests.rigs.updates import running, update
from tests.rigs.waiting import eventually

HOUR, DAY = 3_600, 86_400
G5 = {"instance_type": "g5.xlarge", "region": "us-east-1"}
TYPED = {"node_types": {"gpu": {**G5, "market": "spot"}}}


@pytest.fixture
def catalog(tmp_path):
    (path := tmp_path / "vms.csv").write_text(AWS)
    return path


def naming(*catalogs):
    return {"prices": {"catalogs": list(map(str, catalogs))}}


def replace(path, text):
    """At once, so that no read sees it half written."""
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def item(service, name="gpu"):
    return next(item for item in service.client.get_availability()["items"] if item["node_type"] == name)


def price(service, name="gpu"):
    found = item(service, name)
    assert found["hourly_cost"] == (found["price"] and found["price"]["hourly"])
    return found["price"] and (found["price"]["hourly"], found["price"]["source"])


def report(service, machine=G5, **more):
    service.client.report_autoscaler({"node_types": {"gpu": {"market": "spot", "machine": machine, **more}}})


def problem(service, kind):
    return next((one for one in service.client.list_problems() if one["kind"] == kind), None)


def total(service):
    rows = service.client.get_costs("node_type")["items"]
    return [round(sum(row[field] for row in rows), 1) for field in ("cost", "unpriced_hours")]


def test_the_config_comes_before_the_cloud_and_the_cloud_before_a_catalog(serve, catalog):
    service = serve({}, config=naming("vms.csv"))
    report(service)
    eventually(lambda: price(service) == (0.4, "catalog"))
    assert parse_time(item(service)["price"]["at"]) == pytest.approx(catalog.stat().st_mtime, abs=1)
    report(service, spot_price=0.45, spot_price_at=service.now() - 60)
    assert price(service) == (0.45, "cloud")
    shown = CliRunner().invoke(app, ["scores", "--url", service.url, "-c", "prod"]).output
    assert "0.45 (cloud, 1 min" in shown
    service.reload({"clusters": {"prod": {"node_types": {"gpu": {"hourly_cost": 0}}}}, **naming("vms.csv")})
    assert price(service) == (0, "config")
    service.reload({"clusters": {"prod": {}}, **naming("vms.csv")})
    assert price(service) == (0.45, "cloud")
    service.reload({"clusters": {"prod": {"node_types": {"gpu": {"instance_type": "m5.large"}}}}, **naming("vms.csv")})
    assert price(service) == (0.04, "catalog")
    service.reload({"clusters": {"prod": {"node_types": {"gpu": {"instance_type": "m5.large"}}}}})
    assert price(service) is None


def test_a_ray_up_file_needs_no_head_to_be_priced(serve, catalog, tmp_path):
    spot = {"InstanceMarketOptions": {"MarketType": "spot"}}
    kinds = {"head": {"InstanceType": "m5.large"}, "gpu": {"InstanceType": "g5.xlarge", **spot}}
    file = {
        "cluster_name": "prod",
        "provider": {"type": "aws", "region": "us-east-1", "availability_zone": "us-east-1a"},
        "head_node_type": "head",
        "available_node_types": {name: {"node_config": config} for name, config in kinds.items()},
    }
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(file))
    service = serve({"ray_config": "cluster.yaml"}, config=naming(catalog))
    eventually(lambda: (price(service), price(service, "head")) == ((0.4, "catalog"), (0.1, "catalog")))
    assert item(service)["pool"] == "aws/us-east-1a/g5.xlarge/spot"


def test_the_clouds_last_price_holds_until_a_catalog_is_a_day_newer(serve, catalog):
    service = serve({}, config=naming(catalog))
    report(service, spot_price=0.45)
    report(service)
    assert price(service) == (0.45, "cloud")
    service.advance(2 * DAY)
    report(service)
    os.utime(catalog, (service.now() - 5,) * 2)
    eventually(lambda: price(service) == (0.4, "catalog"))


def test_a_spot_price_that_moves_is_charged_as_it_was_and_its_history_is_bounded(service):
    report(service, spot_price=1)
    service.send(running("a"))
    for spot_price in (3, 2):
        service.advance(HOUR)
        report(service, spot_price=spot_price)
    assert total(service) == [4, 0]
    assert service.client.get_cluster()["hourly_cost"] == 2
    assert 'node_type="gpu"} 2' in service.http.get(f"{service.url}/metrics").text
    for step in range(210):
        report(service, spot_price=5 + step)
    assert len(service.write(lambda change: PriceHistory.load(change).types["gpu"])) == 200


def test_a_cluster_with_only_spot_types_has_saved_against_the_catalogs_on_demand_price(serve, catalog):
    service = serve({}, config=naming(catalog))
    report(service)
    eventually(lambda: price(service))
    report(service, spot_price=0.25)
    service.send(running("a"))
    service.advance(4 * HOUR)
    report(service, spot_price=0.25)
    assert service.client.get_savings()["spot"]["saved"] == pytest.approx(3, abs=0.1)


def test_only_a_new_price_is_news_for_the_agent(service):
    def is_news(**fields):
        def work(change):
            kind = {"market": "spot", "machine": G5, **fields}
            record_report(change, AutoscalerReport(node_types={"gpu": kind}))
            return "agent" in change.topics

        return service.write(work)

    now = service.now()
    assert [is_news(spot_price=n, spot_price_at=now - age) for n, age in ((1, 9), (1, 8), (2, 7))] == [
        True,
        False,
        True,
    ]


def test_a_first_price_from_the_head_reaches_back(serve):
    service = serve({})
    service.send(running("a"), running("b"))
    service.advance(2 * HOUR)
    service.send([update("a", "RAY_STOPPED"), update("a", "TERMINATED")])
    assert total(service) == [0, 4]
    report(service, spot_price=2)
    eventually(lambda: total(service) == [8, 0])


def test_a_catalog_that_is_named_later_prices_a_cluster_that_has_ended(serve, catalog):
    service = serve({})
    report(service)
    service.send(running("a"))
    service.advance(10 * HOUR)
    report(service)
    service.send([update("a", "RAY_STOPPED"), update("a", "TERMINATED")])
    service.write(update_ledger)
    service.advance(2 * DAY)
    eventually(lambda: service.run(service.store.cluster_names()) == [], 60)
    service.reload({"clusters": {"prod": {}}, **naming(catalog)})
    eventually(lambda: total(service) == [4, 0])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.unlink(), "cannot be read: No such file"),
        (lambda path: replace(path, AWS.replace("0.300000", "0.9")[:-30]), "is malformed at line 7"),
        (lambda path: os.truncate(path, 2**31), "is larger than 32 MiB"),
    ],
)
def test_the_last_good_prices_hold_through_a_bad_catalog_and_a_restart(serve, catalog, spoil, words):
    service = serve(TYPED, config=naming("vms.csv"))
    eventually(lambda: price(service) == (0.4, "catalog"))
    service.stop()
    spoil(catalog)
    service.start()
    assert words in eventually(lambda: problem(service, "catalog_failing"))["detail"]
    assert price(service) == (0.4, "catalog")
    checked = CliRunner().invoke(app, ["check", str(service.config_file)])
    assert (checked.exit_code, f"vms.csv {words}" in checked.output) == (0, True)
    service.client.report_autoscaler({"node_types": {"new": {"machine": {**G5, "instance_type": "m5.large"}}}})
    assert price(service, "new") == (0.1, "catalog")
    replace(catalog, AWS.replace("0.300000", "0.7"))
    eventually(lambda: price(service) == (0.6, "catalog") and not problem(service, "catalog_failing"))


def test_a_replica_that_cannot_read_the_catalog_has_its_prices(serve, catalog):
    first = serve({}, config=naming(catalog))
    report(first)
    eventually(lambda: price(first))
    first.stop()
    catalog.unlink()
    second = serve({}, config=naming(catalog), workers=False)
    report(second, {**G5, "instance_type": "m5.large"})
    assert price(second) == (0.04, "catalog")


def test_a_stale_catalog_is_used_and_is_a_problem_only_for_those_who_need_it(serve, catalog):
    os.utime(catalog, (time.time() - 40 * DAY,) * 2)
    service = serve(TYPED, config=naming(catalog))
    eventually(lambda: price(service) == (0.4, "catalog"))
    assert "has not changed for 40 d" in problem(service, "catalog_stale")["detail"]
    assert "may be stale" in CliRunner().invoke(app, ["check", str(service.config_file)]).output
    service.reload({"clusters": {"prod": {"node_types": {"gpu": {**G5, "hourly_cost": 1}}}}, **naming(catalog)})
    assert problem(service, "catalog_stale") is None


@pytest.fixture
def web():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.set()
            server.may_answer.wait(60)
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(AWS.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.may_answer, server.status = threading.Event(), threading.Event(), 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


def test_a_url_that_hangs_holds_nothing_up_and_its_secrets_are_not_shown(serve, web):
    url = web.url.replace("//", "//me:hunter2@") + "/aws/vms.csv?signature=hunter2"
    service = serve(TYPED, config=naming(url))
    assert web.asked.wait(30)
    service.send(running("a"))
    assert price(service) is None
    web.status = 503
    web.may_answer.set()
    detail = eventually(lambda: problem(service, "catalog_failing"))["detail"]
    assert "aws/vms.csv cannot be fetched: its server answered 503" in detail and "hunter2" not in detail
    web.status = 200
    service.reload({"clusters": {"prod": TYPED}, **naming(url)})
    eventually(lambda: price(service) == (0.4, "catalog"))


def test_the_readmes_lines_name_a_catalog(serve, web):
    (block,) = code_blocks("README.md", "Add prices")
    lines = block.partition("<<END\n")[2].partition("END\n")[0]
    (url,) = (config := yaml.safe_load(lines))["prices"]["catalogs"]
    assert url.endswith("/aws/vms.csv")
    web.may_answer.set()
    service = serve({}, config=config | naming(f"{web.url}/aws/vms.csv"))
    report(service)
    eventually(lambda: price(service) == (0.4, "catalog"))


def test_the_doctor_says_what_each_unpriced_type_lacks(service):
    service.client.report_autoscaler({"node_types": {"gpu": {"machine": G5}, "pod": {}}})
    findings = check_node_types(service.client.get_cluster(), service.client.get_availability())
    unlisted, unknown = (finding for finding in findings if finding.check == "prices")
    assert "gpu (g5.xlarge in us-east-1)" in unlisted.detail and "prices.catalogs" in unlisted.remedy
    assert "for pod," in unknown.detail and "instance_type" in unknown.remedy
