import re
import shutil

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from api.metrics.clusters import MOST_LABEL_VALUES
from tests.deploy.files import ALERTS, DEPLOY, ROOT, read
from tests.rigs.service import token_entry
from tests.rigs.updates import launched, running

AWKWARD_NAMES = ['say "hi"', "back\\slash\\", "two\nlines", "a\rb", '"} 1\nforged 1', "# EOF", "節点 🚀", " ", "other"]


def samples(service):
    families = text_string_to_metric_families(service.client.get_metrics())
    return [sample for family in families for sample in family.samples]


def label_values(found, label):
    return {sample.labels[label] for sample in found if label in sample.labels}


def total(found, name, **labels):
    return sum(sample.value for sample in found if sample.name == name and labels.items() <= sample.labels.items())


def test_the_rules_are_valid_and_pass_their_unit_tests(promtool):
    promtool("check", "rules", "--lint-fatal", DEPLOY / "prometheus/alerts.yml")
    promtool("test", "rules", DEPLOY / "prometheus/alerts.test.yml")


def test_every_alert_has_a_unit_test_in_which_it_fires_and_one_in_which_it_does_not():
    checks = [check for test in read("prometheus/alerts.test.yml")["tests"] for check in test["alert_rule_test"]]
    tested = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert tested == {(name, fires) for name in ALERTS for fires in (True, False)}


@pytest.mark.parametrize("name", ["prometheus.yml", "prometheus-kubernetes.yml"])
def test_a_scrape_config_is_valid_once_it_has_a_token(promtool, tmp_path, name):
    config = read(f"prometheus/{name}")
    # Debian builds Prometheus without Kubernetes discovery.
    config["scrape_configs"][0].pop("kubernetes_sd_configs", None)
    (tmp_path / name).write_text(yaml.safe_dump(config))
    shutil.copy(DEPLOY / "prometheus/alerts.yml", tmp_path)
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/nodekeeper-token").write_text("token")
    promtool("check", "config", tmp_path / name)


def test_the_metrics_of_a_service_with_no_cluster_are_valid(promtool, serve):
    promtool("check", "metrics", text=serve(workers=False).client.get_metrics())


def test_awkward_names_stay_inside_their_labels(promtool, service):
    service.send(*(launched(f"i{number}", name) for number, name in enumerate(AWKWARD_NAMES)))
    service.client.put_resource_request("job", [dict.fromkeys(AWKWARD_NAMES, 1)])
    promtool("check", "metrics", text=service.client.get_metrics())
    found = samples(service)
    for name in AWKWARD_NAMES:
        assert total(found, "nodekeeper_instances", node_type=name) == 1
        assert total(found, "nodekeeper_demand_requested", resource=name) == 1
    assert "forged" not in {sample.name for sample in found}


def test_node_types_past_the_bound_become_other_and_are_still_counted(promtool, serve):
    service, count = serve({"node_types": {"zz-configured": {}}}, workers=False), MOST_LABEL_VALUES + 50
    service.send(*(launched(f"i{number}", f"type-{number}") for number in range(count)), running("z", "zz-configured"))
    promtool("check", "metrics", text=service.client.get_metrics())
    found = samples(service)
    assert {"other", "zz-configured"} <= label_values(found, "node_type")
    assert len(label_values(found, "node_type")) <= MOST_LABEL_VALUES + 1
    assert total(found, "nodekeeper_instances") == count + 1
    assert total(found, "nodekeeper_launch_duration_seconds_count") == count


def test_resources_past_the_bound_become_other_and_are_still_counted(service):
    count = MOST_LABEL_VALUES + 50
    service.client.put_resource_request("job", [{f"A{number}": 1} for number in range(count)] + [{"GPU": 1}])
    found = samples(service)
    assert {"other", "CPU", "GPU"} <= label_values(found, "resource")
    assert len(label_values(found, "resource")) <= MOST_LABEL_VALUES + 1
    assert total(found, "nodekeeper_demand_requested") == count + 1


def test_paths_and_methods_that_callers_make_up_add_no_label_values(service):
    for number in range(3):
        service.http.get(f"/instances/i{number}")
        service.http.get(f"/unknown-{number}")
    service.http.request("PROPFIND", "/unknown")
    found = samples(service)
    assert label_values(found, "route") == {"/v1/clusters/{cluster}/instances/{instance_id}", "other"}
    assert label_values(found, "method") == {"GET", "other"}


def test_a_scrape_needs_a_token_and_shows_only_its_clusters(serve):
    config = {"tokens": [token_entry("scraper", "read", ["prod"])], "clusters": {"staging": {}}}
    service = serve({}, config=config, token="scraper", workers=False)
    assert label_values(samples(service), "cluster") == {"prod"}
    assert service.http.get(f"{service.url}/metrics", headers={"Authorization": ""}).status_code == 401


def test_the_manual_lists_every_alert_with_its_severity_and_delay():
    rows = re.findall(
        r"^\| `(Nodekeeper\w+)` \| (\w+) \| (\w+) \|", (ROOT / "docs/reference/metrics.md").read_text(), re.M
    )
    assert rows == [(name, rule["labels"]["severity"], rule.get("for", "0")) for name, rule in ALERTS.items()]
