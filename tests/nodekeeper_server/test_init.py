"""`nodekeeper init`, and how the other commands find what it saved."""

import json
import os
import ssl
import stat
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner

from api.settings import Settings, read_settings
from nodekeeper import Client, NodekeeperError
from nodekeeper.cli.connection import find_service
from nodekeeper.cli.main import app
from nodekeeper.cli.saved_setup import saved_setup
from service.database.engine import parse_url
from tests.rigs.pages import code_blocks
from tests.rigs.ports import free_port
from tests.rigs.service import COMMAND
from tests.rigs.updates import running
from tests.rigs.waiting import eventually


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Its name has what a URL would misread."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NODEKEEPER_HOME", "set up?%20#")
    return tmp_path / "set up?%20#"


def init(*flags, code=0):
    result = CliRunner().invoke(app, ["init", *flags], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def shake_hands(setup, host):
    """As Python 3.13 does by default."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(setup.cert_file, setup.key_file)
    client = ssl.create_default_context(cafile=setup.ca_file)
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, server_side=True)
    for end in ends * 2:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[0].getpeercert()


def test_the_readmes_service_is_found_again_from_another_terminal_and_folder(tmp_path):
    home, port = tmp_path / "home", free_port()
    variables = {"HOME": str(home), "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}

    def new_terminal(script):
        (place := tmp_path / f"place-{len(list(tmp_path.iterdir()))}").mkdir()
        result = subprocess.run(["bash", "-ec", script], cwd=place, env=variables, capture_output=True, text=True)
        assert list(place.iterdir()) == []
        return result

    def stop():
        new_terminal("pid=$(cat ~/.nodekeeper/nodekeeper.pid); kill $pid")
        eventually(lambda: new_terminal("nodekeeper status").returncode == 3, 40)

    start = code_blocks("README.md", "Attach your cluster")[0].replace("10.0.0.2", f"127.0.0.1 --port {port}")
    saved = home / ".nodekeeper"
    for first_time in (True, False):
        with ExitStack() as stack:
            started = new_terminal(start)
            assert started.returncode == 0, started.stderr
            stack.callback(stop)
            token, ca_file = (saved / "head.token").read_text(), str(saved / "ca.crt")
            head = stack.enter_context(Client(f"https://127.0.0.1:{port}", "any", token, ca_file=ca_file, retries=15))
            assert head.get_caller()["role"] == "write"
            if first_time:
                head.send_updates(running("a"))
            assert json.loads(new_terminal("nodekeeper instances --json").stdout)[0]["instance_id"] == "a"
            assert new_terminal("nodekeeper protect a").returncode == 0
    secrets = [path for path in saved.iterdir() if path.suffix in (".key", ".token", ".db", ".yaml")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (saved, *secrets)] == [0o700] + [0o600] * 6
    tokens = [(saved / name).read_text().strip() for name in ("admin.token", "head.token")]
    elsewhere = (saved / "nodekeeper.log").read_text() + (saved / "nodekeeper.yaml").read_text() + started.stdout
    assert not any(token in elsewhere for token in tokens)


@pytest.mark.parametrize(
    ("typed", "host", "url", "listen"),
    [
        ("127.0.0.2", "127.0.0.2", "https://127.0.0.2:8600", "127.0.0.2"),
        ("192.0.2.7", "192.0.2.7", "https://192.0.2.7:8600", "0.0.0.0"),
        ("[2001:DB8:0::7]", "2001:db8::7", "https://[2001:db8::7]:8600", "::"),
        (" Keeper.Example.com. ", "keeper.example.com", "https://keeper.example.com:8600", "0.0.0.0"),
        ("localhost", "localhost", "https://localhost:8600", "127.0.0.1"),
    ],
)
def test_a_strict_verifier_takes_the_certificate_for_its_host_alone(typed, host, url, listen):
    said = init("--host", typed)
    setup = saved_setup()
    assert (setup.url, read_settings().host) == (url, listen)
    assert ("listens on all" in said) == (listen in ("0.0.0.0", "::"))
    assert shake_hands(setup, host)
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        shake_hands(setup, "other.example.com")


@pytest.mark.parametrize("host", ["", "https://a.example", "10.0.0.2:8600", "10.0.0", "0.0.0.0", "::", "a b", "é.com"])
def test_a_host_that_no_node_could_call_is_refused(host, folder):
    assert "--host" in init("--host", host, code=2)
    assert not folder.exists()


def test_nothing_is_overwritten(folder):
    folder.mkdir()
    (folder / "nodekeeper.yaml").write_text("mine")
    (folder / "nodekeeper.db").write_text("records")
    assert "already holds nodekeeper.yaml" in init("--host", "localhost", code=1)
    assert contents(folder) == {"nodekeeper.yaml": b"mine", "nodekeeper.db": b"records"}
    (folder / "nodekeeper.yaml").unlink()
    init("--host", "localhost")
    before = contents(folder)
    assert "nothing was changed" in init("--host", "localhost")
    assert "--renew" in init("--host", "127.0.0.2", code=1)
    assert contents(folder) == before and before["nodekeeper.db"] == b"records"


def test_a_folder_that_others_could_tamper_with_is_refused(folder):
    folder.mkdir()
    folder.chmod(0o777)
    assert "every user may write" in init("--host", "localhost", code=1)
    assert contents(folder) == {}


def test_a_full_disk_leaves_nothing_in_the_way_of_another_try(folder):
    no_room = ["bash", "-c", f"trap '' XFSZ; ulimit -f 0; {COMMAND} init --host localhost"]
    assert "cannot write to" in subprocess.run(no_room, capture_output=True, text=True).stderr
    assert contents(folder) == {}


def test_renewing_changes_nothing_that_a_head_holds(folder):
    assert "holds no set-up" in init("--renew", code=1)
    init("--host", "127.0.0.2")
    before = contents(folder)
    init("--renew", "--host", "keeper.example.com", "--port", "443")
    assert {name for name, now in contents(folder).items() if now != before[name]} == {"service.crt", "setup.json"}
    setup = saved_setup()
    assert setup.url == "https://keeper.example.com:443"
    assert shake_hands(setup, "keeper.example.com") and shake_hands(setup, "127.0.0.2")
    setup.ca_key_file.write_bytes(before["service.key"])
    assert "does not belong" in init("--renew", code=1)


def test_a_pattern_limits_the_service_and_the_heads_token():
    init("--host", "localhost", "--cluster-pattern", "a-*", "--cluster-pattern", '"no": {é')
    config = read_settings().load_config()
    assert [config.serves(name) for name in ("a-1", '"no": {é', "b-1")] == [True, True, False]
    assert config.tokens[1].cluster_patterns == ["a-*", '"no": {é']


def test_flags_and_variables_win_and_another_config_is_another_service(folder, monkeypatch):
    assert read_settings(serving=True) == Settings()
    init("--host", "127.0.0.2", "--port", "9000")
    saved = read_settings(serving=True, config=Path(folder.name, "nodekeeper.yaml"))
    assert (saved.host, saved.port, saved.tls_key_file) == ("127.0.0.2", 9000, folder / "service.key")
    assert parse_url(saved.database_url).database == str(folder / "nodekeeper.db")
    assert read_settings(serving=True, config=Path("other.yaml")) == Settings(config=Path("other.yaml"))
    (both := Path("both.pem")).touch()
    monkeypatch.setenv("NODEKEEPER_PORT", "8600")
    mixed = read_settings(serving=True, host="127.0.0.1", tls_cert_file=both)
    assert (mixed.host, mixed.port, mixed.tls_cert_file, mixed.tls_key_file) == ("127.0.0.1", 8600, both, None)
    assert mixed.config == folder / "nodekeeper.yaml"


@contextmanager
def eavesdropper():
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port, heard
        server.shutdown()


def test_the_saved_token_goes_to_the_saved_url_alone(monkeypatch):
    with eavesdropper() as (port, heard):
        init("--host", "127.0.0.1", "--port", str(port))
        plain = f"http://127.0.0.1:{port}"
        CliRunner().invoke(app, ["status", "--url", plain])
        CliRunner().invoke(app, ["status"], env={"NODEKEEPER_URL": plain})
    assert heard == [None, None]
    setup = saved_setup()
    for url in (f"{setup.url}0", f"{setup.url}@other.example.com", f"{setup.url}/proxied", f"127.0.0.1:{port}"):
        assert (find_service(url, None).token, find_service(url, None).ca_file) == (None, None)
    assert find_service(f"{setup.url}/", None).token == setup.admin_token_file.read_text().strip()
    monkeypatch.setenv("NODEKEEPER_TOKEN", "mine")
    assert (find_service(None, None).url, find_service(None, None).token) == (setup.url, "mine")


@pytest.mark.parametrize(("name", "text"), [("setup.json", "{"), ("setup.json", "[]"), ("admin.token", None)])
def test_a_damaged_set_up_is_named(folder, name, text):
    init("--host", "localhost")
    (folder / name).unlink() if text is None else (folder / name).write_text(text)
    with pytest.raises(NodekeeperError, match=f"{name} cannot be read"):
        find_service(None, None)
