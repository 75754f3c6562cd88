"""`nodekeeper doctor` names each fault that is planted in a real service and agent, and nothing else."""

import json
import ssl
import subprocess
from datetime import timedelta

import pytest
from click.testing import CliRunner

from api.client_wheel import build_wheel
from nodekeeper.adapter.head_client import HeadClient
from nodekeeper.cli.main import app
from nodekeeper.cli.saved_setup import saved_setup
from nodekeeper_server import certificates
from service.config.loading import token_digest
from tests.rigs.agent import greeting
from tests.rigs.ports import free_port
from tests.rigs.service import token_entry
from tests.rigs.updates import launch_failed, node_id, running
from tests.rigs.waiting import eventually

SERVED = build_wheel()[0].split("-")[1]
GPU = {"CPU": 4, "GPU": 1}
TYPES = {
    "head": {"resources": {"CPU": 2}, "max_workers": 0},
    "spot": {"resources": GPU, "market": "spot"},
    "steady": {"resources": GPU, "market": "on_demand"},
}
PRICES = {name: {"hourly_cost": price} for name, price in (("head", 0), ("spot", 1), ("steady", 3))}


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def doctor(*flags, **variables):
    result = CliRunner().invoke(app, ["doctor", "--json", *flags], env=variables, catch_exceptions=False)
    findings = json.loads(result.stdout)["findings"]
    assert result.exit_code == (4 if any(item["verdict"] == "fault" for item in findings) else 0)
    assert all(bool(item["remedy"]) == (item["verdict"] != "ok") for item in findings)
    return findings


def said(findings, verdict):
    return [f"{item['check']}: {item['detail']} {item['remedy']}" for item in findings if item["verdict"] == verdict]


def only(findings, verdict, *words):
    (line,) = said(findings, verdict)
    assert [word for word in words if word not in line] == [], line


def greet(service, **more):
    service.client.greet(greeting(**{"ray_version": "2.61.0", "client_version": SERVED, **more}))


def report(service, node_types=TYPES, **more):
    service.client.report_autoscaler({"node_types": node_types, "head_node_type": "head", **more})


class TestCluster:
    @pytest.fixture
    def mode(self):
        return "agent"

    @pytest.fixture
    def blind(self):
        """From the start, since the agent reads the watches' reports only once a minute."""
        return {}

    @pytest.fixture
    def service(self, serve, gcs, blind, monkeypatch):
        """Sound, with a worker of each market."""
        gcs.add_node(node_id("head"), "vm-head", head=True)
        for name in ("spot", "steady"):
            gcs.add_node(node_id(name), f"vm-{name}", GPU, busy=True)
            gcs.watch_reports(node_id(name), blind=blind.get(name))
        service = serve({"gcs_address": gcs.address, "node_types": PRICES})
        greet(service)
        report(service)
        service.send(running("spot", "spot"), running("steady", "steady"))
        eventually(lambda: [item["cloud"] for item in service.client.get_watches()["items"]] == ["aws", "aws"])
        monkeypatch.setenv("NODEKEEPER_URL", service.url)
        return service

    def test_a_sound_cluster_has_nothing_to_mend(self, service):
        checks = ["service", "token", "agent", "watch", "markets", "prices", "choice"]
        assert [(item["check"], item["verdict"]) for item in doctor()] == [(check, "ok") for check in checks]
        text = CliRunner().invoke(app, ["doctor"]).stdout
        assert f"Ray 2.61.0, client {SERVED}" in text and text.endswith("No fault.\n")

    @pytest.mark.parametrize(("outdated", "kind"), [(False, "agent_not_running"), (True, "agent_outdated")])
    def test_a_head_that_runs_as_plain_ray(self, service, outdated, kind):
        absence = {"reason": "No \x1b[2J pydantic.", "outdated": outdated, "client_version": SERVED}
        service.http.put("/head/absence", json=absence).raise_for_status()
        only(doctor(), "fault", kind, "pydantic", "nodekeeper upgrade FILE")
        text = CliRunner().invoke(app, ["doctor"]).stdout
        assert "FAULT" in text and text.replace("\n", "").isprintable()

    def test_steering_that_fails(self, service):
        report(service, steering_error="KeyError: 'x'")
        only(doctor(), "fault", "steering_failing", "KeyError")

    def test_a_head_that_has_gone_silent_and_then_ended(self, service):
        service.agent.stop()
        service.agent.join()
        service.advance(300)
        only(doctor(), "fault", "autoscaler_silent")
        service.advance(2 * 86_400)
        assert doctor()[-1]["detail"].startswith("Every cluster has ended")
        assert "has ended" in said(doctor("-c", "prod"), "advice")[0]

    def test_a_gcs_that_does_not_answer(self, service, gcs):
        gcs.stop()
        eventually(lambda: service.client.get_cluster()["problems"], 40)
        only(doctor(), "fault", "gcs_unreachable")

    def test_a_client_that_is_not_the_one_served(self, service):
        release = SERVED.partition("+")[0]
        for version, *words in (
            (None, "older", "nodekeeper upgrade FILE"),
            ("0.10.0+g1", "older", SERVED, "nodekeeper upgrade FILE"),
            (f"{release}+g1", "another build", "nodekeeper upgrade FILE"),
            ("100.0.0", "newer", "Upgrade the service"),
        ):
            greet(service, client_version=version)
            only(doctor(), "advice", *words)
        greet(service, client_version=release)
        assert said(doctor(), "advice") == []

    @pytest.mark.parametrize("blind", [{"steady": "It timed out."}])
    def test_a_blind_watch_is_a_fault_on_any_worker(self, service):
        only(findings := doctor(), "fault", "watch: ", "vm-steady", "It timed out.", "hop limit")
        assert said(findings, "advice") == []

    def test_a_missing_watch_is_a_fault_on_spot_alone(self, service, gcs):
        for name, node_type in (("a", "spot"), ("b", "spot"), ("c", "steady")):
            gcs.add_node(node_id(name), f"vm-{name}", GPU, busy=True)
            service.send(running(name, node_type))
        eventually(lambda: len(service.client.get_watches()["items"]) == 5)
        only(doctor(), "advice", "yet to report from 3 new workers")
        service.advance(125)
        report(service)
        only(findings := doctor(), "fault", "2 workers", "vm-a, vm-b", "--cloud")
        only(findings, "advice", "vm-c")

    def test_node_types_and_other_problems_are_advice(self, service):
        for changes, *words in (
            ({"steady": {"resources": GPU}}, "markets: ", "market of steady"),
            ({"extra": TYPES["steady"]}, "prices: ", "no price for extra"),
            ({"spot": TYPES["steady"]}, "No worker type is spot"),
            ({"steady": TYPES["spot"]}, "Only spot types could stand in for spot, steady"),
            ({"steady": {**TYPES["steady"], "max_workers": 0}}, "No other type could hold the work of spot"),
            ({"steady": {**TYPES["steady"], "resources": {"CPU": 64}}}, "No other type could hold the work of spot"),
            ({"spot": {**TYPES["spot"], "resources": {"CPU": 4}}}, "No other type could hold the work of spot"),
            ({"spot": {**TYPES["spot"], "resources": {**GPU, "TPU": 1}}}, "No other type could hold the work of spot"),
            ({"spot": {**TYPES["spot"], "resources": {**GPU, "GPU": 8}}}, "Only smaller types"),
        ):
            report(service, TYPES | changes)
            only(findings := doctor(), "advice", *words)
            assert said(findings, "fault") == []
        report(service, TYPES | {"spot": {**TYPES["spot"], "resources": {**GPU, "accelerator_type:T4": 1}}})
        service.send(*(launch_failed(name, "spot") for name in "abc"))
        only(doctor(), "advice", "launches_failing", "nodekeeper status")

    def test_a_cluster_that_is_not_steered(self, service):
        for settings, words in (({"mode": "observe"}, "observe mode"), ({"steering": {"enabled": False}}, "is off")):
            service.reload({"clusters": {"prod": {"node_types": PRICES, **settings}}})
            only(doctor(), "advice", words)


def test_a_cluster_that_no_head_has_greeted(serve):
    service = serve(config={"cluster_patterns": {"a-*": {}}})
    only(doctor("--url", service.url), "fault", "No cluster", "nodekeeper attach")
    only(doctor("--url", service.url, "-c", "a-1"), "fault", "No head has greeted", "nodekeeper attach")
    only(doctor("--url", service.url, "-c", "b-1"), "fault", "config accepts no cluster of this name")
    service.reload({"clusters": {"prod": {}}})
    only(doctor("--url", service.url), "fault", "No head has ever greeted")
    service.http.put("/head", json=greeting()).raise_for_status()
    service.advance(300)
    only(doctor("--url", service.url), "fault", "last heard 5 min ago")


def test_each_fault_of_a_token_is_named_and_no_token_is_shown(serve, tmp_path, monkeypatch):
    roles = {"admin": None, "write": ["prod"], "read": ["other"], "notify": None}
    tokens = [{**token_entry(f"nk_{role}", role, scope), "name": role} for role, scope in roles.items()]
    service = serve({}, config={"tokens": tokens, "open_clusters": True}, token="nk_write")
    service.http.put("/head", json=greeting()).raise_for_status()
    monkeypatch.setenv("NODEKEEPER_URL", service.url)
    for token, words in (
        ("", "gave none"),
        ("nk_wrong", "does not know your token"),
        ("nk_é", "characters"),
        ("nk_notify", "may read nothing"),
        ("nk_read", "not scoped"),
    ):
        only(findings := doctor("-c", "prod", NODEKEEPER_TOKEN=token), "fault", "token: ", words)
        assert "nk_" not in str(findings)
    monkeypatch.setenv("NODEKEEPER_TOKEN", "nk_admin")
    file = tmp_path / "head.token"
    only(doctor("--token-file", str(file)), "fault", "cannot be read")
    for content, cluster, words in (
        ("\n", "prod", "is empty"),
        ("nk_write\nnk_read\n", "prod", "other than a token"),
        ("nk_wrong", "prod", "does not know"),
        ("nk_read", "prod", "has the role read"),
        ("nk_write", "other", "not for a cluster called 'other'"),
    ):
        file.write_text(content)
        line = said(findings := doctor("-c", cluster, "--token-file", str(file)), "fault")[0]
        assert line.startswith("head_token: ") and words in line and "nk_" not in str(findings)
    for content, verdict in (("\ufeffnk_write\r\n", "ok"), ("nk_admin", "advice")):
        file.write_text(content)
        assert [item["verdict"] for item in doctor("--token-file", str(file)) if item["check"] == "head_token"] == [
            verdict
        ]


def test_a_service_that_is_away_or_is_something_else(service):
    only(doctor("--url", f"127.0.0.1:{free_port()}"), "fault", "does not answer", "nodekeeper serve")
    only(doctor("--url", service.url.replace("http", "https")), "fault", "use http://")
    for url in ("http://[::", service.url.replace("http", "ftp")):
        only(doctor("--url", url), "fault", "--url")
    assert said(doctor("--url", f"{service.url}/elsewhere"), "fault")[0].startswith("service: ")


class TestAfterInit:
    @pytest.fixture
    def start(self, serve, tmp_path, monkeypatch):
        """Starts the service that `init` sets up, with a head in touch."""

        def start(**lives):
            monkeypatch.setenv("NODEKEEPER_HOME", str(tmp_path / "saved"))
            with monkeypatch.context() as patch:
                for name, days in lives.items():
                    patch.setattr(certificates, f"_{name.upper()}_LIFE", timedelta(days=days))
                assert CliRunner().invoke(app, ["init", "--host", "127.0.0.1"]).exit_code == 0
            setup = saved_setup()
            monkeypatch.setenv("NODEKEEPER_TLS_CERT_FILE", str(setup.cert_file))
            monkeypatch.setenv("NODEKEEPER_TLS_KEY_FILE", str(setup.key_file))
            tokens = [
                {"name": role, "role": role, "sha256": token_digest(file.read_text().strip())}
                for role, file in (("admin", setup.admin_token_file), ("write", setup.head_token_file))
            ]
            service = serve({}, config={"tokens": tokens}, token=setup.admin_token())
            setup.index_file.write_text(setup.index().replace("8600", str(service.port)))
            service.http.base_url = f"{saved_setup().url}/v1/clusters/prod"
            service.http.put("/head", json=greeting(client_version=SERVED)).raise_for_status()
            # An idle TLS connection would hold up the service's stop.
            service.http.close()
            return service, saved_setup()

        return start

    def test_it_needs_no_flag(self, start):
        service, setup = start()
        checks = ["service", "certificate", "token", "head_token", "agent"]
        assert [(item["check"], item["verdict"]) for item in doctor()] == [(check, "ok") for check in checks]
        only(doctor(NODEKEEPER_TOKEN="stale"), "fault", "unset NODEKEEPER_TOKEN")
        # A head that is in touch has some other token.
        setup.head_token_file.write_text("revoked")
        assert said(doctor(), "fault") == []
        with HeadClient(setup.url, "prod", setup.admin_token(), ca_file=str(setup.ca_file)) as head:
            head.greet(greeting())
            head.report_autoscaler({"steering_error": "It threw."})
        only(doctor(), "fault", "steering_failing")
        service.advance(300)
        assert said(doctor(), "fault")[0].startswith("head_token: ")
        setup.admin_token_file.write_text("revoked")
        only(doctor(), "fault", "saved admin token")

    def test_a_certificate_that_is_not_trusted(self, start):
        service, setup = start()
        other_name, ca_file = f"https://localhost:{service.port}", str(setup.ca_file)
        only(doctor("--url", other_name), "fault", "certificate: ", "NODEKEEPER_CA_FILE")
        only(doctor("--url", other_name, NODEKEEPER_CA_FILE=ca_file), "fault", "mismatch", "--renew --host")
        only(doctor("--url", service.url), "fault", "use https://")
        only(doctor(NODEKEEPER_CA_FILE="gone.crt"), "fault", "gone.crt", "full path")
        setup.ca_file.write_bytes(certificates.new_ca(certificates.new_key()))
        only(doctor(), "fault", "another certificate than the saved one")

    @pytest.mark.parametrize(
        ("days", "verdict", "words"), [(9.5, "advice", "runs out in 9 d"), (-0.5, "fault", "expired")]
    )
    def test_a_certificate_near_or_past_its_end_and_the_remedy(self, start, days, verdict, words):
        service, _ = start(service=days)
        only(doctor(), verdict, words, "nodekeeper init --renew")
        assert CliRunner().invoke(app, ["init", "--renew"]).exit_code == 0
        service.stop()
        service.start()
        assert {item["verdict"] for item in doctor()} == {"ok"}

    def test_a_ca_near_its_end(self, start):
        start(ca=9)
        only(doctor(), "advice", "Its CA runs out")

    def test_a_ca_that_python_3_13_refuses_and_the_manuals_cure(self, start):
        service, setup = start()
        # On such a Python the command itself cannot connect.
        strict = ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT
        make_ca = ["openssl", "req", "-x509", "-key", setup.ca_key_file, "-days", "99", "-subj", "/CN=own"]
        for cure in ([], ["-addext", "keyUsage=critical,keyCertSign"]):
            subprocess.run([*make_ca, *cure, "-out", setup.ca_file], check=True)
            assert CliRunner().invoke(app, ["init", "--renew"]).exit_code == 0
            service.stop()
            service.start()
            assert ["key usage" in line for line in said(doctor(), "fault" if strict else "advice")] == [True] * (
                not cure
            )
