"""What `attach` writes and says for a `ray up` file's containers and software. tests/real/parity runs it."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from nodekeeper_server.attach.editing import edit_text
from nodekeeper_server.attach.options import AttachOptions
from nodekeeper_server.attach.ray_up import attach_ray_up
from nodekeeper_server.attach.undoing import detach_text

OPTIONS = AttachOptions("https://10.0.0.2:8600", token_file=Path("head.token"), ca_file=Path("ca.crt"))
DOCKER = {"image": "example/ray", "container_name": "ray"}
RESTARTS = "restarts its containers"


def file(cloud="aws", **more):
    return yaml.safe_dump({"cluster_name": "prod", "provider": {"type": cloud}, **more})


def attach(text, options=OPTIONS):
    def edit(document, changes):
        attach_ray_up(document, changes, options)
        return True

    text, changes = edit_text(text, "c.yaml", edit)
    return text, yaml.safe_load(text), changes


def test_each_list_that_ray_may_run_on_a_machine_ends_with_our_command():
    node = {"node_config": {}, "resources": {}}
    types = {"head": node, "own": {**node, "initialization_commands": ["install docker"]}}
    text, after, changes = attach(file("azure", docker=DOCKER, available_node_types=types, head_node_type="head"))
    rays_default, ours = after["initialization_commands"]
    assert rays_default == prepare_config(yaml.safe_load(file("azure")))["initialization_commands"][0]
    assert after["available_node_types"]["own"]["initialization_commands"] == ["install docker", ours]
    assert "initialization_commands" not in after["available_node_types"]["head"]
    validate_config(prepare_config(after))
    assert any(RESTARTS in note for note in changes.notes)
    again, _, changes = attach(text)
    assert (again, changes.made, changes.notes) == (text, [], [])


@pytest.mark.parametrize("keep_comments", [True, False])
def test_detach_gives_the_file_back(keep_comments):
    commands = {"head_start_ray_commands": ["ray start --head"], "worker_start_ray_commands": ["ray start"]}
    before = file(docker={**DOCKER, "run_options": ["--ipc=host"]}, **commands)
    text, after, _ = attach(before)
    assert detach_text(text if keep_comments else yaml.safe_dump(after, width=9999), "c.yaml")[0] == before


@pytest.mark.parametrize("docker", [{}, None, {"image": "example/ray", "container_name": ""}])
def test_a_file_in_which_ray_starts_no_container_gets_nothing_for_one(docker):
    _, after, changes = attach(file(docker=docker))
    assert after["docker"] == docker and "docker" not in str(after["initialization_commands"]) and not changes.notes
    assert list(after["file_mounts"]) == ["~/nodekeeper.token.new", "~/nodekeeper-ca.crt"]


def test_mounts_that_a_running_container_may_have_stay_where_they_are():
    _, earlier, _ = attach(file())
    _, after, changes = attach(yaml.safe_dump({**earlier, "docker": DOCKER}))
    assert after["file_mounts"] == earlier["file_mounts"] and not changes.notes
    assert "/*/~/nodekeeper.token.new" in after["initialization_commands"][0]


def test_without_a_container_the_token_leaves_its_mount_before_any_command_of_the_users(tmp_path):
    """`ray up --no-restart` runs these and no start command, while Ray's own autoscaler copies mounts to workers."""
    ours, _ = attach(file(initialization_commands=["sleep 100"]))[1]["initialization_commands"]
    (mount := tmp_path / "nodekeeper.token.new").write_text("secret")
    for _ in range(2):
        subprocess.run(["bash", "-c", ours], env={**os.environ, "HOME": str(tmp_path)}, check=True)
        kept = tmp_path / "nodekeeper.token"
        assert (mount.read_text(), kept.read_text(), kept.stat().st_mode & 0o777) == ("", "secret", 0o600)


def test_podman_is_used_where_ray_uses_it():
    (command,) = attach(file(docker={**DOCKER, "use_podman": True}))[1]["initialization_commands"]
    assert "podman exec" in command and "docker" not in command


def image(name, **more):
    return {"docker": {"image": name, "container_name": "ray", **more}}


def setup(*commands):
    return {"setup_commands": list(commands)}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (image("rayproject/ray:2.46.0-py310-gpu"), "Ray 2.46,"),
        (image("rayproject/ray:2.9.3-py311"), "Ray 2.9,"),
        (image("rayproject/ray:2.61.0", head_image="docker.io/rayproject/ray-ml:2.49.2-py312"), "Ray 2.49,"),
        (image("rayproject/ray:2.62.0"), "untried after 2.61"),
        (image("rayproject/ray:2.51.1-gpu"), "-py310"),
        (image("rayproject/ray:latest-py39-cpu"), "Python 3.9,"),
        (image("python:3.9-slim"), "Python 3.9,"),
        (setup('pip install -U "ray[default, tune] == 2.40.0" torch'), "Ray 2.40,"),
        ({"head_setup_commands": ["python -m pip install \\\n  'ray[serve]~=2.46.0'"]}, "Ray 2.46,"),
        (setup("pip install https://example.com/ray-2.44.1-cp311-cp311-linux.whl"), "Ray 2.44,"),
        (setup("which ray || pip install ray"), "without [default]"),
        (setup("pip3 install 'ray[data,train]==2.55.0'"), "without [default]"),
        (setup("conda create -y -n ray python=3.9"), "Python 3.9,"),
        (setup("pip install 'pydantic<2'"), "pydantic 1"),
        (setup("pip install pydantic==1.10.13"), "pydantic 1"),
        (setup("pip install 'pydantic>=1.8,<2.0'"), "pydantic 1"),
    ],
)
def test_software_that_will_not_run_the_agent_is_noted(content, said):
    (note,) = attach(file(**content), AttachOptions("https://10.0.0.2"))[2].notes[1:]
    assert said in note and "Ray's own autoscaler will" in note


@pytest.mark.parametrize(
    "content",
    [
        image("rayproject/ray:2.50.0-py310"),
        image("rayproject/ray:2.52.0", worker_image="rayproject/ray:2.52.0-gpu"),
        image("example.com/team/ray:1.4"),
        image("rayproject/ray:2.40.0", container_name=""),
        {**image("rayproject/ray:2.46.0-py311"), **setup("pip install -U ray==2.61.0")},
        setup("pip install 'ray[default]>=2.9' xgboost-ray==0.1.19 xray==1.2 'pydantic>=1.10,<2.12'"),
        setup("pip uninstall -y ray && pip install 'ray[all]==2.50.1' pydantic-core==1.0 'pydantic!=1.8'"),
        setup("# pip install ray==2.9.0", "pip install boto3; ray --version"),
        setup("conda install -y -n ray numpy"),
    ],
)
def test_other_software_is_not(content):
    assert attach(file(**content), AttachOptions("https://10.0.0.2"))[2].notes[1:] == []
