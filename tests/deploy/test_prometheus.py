"""The dashboard and the alerts, on a real Prometheus that scrapes two replicas with the shipped scrape config."""

import math
import re
import shutil
import subprocess
from contextlib import ExitStack, closing
from types import SimpleNamespace

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from nodekeeper import Client
from service.availability.overdue import count_overdue
from tests.deploy.files import ALERTS, DASHBOARD, DEPLOY, PANELS, ROOT, read
from tests.rigs.fake_gcs import FakeGcs
from tests.rigs.ports import free_port
from tests.rigs.service import ThreadService, token_entry
from tests.rigs.updates import allocated, launch_failed, launched, node_id, requested, running, stop_requested
from tests.rigs.waiting import eventually, listening

TARGETS = {
    f"{title}: {target['legendFormat']}": target["expr"]
    for title, panel in PANELS.items()
    for target in panel["targets"]
}
VARIABLES = {"$job": "nodekeeper", "$cluster": "prod", "$__rate_interval": "5m"}
PRICES = {"cpu": {"hourly_cost": 0.5}, "gpu": {"hourly_cost": 3}}


class Prometheus:
    def __init__(self, folder, replicas):
        config = read("prometheus/prometheus.yml")
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        self.instances = [f"127.0.0.1:{replica.port}" for replica in replicas]
        # Many operators label their targets with a cluster of their own.
        config["scrape_configs"][0]["static_configs"] = [{"targets": self.instances, "labels": {"cluster": "theirs"}}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        shutil.copy(DEPLOY / "prometheus/alerts.yml", folder)
        (folder / "secrets").mkdir()
        (folder / "secrets/nodekeeper-token").write_text("scraper\n")
        self.port, self.frozen_at = free_port(), None
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", trust_env=False, timeout=60)
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]
        self._process = subprocess.Popen(
            ["prometheus", *flags, f"--web.listen-address=127.0.0.1:{self.port}"], cwd=folder
        )

    def query(self, expression):
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        at = {"time": self.frozen_at} if self.frozen_at else {}
        reply = self.http.post("/api/v1/query", data={"query": expression, **at}).json()
        assert reply["status"] == "success", reply
        return [(series["metric"], float(series["value"][1])) for series in reply["data"]["result"]]

    def numbers(self, expression):
        return [value for _, value in self.query(expression) if math.isfinite(value)]

    def await_scrapes(self, count):
        """Until each replica has been scraped this many more times."""
        eventually(lambda: listening(self.port) and self.http.get("/-/ready").is_success, 60)
        before = max(self.numbers("sum_over_time(up[1h])"), default=0)
        eventually(lambda: len(self.query(f"sum_over_time(up[1h]) >= {before + count}")) == 2, 90, pause=0.2)

    def total_from(self, instance, expression):
        """What the query adds up to if only this replica is scraped."""
        return sum(self.numbers(expression.replace('job="$job"', f'job="$job", instance="{instance}"')))

    def close(self):
        self._process.kill()
        self._process.wait()
        self.http.close()


def neglect(replicas):
    """Leave problems in both clusters, and let two hours pass."""
    with closing(Client(replicas[0].url, "sick", "writer")) as sick:
        sick.report_autoscaler({})
        sick.send_updates([*running("head", "cpu", node_kind="HEAD"), *allocated("lost"), *requested("stuck")])
        replicas[0].send(allocated("lost-1"), allocated("lost-2"), requested("stuck"))
        for replica in replicas:
            replica.advance(7_200)
        replicas[0].write(count_overdue)
        sick.send_interruption({"cloud_instance_id": "vm-head", "kind": "preemption"})


def work(replicas, gcs, turn):
    """Launch three nodes, fail to launch one, drain an idle one, and get a notice for a busy one."""
    first, second = replicas
    busy, idle, small = (f"{name}-{turn}" for name in ("busy", "idle", "small"))
    for name in (busy, idle):
        gcs.add_node(node_id(name), f"vm-{name}", {"CPU": 8, "GPU": 1}, busy=name == busy)
    first.send(launched(busy), launched(idle), launched(small, "cpu"), launch_failed(f"failed-{turn}"))
    [drain] = second.send(stop_requested(idle))
    first.reaches(drain, "succeeded")
    second.client.send_interruption({"cloud_instance_id": f"vm-{busy}", "kind": "rebalance"})
    first.client.put_resource_request(f"job-{turn}", [{"CPU": 4}] * 10 + [{"GPU": 0.5}], ttl_seconds=3_600)
    for replica in replicas:
        replica.client.get_cluster()


@pytest.fixture(scope="module")
def site(needs_prometheus, sqlite_template, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    database_url = f"sqlite:///{shutil.copy(sqlite_template, folder)}"
    with ExitStack() as stack:
        gcs, locked_gcs = (stack.enter_context(closing(FakeGcs(token))) for token in (None, "not ours"))
        gcs.add_node(node_id("head"), "vm-head", head=True)
        config = {
            "tokens": [token_entry("writer", "admin"), token_entry("scraper", "read")],
            # It holds no cluster, so that it adds its series and no problem.
            "quotas": [{"name": "team", "cluster_patterns": ["team-*"], "resources": {"GPU": 8}, "monthly_cost": 100}],
            "clusters": {
                "prod": {"gcs_address": gcs.address, "node_types": PRICES},
                "sick": {"gcs_address": locked_gcs.address},
            },
        }
        replicas = [
            stack.enter_context(closing(ThreadService(folder, database_url, config, "writer"))).start()
            for _ in range(2)
        ]
        neglect(replicas)
        client = replicas[0].client
        # An increase needs a scrape before the work and one after it.
        work(replicas, gcs, 1)
        prometheus = stack.enter_context(closing(Prometheus(folder, replicas)))
        prometheus.await_scrapes(2)
        work(replicas, gcs, 2)
        # The node is busy, so this drain stays under way.
        client.drain_instance("busy-1", deadline_seconds=3_600)
        eventually(lambda: client.get_resources()["total"].get("GPU"))
        eventually(lambda: all(cluster["gcs"] for cluster in client.list_clusters()))
        prometheus.await_scrapes(3)
        eventually(lambda: prometheus.query("count(up == 1) == 2"))
        # That drain is running now and then, and pending in between. Both replicas must have seen the same.
        alike = 'count(nodekeeper_operations{cluster="prod"} offset 1s > 0) by (kind, state) == 2'
        (prometheus.frozen_at,) = eventually(lambda: prometheus.numbers(f"vector(time() - 1) and on () ({alike})"), 60)
        with closing(Client(replicas[0].url, "sick", "writer")) as sick:
            problems = list(sick.list_problems())
        yield SimpleNamespace(
            prometheus=prometheus, prod=client.get_cluster(), sick_problems=problems, metrics=client.get_metrics()
        )


@pytest.mark.parametrize("name", TARGETS)
def test_a_panel_has_data_and_fills_its_legend(site, name):
    series = site.prometheus.query(TARGETS[name])
    assert any(math.isfinite(value) for _, value in series)
    for labels, _ in series:
        assert set(re.findall(r"\{\{(\w+)\}\}", name)) <= set(labels)


@pytest.mark.parametrize("name", [name for name, query in TARGETS.items() if "$cluster" in query])
def test_a_panel_about_a_cluster_shows_with_two_replicas_what_it_shows_with_one(site, name):
    prometheus, query = site.prometheus, TARGETS[name]
    assert not any("instance" in labels for labels, _ in prometheus.query(query))
    alone = max(prometheus.total_from(instance, query) for instance in prometheus.instances)
    # Replicas are scraped at different moments, which moves scores and increases a little.
    assert sum(prometheus.numbers(query)) == pytest.approx(alone, rel=0.25)


def test_every_panel_about_a_cluster_picks_one_replica_before_anything_else():
    """Comparing values cannot show this for a panel that is at zero, or for a quantile."""
    for query in (query for query in TARGETS.values() if "$cluster" in query):
        picked = re.findall(r"(?:max|min)(?: by \([^)]*\) )?\((?:increase\()?nodekeeper_", query)
        assert len(picked) == query.count("nodekeeper_"), query


def test_the_headline_numbers_are_those_of_the_api(site):
    expected = {
        "Problems": sum(site.prod["problems"].values()),
        "GCS": 1,
        "Live instances": site.prod["live_instances"],
        "Cost an hour": site.prod["hourly_cost"],
        "Live operations": site.prod["live_operations"],
        "Replicas up": 2,
    }
    assert all(expected.values())
    shown = {title: site.prometheus.numbers(PANELS[title]["targets"][0]["expr"]) for title in expected}
    assert shown == {title: [value] for title, value in expected.items()}


def test_requests_add_up_over_replicas(site):
    prometheus, query = site.prometheus, PANELS["API requests"]["targets"][0]["expr"]
    each = [prometheus.total_from(instance, query) for instance in prometheus.instances]
    assert all(each)
    assert sum(prometheus.numbers(query)) == pytest.approx(sum(each))


def test_the_variables_offer_the_job_and_the_clusters(site):
    source, *variables = DASHBOARD["templating"]["list"]
    assert {item["datasource"]["uid"] for item in (*PANELS.values(), *variables)} == {f"${{{source['name']}}}"}
    offered = {}
    for variable in variables:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        offered[variable["name"]] = {labels[label] for labels, _ in site.prometheus.query(selector)}
    assert offered == {"job": {"nodekeeper"}, "cluster": {"prod", "sick"}}


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_reads_series_that_exist(site, name):
    expression = ALERTS[name]["expr"]
    selectors = re.findall(r"\b(?:up|process_\w+|nodekeeper_\w+)\b(?:\{.*?\})?", expression)
    assert selectors
    for selector in selectors:
        # The service has had no server error.
        assert site.prometheus.query(selector.replace('"5.."', '"2.."')), selector


def test_the_alerts_that_hold_are_those_that_the_clusters_deserve_once_each(site):
    holding = [
        (name.removeprefix("Nodekeeper"), labels.get("cluster"), value)
        for name, rule in ALERTS.items()
        for labels, value in site.prometheus.query(rule["expr"])
        # Whether this holds depends on the load of the machine.
        if name != "NodekeeperSlowRequests"
    ]
    assert sorted(holding) == [
        ("AutoscalerSilent", "sick", 1),
        ("DemandUnmet", "prod", 80),
        ("GcsUnreachable", "sick", 1),
        ("HeadInterrupted", "sick", 1),
        ("Problem", "prod", 1),
        ("Problem", "prod", 1),
        ("Problem", "sick", 1),
        ("SuspectedLeak", "prod", 2),
    ]


def test_an_alert_about_a_problem_has_the_severity_that_the_api_gives_it(site):
    severities = {
        (labels.get("kind") or re.search(r'kind="(\w+)"', rule["expr"])[1], rule["labels"]["severity"])
        for rule in ALERTS.values()
        if "nodekeeper_problems{" in rule["expr"]
        for labels, _ in site.prometheus.query(rule["expr"])
        if labels["cluster"] == "sick"
    }
    assert severities == {(problem["kind"], problem["severity"]) for problem in site.sick_problems}


def test_prometheus_itself_raises_the_alert_that_has_no_delay(site):
    def firing():
        alerts = site.prometheus.http.get("/api/v1/alerts").json()["data"]["alerts"]
        return [alert["annotations"]["summary"] for alert in alerts if alert["state"] == "firing"]

    assert "The cloud gave notice for the head of sick." in eventually(firing)


def test_the_metrics_of_a_busy_service_are_valid(site, promtool):
    promtool("check", "metrics", text=site.metrics)


def test_the_manual_lists_every_metric_with_its_type_and_labels(site):
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    rows = re.findall(r"^\| `((?:nodekeeper|process)_\w+)` \| (\w+) \|([^|]*)\|", manual, re.M)
    assert {name.removesuffix("_total"): (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows} == {
        family.name: (family.type, set(family.samples[0].labels) - {"cluster", "le"})
        for family in text_string_to_metric_families(site.metrics)
        if not family.name.endswith("_created")
    }
