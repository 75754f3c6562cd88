"""`nodekeeper attach`, and the commands that it writes. tests/real/parity runs them on clusters."""

import json
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pip
import pytest
import ray
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from ray.autoscaler._private.util import prepare_config, validate_config

from nodekeeper.cli.main import app
from nodekeeper_server.attach.splicing import splice
from tests.rigs.hosts import bare_python
from tests.rigs.ports import free_port
from tests.rigs.waiting import eventually

URL = "http://10.0.0.2:8600"
RAY_UP = """\
# Our cluster.
cluster_name: prod   # as in the budget
provider: {type: gcp, region: us-west1, availability_zone: us-west1-a, project_id: é}
file_mounts: {
#    "/data": "data",
}
head_start_ray_commands:
  - ray stop
  # The limit is for Ray Data.
  - ulimit -n 1000; RAY_THING="a b" ray start --head --port=6380
  - echo started

# Workers use the stock image.
worker_start_ray_commands: [ray stop, "ray start --address=$RAY_HEAD_IP:6380"]
"""
GROUPS = """\
headGroupSpec:
  template:
    spec:
      containers:
      - name: ray-head  # Keep it small.
        image: rayproject/ray
# The expensive ones.
workerGroupSpecs:
- groupName: gpu
  template:
    spec:
      containers:
      - name: ray-worker
        image: rayproject/ray
        lifecycle:
          postStart:
            exec: {command: [touch, "own hook"]}
"""
OTHER = "---\nkind:   ConfigMap  # untouched\ndata: {a: True}\n"


def manifest(kind="RayCluster", key=None, more=""):
    spec = "".join(f"{'    ' if key else '  '}{line}\n" for line in (more + GROUPS).splitlines())
    return (
        f"apiVersion: ray.io/v1\nkind: {kind}\nmetadata: {{name: a}}\nspec:\n"
        + f"  {key}:\n" * bool(key)
        + spec
        + OTHER
    )


@pytest.fixture
def database_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def attach(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("head.token").write_text("nk_secret\n")

    def run(content, *flags, code=0):
        """Returns the file's text afterwards, and what was said."""
        if content is not None:
            Path("c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        result = CliRunner().invoke(app, ["attach", "c.yaml", "--write", "--url", URL, *flags], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return Path("c.yaml").read_bytes().decode(errors="replace"), result.stderr

    return run


def comments(text):
    return [line.partition("#")[2] for line in text.splitlines() if "#" in line and "nodekeeper detach" not in line]


@pytest.mark.parametrize("cloud", ["aws", "gcp", "azure"])
def test_rays_own_files_keep_their_comments_and_values_and_stay_valid(attach, cloud):
    original = (Path(ray.__file__).parent / "autoscaler" / cloud / "defaults.yaml").read_text()
    text, _ = attach(original, "--token-file", "head.token")
    before, after = yaml.safe_load(original), yaml.safe_load(text)
    assert comments(text) == comments(original) and "nk_secret" not in text
    changed = {"file_mounts", "cluster_synced_files", "head_start_ray_commands", "worker_start_ray_commands"}
    assert {key for key in after if after[key] != before.get(key)} == changed | {"initialization_commands"}
    assert f"nodekeeper-watch --detach --cloud {cloud}" in after["worker_start_ray_commands"][1]
    validate_config(prepare_config(after))


@pytest.mark.parametrize(
    "content", [RAY_UP, manifest(), manifest("RayJob", "rayClusterSpec"), manifest("RayService", "rayClusterConfig")]
)
def test_it_says_what_it_changed_and_a_repeat_changes_only_what_its_flags_do(attach, content):
    text, said = attach(content, "--cloud", "GCP")
    assert "starts the agent" in said and comments(text) == comments(content)
    again, said = attach(None)
    assert again == text and "nothing was changed" in said
    assert attach(None, "--url", "10.9.9.9:8600/")[0] == text.replace("10.0.0.2", "10.9.9.9")


def test_a_comment_stays_above_what_it_introduces(attach):
    text, _ = attach(RAY_UP.replace("  - echo started\n", ""))
    assert "\n\n# Workers use the stock image.\nworker_start_ray_commands" in text
    assert "  # The expensive ones.\n  workerGroupSpecs" in attach(manifest())[0]


def test_a_command_in_a_block_and_groups_that_share_a_template_are_edited_where_they_stand(attach):
    block = "|\n    # Before ray start.\n    source env/bin/activate\n    ray start --head \\\n      --port 6380"
    text, _ = attach(RAY_UP.replace('ulimit -n 1000; RAY_THING="a b" ray start --head --port=6380', block))
    assert (
        "    ray start $(nodekeeper-autoscaler --check --agent > /dev/null 2>&1 && echo --no-monitor) --head \\\n"
        in text
    )
    assert ": nodekeeper start; source env/bin/activate; (" in text and "--gcs-port 6380" in text
    shared = (
        manifest()
        .replace("- groupName: gpu", "- &group\n    groupName: gpu")
        .replace("---", "  - {<<: *group, groupName: b}\n---")
    )
    assert attach(shared)[0].count("postStart") == 2


_VALUES = st.recursive(
    st.sampled_from([None, True, 7, "", "a", "a - b", ": c #", "two\nlines\n", "é'\"", "[x]"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("klm"), inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from("klm"), _VALUES, min_size=1), st.sampled_from([True, False, None]), st.data())
def test_any_additions_to_any_document_are_written_as_wanted_and_lose_no_comment(before, flow_style, data):
    def grown(value):
        if isinstance(value, dict):
            return {
                **data.draw(st.dictionaries(st.sampled_from("xy"), _VALUES)),
                **{k: grown(v) for k, v in value.items()},
            }
        if isinstance(value, list):
            gaps = [data.draw(st.lists(_VALUES, max_size=1)) for _ in range(len(value) + 1)]
            return [item for old, gap in zip(value, gaps, strict=False) for item in (*gap, old)] + gaps[-1]
        return data.draw(st.sampled_from([value, ": new"]))

    text = f"# first\n{yaml.safe_dump(json.loads(json.dumps(before)), default_flow_style=flow_style)}# last"
    edited = splice(text, [before], [wanted := grown(before)])
    assert yaml.safe_load(edited) == wanted and edited.startswith("# first\n") and edited.endswith("\n# last")


def test_a_repeat_keeps_the_name_and_the_choice_of_watch(attach):
    for flags in (
        ["--cluster", "it's ours; a"],
        ["--cloud", "none"],
        ["--cloud", "azure", "--metadata-url", "127.0.0.1:1"],
    ):
        text, _ = attach(RAY_UP, *flags)
        assert attach(None)[0] == text and ("nodekeeper-watch --detach" in text) == ("none" not in flags)


@pytest.mark.parametrize(
    "steps",
    [
        "source ./variables > /dev/null 2>&1;",
        "export RAY_THING='a b'  # for Ray; really\n",
        "export RAY_THING=`echo a b | cat` &&",
        'RAY_THING="$(echo "$(echo a)" b | cat)"',
        'eval "$(cat variables)" && ulimit -n 99999999999 2> /dev/null || true;',
    ],
)
def test_our_commands_repeat_the_steps_that_prepare_for_ray_start(attach, machine, steps):
    Path("variables").write_text("export RAY_THING='a b'")
    content = {"provider": {"type": "local"}, "head_start_ray_commands": [f"{steps} ray start --head"]}
    *_, start, agent = yaml.safe_load(attach(yaml.safe_dump(content))[0])["head_start_ray_commands"]
    assert machine("bash", "-c", f"({start})") == "ray start --head [a b]\n"
    assert machine("bash", "-c", f"({agent}; ray)").endswith("plain Ray\nray  [a b]\n")


def test_without_write_it_prints_the_result_and_leaves_the_file(attach):
    Path("c.yaml").write_text(RAY_UP)
    printed = CliRunner().invoke(app, ["attach", "c.yaml", "--url", URL]).stdout
    assert Path("c.yaml").read_text() == RAY_UP and printed == attach(None)[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same_result_with_its_own_line_endings(attach, encoding):
    expected = "\ufeff" + attach(RAY_UP)[0].replace("\n", "\r\n")
    assert attach(RAY_UP.replace("\n", "\r\n").encode(encoding))[0] == expected


def test_a_file_with_no_start_commands_gets_rays_defaults(attach):
    after = yaml.safe_load(attach("provider: {type: aws, region: us-west-2}")[0])
    assert [len(after[f"{kind}_start_ray_commands"]) for kind in ("head", "worker")] == [4, 3]
    assert "head_setup_commands" not in after


@pytest.mark.parametrize(
    ("content", "flags", "named"),
    [
        (RAY_UP.replace("--head", "--head --block"), [], "--block"),
        (RAY_UP.replace("--head", "--head --no-monitor"), [], "--no-monitor"),
        (RAY_UP.replace("echo started", "nodekeeper-autoscaler --detach"), [], "started by hand"),
        (RAY_UP.replace('RAY_THING="a b"', "sudo"), [], "`sudo`"),
        (RAY_UP.replace('RAY_THING="a b"', "RAY_enable_autoscaler_v2=0"), [], "autoscaler v2"),
        (RAY_UP.replace("ray start --head", "./start.sh"), [], "no `ray start`"),
        (RAY_UP.replace("echo started", "ray start --head"), [], "2 times"),
        (RAY_UP.replace("echo started", "echo done: yes"), [], "put it in quotes"),
        (RAY_UP.replace("[ray stop", "&start [ray stop") + "setup_commands: *start\n", [], "anchor"),
        (RAY_UP + "cluster_name: again\n", [], "appears twice"),
        (RAY_UP + "  - [\n", [], "line 15"),
        (RAY_UP.replace("ulimit -n 1000", "source a || source b"), [], "`source` applies"),
        (RAY_UP.replace("ulimit -n 1000", "if [ -d a ]; then cd a; fi"), [], "`cd` applies"),
        (RAY_UP.replace("ulimit -n 1000", "export A=$(a; $(b $(c)))"), [], "cannot repeat"),
        (RAY_UP.replace('#    "/data": "data",', "  ~/project: ."), ["--token-file", "head.token"], "to every worker"),
        (RAY_UP, ["--token-file", "missing"], "no file missing"),
        (RAY_UP, ["--ca-file", "head.token"], "not a readable certificate"),
        (RAY_UP, ["--url", "https://me:word@host"], "password"),
        (RAY_UP, ["--url", "host:port"], "--url"),
        (OTHER, [], "neither"),
        ("", [], "neither"),
        (manifest(more="autoscalerOptions: {version: v1}\n"), [], "autoscalerOptions.version"),
        (manifest(more="autoscalerOptions: {command: [mine]}\n"), [], "autoscalerOptions.command"),
        (manifest("RayJob", more="clusterSelector: {ray.io/cluster: b}\n"), [], "clusterSelector"),
        (manifest("RayJob"), [], "'rayClusterSpec' is missing"),
        (manifest("RayJob", "rayClusterSpec"), ["--cluster", "a"], "random name"),
        (manifest().replace("exec: {command", "httpGet: {path"), [], "postStart.httpGet"),
        (manifest().replace("/v1\n", "/v1alpha1\n"), [], "v1alpha1"),
        (manifest(), ["--token-file", "head.token"], "--secret"),
    ],
    ids=lambda value: value if isinstance(value, str) and 0 < len(value) < 30 else "",
)
def test_what_it_cannot_handle_is_refused_by_name_and_the_file_is_left(attach, content, flags, named):
    text, said = attach(content, *flags, code=1)
    assert named in said and text == content


@pytest.fixture
def machine(tmp_path):
    """Runs commands with a real pip, and a `ray` that only says how it was called."""
    bare_python(python := tmp_path / "python", python)
    (python / "bin/ray").write_text('#!/bin/sh\necho "ray $* [$RAY_THING]"\n')
    variables = {
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "PATH": f"{python}/bin:/usr/bin:/bin",
        "PIP_NO_INDEX": "1",
    }

    def run(*command, **more):
        return subprocess.check_output(
            command, env={**variables, **more}, text=True, stderr=subprocess.STDOUT, timeout=60
        )

    return run


def test_while_the_service_is_down_a_new_head_and_its_workers_are_plain_ray(attach, machine, tmp_path):
    after = yaml.safe_load(attach(RAY_UP, "--token-file", "head.token", "--url", f"127.0.0.1:{free_port()}")[0])
    (tmp_path / "nodekeeper.token.new").write_text("nk_secret")
    said = "".join(
        machine("bash", "-c", command) for key in ("head", "worker") for command in after[f"{key}_start_ray_commands"]
    )
    assert "ray start --head --port=6380 [a b]\n" in said and "warning: the Nodekeeper client could not be" in said
    assert said.endswith("ray start --address=:6380 []\n")
    assert [(tmp_path / name).read_text() for name in ("nodekeeper.token.new", "nodekeeper.token")] == ["", "nk_secret"]


def test_a_worker_with_no_route_to_an_index_asks_it_once_and_joins_with_its_watch(attach, machine, serve, tmp_path):
    (site,) = tmp_path.glob("python/lib/*/site-packages")
    (site / "borrowed.pth").unlink()
    (site / "pip").symlink_to(pip.__path__[0])
    after = yaml.safe_load(attach(RAY_UP.replace("gcp", "local"), "--url", serve(workers=False).url)[0])
    asked = 0
    with socket.create_server(("127.0.0.1", 0)) as silent:
        index = {"PIP_NO_INDEX": "0", "PIP_INDEX_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        said = "".join(machine("bash", "-c", command, **index) for command in after["worker_start_ray_commands"])
        silent.setblocking(False)
        with suppress(BlockingIOError):
            while True:
                silent.accept()[0].close()
                asked += 1
    assert asked == 1 and said.endswith("ray start --address=:6380 []\n")
    assert "--metadata-url" in machine("nodekeeper-watch", "--help")


def test_while_the_service_is_down_a_head_pod_runs_rays_own_autoscaler(attach, machine):
    after, other = attach(manifest(), "--url", f"127.0.0.1:{free_port()}")[0].split("---\n")
    options = yaml.safe_load(after)["spec"]["autoscalerOptions"]
    said = machine(
        *options["command"], options["args"][0].replace("$$", "$"), RAY_CLUSTER_NAME="a", RAY_CLUSTER_NAMESPACE="b"
    )
    assert said.endswith("ray kuberay-autoscaler --cluster-name a --cluster-namespace b []\n")
    assert f"---\n{other}" == OTHER and after.count("NODEKEEPER_TOKEN") == 1


def test_a_pods_hook_runs_the_users_own_and_installs_the_client_that_the_service_serves(attach, machine, serve):
    after = next(yaml.safe_load_all(attach(manifest(), "--url", serve(workers=False).url)[0]))
    machine(
        *after["spec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["lifecycle"]["postStart"]["exec"][
            "command"
        ]
    )
    assert Path("own hook").exists()
    eventually(lambda: list(Path("python").glob("lib/*/site-packages/nodekeeper_client-*/RECORD")), 60)
    eventually(lambda: Path("python/bin/nodekeeper-watch").exists())
    assert "--metadata-url" in machine("nodekeeper-watch", "--help")
    assert "--agent" in machine("nodekeeper-autoscaler", "--help")
    assert str(Path("python").resolve()) in machine(
        "python", "-c", "import nodekeeper.executor.executor as w; print(w.__file__)"
    )


def test_the_agent_gets_the_environment_of_ray_start_and_a_name_stays_one_word(attach, machine, tmp_path):
    name = "it's $(touch x); ours"
    commands = yaml.safe_load(attach(RAY_UP, "--cluster", name)[0])["head_start_ray_commands"]
    (agent := tmp_path / "python/bin/nodekeeper-autoscaler").write_text(
        '#!/bin/sh\nprintf "%s|" "$RAY_THING" $(ulimit -n) "$@"\nexit ${FAILS:-0}\n'
    )
    agent.chmod(0o755)
    assert "--no-monitor" not in machine("bash", "-c", commands[2], FAILS="1")
    agent.with_name("nodekeeper-watch").touch(0o755)
    assert machine("bash", "-c", commands[2]).startswith("ray start --no-monitor --head")
    assert (
        machine("bash", "-c", commands[3]) == f"a b|1000|--agent|--detach|--url|{URL}|--gcs-port|6380|--cluster|{name}|"
    )


@pytest.mark.parametrize("name", ["089", "1e3", "y"])
def test_words_that_only_look_like_numbers_or_dates_stay_text_for_kubernetes(attach, name):
    labelled = "metadata: {name: a, labels: {reviewed: 2026-25-12, cuda: 12.10}}"
    text, _ = attach(manifest().replace("metadata: {name: a}", labelled), "--cluster", name)
    assert labelled in text and f"value: '{name}'" in text


@pytest.mark.parametrize(
    ("rest", "rays_own_runs"),
    [(" && python wait_for_workers.py", True), ("\nserve run app:main", True), (" 2>&1 | tee log; echo up", False)],
)
def test_a_step_that_follows_ray_start_in_its_command_has_rays_own_autoscaler(attach, rest, rays_own_runs):
    content = {"provider": {"type": "local"}, "head_start_ray_commands": [f"ray start --head{rest}"]}
    text, said = attach(yaml.safe_dump(content))
    assert ("--no-monitor" not in text) == ("own autoscaler runs until" in said) == rays_own_runs


@pytest.mark.parametrize("copied", ["file_mounts: {'~/': project}", "cluster_synced_files: [/home/ubuntu]"])
def test_the_token_is_kept_from_workers_that_get_the_heads_home_folder(attach, copied):
    text, _ = attach(f"provider: {{type: aws}}\n{copied}\n", "--token-file", "head.token")
    assert yaml.safe_load(text)["rsync_exclude"] == ["nodekeeper.token"] and attach(None)[0] == text


def test_a_file_keeps_its_service_and_its_token_goes_to_no_other(attach):
    text, _ = attach(RAY_UP, "--token-file", "head.token")
    assert CliRunner().invoke(app, ["attach", "c.yaml"]).stdout == text
    unchanged, said = attach(None, "--url", "http://10.0.0.3:8600", code=2)
    assert unchanged == text and "give --token-file" in said
