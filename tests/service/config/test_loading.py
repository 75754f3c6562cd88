import re

import pytest

from nodekeeper.base.secret_files import read_secret
from service.config import model
from service.config.loading import load_config
from service.errors import SetupError
from tests.rigs.service import ROOT

CLEAN = """\
x-login: &login
  user: ubuntu
clusters:
  prod:
    gcs_address: 10.0.0.5:6379  # the head
    ssh:
      <<: *login
      port: 2222
    drains:
    install:
      commands:
        - echo é
        - |
          a
          b
"""
AS_SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "tabs": lambda text: re.sub(r"(?m)^( {2})+", lambda found: "\t" * (len(found[0]) // 2), text).encode(),
    "tabs among spaces": lambda text: re.sub(r"(?m)^( {4})+", lambda found: "\t" * (len(found[0]) // 4), text).encode(),
    "tab after colon": lambda text: text.replace(": ", ":\t").replace("  #", "\t#").encode(),
    "no-break spaces": lambda text: re.sub(r"(?m)^ +", lambda found: "\xa0" * len(found[0]), text).encode(),
}


def load(folder, content):
    (folder / "config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(folder / "config.yaml")


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, form):
    clean = load(tmp_path, CLEAN)
    prod = clean.clusters["prod"]
    assert (prod.ssh.user, prod.head_address, prod.install.commands) == ("ubuntu", "10.0.0.5", ["echo é", "a\nb\n"])
    assert load(tmp_path, AS_SAVED[form](CLEAN)) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clusters: {prod: {gcs_adress: a}}", "clusters.prod.gcs_adress: unknown key; did you mean `gcs_address`?"),
        (
            "clusters: {p: {node_types: {a: {zzz: 1}}}}",
            "clusters.p.node_types.a.zzz: unknown key; the keys here are market",
        ),
        ("clusters: {p: {gcs_tls: {ca: 1}}}", "clusters.p.gcs_tls.ca: unknown key"),
        ("tokens: [{name: a, rol: read}]", "tokens[0].rol: unknown key; did you mean `role`?"),
        ("clusters: {prod: {gcs_address: 'ray://a:1'}}", "gcs_address: must be host:port"),
        ("clusters: {prod: {install: {max_attempts: 0}}}", "install.max_attempts: must be greater than or equal to 1"),
        ("clusters: {prod: {install: {commands: [echo a: b]}}}", "put it in quotes"),
        ("clusters: {prod: {ssh: {key_file: missing}}}", "ssh.key_file: cannot read"),
        ("clusters: {prod: {drains: {budget: lots}}}", "drains.budget: must be a count"),
        ("clusters: {prod: {mode: passive}}", "'active' or 'observe'"),
        ("tokens: [{name: a, sha256: hunter2-secret}]", "tokens[0].sha256: must be 64 hexadecimal"),
        ("webhooks: [{name: a, url: 'http://127.0.0.1/', events: [operation.fail]}]", "matches no event type"),
        ("clusters:\n  a: {}\n  a: {}", "line 3: not valid YAML: the key 'a' appears twice"),
        ("clusters: [hunter2-secret", "not valid YAML"),
        ("- a list", "must be an object"),
    ],
)
def test_an_error_names_the_key_and_the_fix_and_repeats_no_value(tmp_path, text, message):
    with pytest.raises(SetupError, match=re.escape(message)) as raised:
        load(tmp_path, text)
    assert "hunter2" not in str(raised.value)


def test_paths_are_relative_to_the_file_and_an_empty_file_is_the_defaults(tmp_path):
    (tmp_path / "ray.token").write_text("\ufeffsecret\r\n")
    assert (
        read_secret(load(tmp_path, "clusters: {prod: {ray_token_file: ray.token}}").clusters["prod"].ray_token_file)
        == "secret"
    )
    assert load(tmp_path, "") == model.Config()
    assert load_config(None).open_clusters


def test_every_key_is_in_the_manual():
    manual = (ROOT / "docs" / "configuration.md").read_text()
    sections = [value for value in vars(model).values() if isinstance(value, type) and issubclass(value, model.Section)]
    assert [
        key for section in sections for key in section.model_fields if not re.search(rf"[`.]{key}[`.]", manual)
    ] == []
