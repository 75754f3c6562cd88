"""The command beside a user's own packages, and where only the client's wheel is installed."""

import os
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from api.client_wheel import build_wheel
from nodekeeper.cli.main import SERVER_COMMAND_NAMES
from nodekeeper_server.cli import COMMANDS
from tests.rigs.updates import running

CLIENTS_NEEDS = ("anyio", "certifi", "click", "h11", "httpcore", "httpx", "idna", "sniffio", "typing_extensions.py")


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def client_alone(tmp_path_factory):
    """The command, from the wheel that the service serves, in a Python that has neither the server nor Ray."""
    folder = tmp_path_factory.mktemp("laptop")
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    for name in CLIENTS_NEEDS:
        (site / name).symlink_to(Path(sysconfig.get_path("purelib"), name))
    name, content = build_wheel()
    (folder / name).write_bytes(content)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", "--no-deps", folder / name], check=True)
    return folder / "bin/nodekeeper"


def test_the_clients_wheel_alone_gives_the_commands_that_talk_to_the_service(client_alone, service):
    service.send(running("machine-a"))
    for words in (["instances"], ["describe", "machine-a"], ["events"], ["protect", "machine-a"]):
        done = run(client_alone, *words, "--url", service.url)
        assert "machine-a" in done.stdout, done.stderr
    assert run(client_alone, "--version").stdout.strip() == build_wheel()[0].split("-")[1]


@pytest.mark.parametrize("words", [["serve"], ["attach", "cluster.yaml", "--write"], ["init", "--help"]])
def test_without_the_server_its_commands_say_what_to_install(client_alone, words):
    done = run(client_alone, *words)
    assert done.returncode == 1
    assert f"`nodekeeper {words[0]}` comes with the server" in done.stderr and "pip install ." in done.stderr


def test_the_client_knows_the_name_of_each_of_the_servers_commands():
    assert tuple(command.name for command in COMMANDS) == SERVER_COMMAND_NAMES


def test_a_users_own_packages_named_like_the_servers_break_no_client_command(service, tmp_path):
    for name in ("api", "service", "schemas"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise RuntimeError('the package of the user')")
    variables = {**os.environ, "PYTHONPATH": str(tmp_path), "NODEKEEPER_URL": service.url}
    for word, said in (("status", "prod"), ("doctor", "Service"), ("--help", "serve")):
        done = run(Path(sys.executable).with_name("nodekeeper"), word, cwd=tmp_path, env=variables)
        assert said in done.stdout and done.stderr == ""


@pytest.mark.parametrize(("word", "loaded"), [("status", []), ("serve", ["nodekeeper_server"])])
def test_a_command_starts_without_heavy_imports_and_a_clients_without_the_server(word, loaded):
    watched = {"nodekeeper_server", "api", "service", "fastapi", "pydantic", "sqlalchemy", "ray", "rich", "yaml"}
    script = (
        f"import sys; from nodekeeper.cli.main import app; app([{word!r}, '--help'], standalone_mode=False); "
        f"print(sorted({watched} & set(sys.modules)))"
    )
    assert run(sys.executable, "-c", script).stdout.splitlines()[-1] == str(loaded)


def test_every_click_that_ray_takes_will_do_for_the_client():
    ours, rays = (
        next(need for need in map(Requirement, requires(package)) if need.name == "click")
        for package in ("nodekeeper-client", "ray")
    )
    assert ours.specifier == rays.specifier
