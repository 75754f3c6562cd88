"""Undoing `attach` in a file: it is as it was, byte for byte, but for what the user has changed since."""

import json
import random
from copy import deepcopy
from pathlib import Path

import pytest
import ray
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from nodekeeper_server.attach import kuberay, ray_up
from nodekeeper_server.attach.editing import edit_text, section
from nodekeeper_server.attach.options import AttachOptions
from nodekeeper_server.attach.record import COMMENT
from nodekeeper_server.attach.undoing import detach_text
from service.config.yaml_text import read_text
from service.errors import SetupError

URL = "http://10.0.0.2:8600"
RAY_UP = """\
# Our cluster.
cluster_name: prod   # as in the budget
provider: {type: gcp, region: us-west1, project_id: é}
file_mounts: {
#    "/data": "data",
}
cluster_synced_files: ~
head_start_ray_commands:
  - ray stop
  # The limit is for Ray Data.
  - 'ulimit -n 1000; ray start
    --head --port=6380'   # Not Redis's port.
  - echo started

worker_start_ray_commands: [ray stop, "ray start --address=$RAY_HEAD_IP:6380"]
"""
CLUSTER = """\
enableInTreeAutoscaling: False  # For now.
headGroupSpec:
  template:
    spec:
      containers:
      - name: ray-head
        env:
        - {name: NODEKEEPER_URL, value: "for our jobs"}
        lifecycle: {}
# The expensive ones.
workerGroupSpecs:
- groupName: gpu
  replicas: 2
  minReplicas: 0
  maxReplicas: 4
  template:
    spec:
      containers:
      - name: ray-worker
        lifecycle:
          postStart:
            exec:
              command:
              # Ours.
              - /bin/bash
              - -c
              - |
                touch ready
"""
PLACES = {
    "RayCluster": [],
    "RayJob": ["rayClusterSpec"],
    "RayService": ["rayClusterConfig"],
    "RayCronJob": ["jobTemplate", "rayClusterSpec"],
}
OTHER = "---\nkind:   ConfigMap  # untouched\ndata: {a: True}\n"


def manifest(kind="RayCluster", cluster=CLUSTER):
    for key in reversed(["spec", *PLACES[kind]]):
        cluster = f"{key}:\n" + "".join(f"  {line}\n" for line in cluster.splitlines())
    return f"apiVersion: ray.io/v1\nkind: {kind}\nmetadata: {{name: a}}\n{cluster}"


def attach(text, url=URL, **flags):
    def edit(document, changes):
        if kuberay.is_manifest(document):
            kuberay.attach_manifest(document, changes, AttachOptions(url, **flags))
        elif ray_up.is_ray_up_file(document):
            ray_up.attach_ray_up(document, changes, AttachOptions(url, **flags))
        return True

    return edit_text(text, "c.yaml", edit)[0]


def detach(text):
    return detach_text(text, "c.yaml")[0]


def replaced(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "ca.crt").write_text("-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----\n")
    return {"token_file": tmp_path / "head.token", "ca_file": tmp_path / "ca.crt"}


def test_rays_own_files_come_back_byte_for_byte(files):
    paths, keys = Path(ray.__file__).parent.glob("autoscaler/*/*.yaml"), ("provider", "head_start_ray_commands")
    paths = [path for path in paths if all(map(yaml.safe_load(path.read_text()).get, keys))]
    assert len(paths) >= 3
    for path in paths:
        original = path.read_bytes().decode()
        attached = attach(original, **files)
        assert ": nodekeeper" in attached and detach(attached) == original, path


@pytest.mark.parametrize("kind", ["ray up", "ray up with docker", *PLACES])
def test_after_several_runs_with_different_flags_the_file_is_as_it_was(files, kind):
    if kind in PLACES:
        original, runs = (
            f"{manifest(kind)}{OTHER}---\n{manifest()}...\n",
            [{"ca_file": files["ca_file"]}, {"secret": "b"}],
        )
    else:
        original, runs = (
            RAY_UP + "docker: {image: a, container_name: b}\n" * ("docker" in kind),
            [files, {"cluster": "b"}],
        )
    text = attach(original)
    for flags in (*runs, {"cloud": "aws", "url": "https://elsewhere"}):
        text, earlier = attach(text, **flags), text
        assert text != earlier
    assert text.count(COMMENT) == (2 if kind in PLACES else 1)
    detached, changes = detach_text(text, "c.yaml")
    assert detached == original and changes.known and not changes.notes
    assert ("enableInTreeAutoscaling: as it was" if kind in PLACES else "file_mounts") in "\n".join(changes.made)


@pytest.mark.parametrize("original", [RAY_UP, manifest()], ids=["ray up", "manifest"])
@pytest.mark.parametrize("endings", [["\r"], ["\r\n"], ["\n", "\r\n", "\r\n", "\n", "\r"]], ids=repr)
def test_each_line_keeps_its_own_ending(tmp_path, original, endings):
    lines = original.splitlines()
    saved = "\ufeff" + "".join(line + endings[number % len(endings)] for number, line in enumerate(lines))
    for text in (saved, saved.rstrip()):
        (tmp_path / "c.yaml").write_bytes(text.encode())
        attached = attach(read_text(tmp_path / "c.yaml"))
        assert yaml.safe_load(attached.rstrip() + "\n") == yaml.safe_load(attach(original))
        assert detach(attached) == text
    if len(endings) == 1:
        assert attach(saved).split(COMMENT)[0] == "\ufeff" + attach(original).split(COMMENT)[0].replace(
            "\n", endings[0]
        )


@pytest.mark.parametrize("original", [RAY_UP, manifest()], ids=["ray up", "manifest"])
def test_a_file_whose_line_endings_git_has_converted_since_comes_back_with_the_new_ones(original):
    assert detach(attach(original).replace("\n", "\r\n")) == original.replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("original", "old", "new"),
    [
        (RAY_UP, "--port=6380'", "--port=6380 --num-cpus=0'"),
        (RAY_UP, "  - ray stop\n", "  - ray stop --force\n  # Ours.\n  - date\n"),
        (RAY_UP, "# Our cluster.\n", "max_workers: 9\n"),
        (manifest(), "  - groupName: gpu\n", "  - {groupName: new, template: {}}\n  - groupName: gpu\n"),
        (manifest(), "touch ready", "touch ready steady"),
        (manifest(), "name: a}", "name: renamed}"),
        (manifest(), "for our jobs", "elsewhere"),
    ],
    ids=lambda value: "" if len(value) > 60 else value,
)
def test_an_edit_by_hand_after_attaching_is_kept(original, old, new):
    assert detach(replaced(attach(original), old, new)) == replaced(original, old, new)


def test_a_mount_that_the_user_added_beside_ours_stays(files):
    attached, expected = (
        attach(RAY_UP, **files),
        replaced(RAY_UP, "file_mounts: {\n", "file_mounts: {\n  /more: more\n"),
    )
    assert detach(replaced(attached, 'ca.crt"\n', 'ca.crt",\n  /more: more\n')) == expected


def test_what_the_user_put_into_a_part_that_attach_made_stays_there():
    own = "    # Ours.\n    - name: MINE\n      value: '1'\n"
    text = replaced(attach(manifest()), "    - name: NODEKEEPER_TOKEN\n", f"{own}    - name: NODEKEEPER_TOKEN\n")
    for attached in (text, attach(text, cluster="b")):
        assert detach(attached) == f"{manifest()}  autoscalerOptions:\n    env:\n{own}"


def test_a_comment_of_the_users_among_our_lines_stays():
    own = "    # - name: MINE\n"
    text = replaced(attach(manifest()), "    - name: NODEKEEPER_TOKEN\n", f"{own}    - name: NODEKEEPER_TOKEN\n")
    assert detach(text) == f"{manifest()}  # - name: MINE\n"


def test_a_value_that_attach_set_and_the_user_changed_stays_with_a_note():
    text = replaced(attach(manifest()), "minReplicas: 2", "minReplicas: 3")
    detached, changes = detach_text(text, "c.yaml")
    assert detached == replaced(manifest(), "minReplicas: 0", "minReplicas: 3")
    assert "spec.workerGroupSpecs.gpu.minReplicas has been changed" in changes.notes[0]


def test_rays_default_commands_go_unless_the_user_has_built_on_them():
    original = "provider: {type: aws, region: us-west-2}"
    attached = attach(original)
    assert detach(attached) == original
    after = yaml.safe_load(detach(replaced(attached, "- ray stop\n", "- date\n- ray stop\n")))
    assert list(after) == ["provider", "head_start_ray_commands"]
    assert [command.split()[0] for command in after["head_start_ray_commands"][:2]] == ["date", "ray"]
    assert "ray start --head" in after["head_start_ray_commands"][-1]


def test_a_copied_group_a_new_order_and_another_layout_are_kept(files):
    def rearranged(text):
        document = yaml.safe_load(text)
        groups = document["spec"]["workerGroupSpecs"]
        groups.insert(0, {**deepcopy(groups[0]), "groupName": "copy", "minReplicas": 1})
        document["spec"].get("autoscalerOptions", {}).get("env", []).reverse()
        return yaml.safe_dump(document, sort_keys=True, indent=4, width=60)

    attached = attach(manifest(), cloud="gcp", ca_file=files["ca_file"])
    detached = detach(rearranged(attached) + attached.splitlines()[-1])
    assert yaml.safe_load(detached) == yaml.safe_load(rearranged(manifest()))


def test_groups_that_share_a_template_come_back_and_only_a_true_conflict_is_blamed_on_the_anchor():
    cluster = replaced(CLUSTER, "- groupName: gpu", "- &group\n  groupName: gpu") + "- {<<: *group, groupName: b}\n"
    assert detach(attach(manifest(cluster=cluster))) == manifest(cluster=cluster)
    with pytest.raises(SetupError, match="shared through a YAML anchor"):
        attach(replaced(RAY_UP, "[ray stop", "&start [ray stop") + "setup_commands: *start\n")

    def edit(document, changes):
        changes.set(document["pairs"][0], "c", "d", "")
        return True

    with pytest.raises(SetupError, match="a form of YAML that cannot be edited"):
        edit_text("one: &one 1\ntwo: *one\npairs: [a: b]\n", "c.yaml", edit)


def test_a_file_that_is_not_attached_is_left_as_it_is():
    for text, known in ((RAY_UP, True), (manifest() + OTHER, True), (OTHER, False), ("", False), ("- a", False)):
        detached, changes = detach_text(text, "c.yaml")
        assert (detached, changes.made, changes.notes, changes.known) == (text, [], [], known)


@pytest.mark.parametrize("damage", ['{"values": {"spec"', '{"values": {"spec": 1}}', '{"values": {"spec": []}}', "[]"])
def test_a_damaged_comment_is_refused_with_the_fix(damage):
    with pytest.raises(SetupError, match=r"c\.yaml: the comment .* is damaged; put it back as it was, or delete it"):
        detach(attach(manifest()).split(COMMENT)[0] + COMMENT + damage)


def test_a_comment_that_has_strayed_to_another_document_changes_nothing_there():
    own = "---\n" + replaced(manifest(), "False", "true")
    detached, changes = detach_text(replaced(attach(manifest()), COMMENT, own + COMMENT), "c.yaml")
    assert detached.endswith(own) and ": nodekeeper" not in detached and "no comment" in changes.notes[0]


def test_a_no_break_space_is_named_as_the_cause():
    with pytest.raises(SetupError, match="line 2 has a no-break space"):
        attach(replaced(RAY_UP, "cluster_name: ", "cluster_name:\xa0"))


def test_a_json_file_stays_json():
    attached = attach(json.dumps(yaml.safe_load(manifest()), indent=2))
    assert json.loads(attached) == yaml.safe_load(attach(manifest()))
    detached, changes = detach_text(attached, "c.json")
    assert json.loads(detached)["spec"]["enableInTreeAutoscaling"] and ": nodekeeper" not in detached and changes.notes


# As release 1.1.0 left them, with its long commands shortened. A line that it added starts with +.
OLD_RAY_UP = """\
 provider: {type: aws, region: us-west-2}
 file_mounts: {"~/nodekeeper.token.new": "head.token"
 # "/data": "data",
 }
 head_start_ray_commands:
   - ray stop
+  - ': nodekeeper install; pip install -q "$(ls -t ~/.nodekeeper-client/*.whl | head -n 1)" || true'
   - ray start $(command -v nodekeeper-watch > /dev/null && echo --no-monitor) --head
+  - ': nodekeeper start; nodekeeper-autoscaler --agent --detach --url http://10.0.0.2:8600'
 worker_start_ray_commands:
+  - ': nodekeeper install; nodekeeper-watch --detach --cloud aws || true'
   - ray start --address=$RAY_HEAD_IP:6379
+cluster_synced_files:
+- ~/.nodekeeper-client
"""
OLD_MANIFEST = """\
 apiVersion: ray.io/v1
 kind: RayCluster
 metadata: {name: a}
 spec:
   headGroupSpec:
     template:
       spec:
         containers:
         - name: ray-head
+          lifecycle:
+            postStart:
+              exec:
+                command:
+                - /bin/bash
+                - -c
+                - ': nodekeeper; (until pip download nodekeeper-client; do sleep 30; done) & exec "$@"'
+                - nodekeeper
   workerGroupSpecs:
   - groupName: cpu
     maxReplicas: 3
     template:
       spec:
         containers:
         - name: ray-worker
           lifecycle:
             postStart:
               exec:
                 command:
+                - /bin/bash
+                - -c
+                - ': nodekeeper; (nodekeeper-watch --detach --cloud aws) & exec "$@"'
+                - nodekeeper
                 - date
   autoscalerOptions:
     version: v2
+    env:
+    - name: NODEKEEPER_URL
+      value: http://10.0.0.2:8600
+    - name: NODEKEEPER_TOKEN
+      valueFrom: {secretKeyRef: {name: nodekeeper, key: token, optional: true}}
+    command: [/bin/bash, -c]
+    args:
+    - ': nodekeeper; exec nodekeeper-autoscaler --kuberay --agent'
+    resources:
+      requests: {cpu: 500m, memory: 1Gi}
+      limits: {cpu: 500m, memory: 1Gi}
   enableInTreeAutoscaling: true
"""


@pytest.mark.parametrize(
    ("marked", "unknown"),
    [(OLD_RAY_UP, "Ray's default commands"), (OLD_MANIFEST, "whether it autoscaled before")],
    ids=["ray up", "manifest"],
)
def test_a_file_from_release_1_1_0_is_detached_as_far_as_can_be_known(marked, unknown):
    lines = marked.splitlines(keepends=True)
    attached, expected = "".join(line[1:] for line in lines), "".join(line[1:] for line in lines if line[0] == " ")
    expected = expected.replace('"~/nodekeeper.token.new": "head.token"', "")
    expected = expected.replace(" $(command -v nodekeeper-watch > /dev/null && echo --no-monitor)", "")
    for text in (attached, attach(attached, cloud="gcp")):
        detached, changes = detach_text(text, "c.yaml")
        assert detached == expected and [unknown in note for note in changes.notes] == [True]


_VALUES = st.recursive(
    st.sampled_from([None, True, 7, "", "a", "run a - b", ": c #", "two\nlines\n", "kept\n\n", "é'\"", "[x]"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["k", "l", "name"]), inner, max_size=3),
    max_leaves=8,
)


def written_anyhow(document, chance):
    """With any mix of brackets, quotes, blocks, comments and line endings."""
    events = list(yaml.parse(yaml.safe_dump(json.loads(json.dumps(document)))))
    for event in events[3:]:
        if isinstance(event, yaml.CollectionStartEvent):
            event.flow_style = chance.random() < 0.3
        elif isinstance(event, yaml.ScalarEvent) and event.implicit[1] and event.value not in ("k", "l", "name"):
            event.style = chance.choice([None, "'", '"', "|", ">"])
    lines = yaml.emit(events, indent=chance.choice([2, 4]), width=chance.choice([20, 80])).splitlines()
    for number in range(len(lines)):
        noted = [*lines[:number], lines[number] + chance.choice(["", "  # note", "\n# note"]), *lines[number + 1 :]]
        try:
            lines = noted if yaml.safe_load("\n".join(noted) + "\n") == document else lines
        except yaml.YAMLError:
            continue
    endings = chance.choice([["\n"], ["\r"], ["\r\n"], ["\n", "\r\n"]])
    return "".join(line + chance.choice(endings) for line in "\n".join(lines).split("\n"))


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from("kl"), _VALUES, min_size=1), st.integers(0, 2**32), st.data())
def test_any_edits_to_any_document_are_undone_byte_for_byte(document, seed, data):
    chance = random.Random(seed)

    def change(container, changes):
        for key in list(container) if isinstance(container, dict) else range(len(container)):
            if chance.random() < 0.2:
                changes.set(container, key, deepcopy(data.draw(_VALUES)), "")
            elif isinstance(container[key], dict | list):
                change(container[key], changes)
            elif isinstance(container[key], str) and chance.random() < 0.5:
                changes.set(container, key, container[key].replace("run a", "run a $(b)"), "")
        if isinstance(container, list) and chance.random() < 0.5:
            changes.insert(container, chance.randint(0, len(container)), deepcopy(data.draw(_VALUES)), "")
        elif isinstance(container, dict) and container.get("m") is None and chance.random() < 0.5:
            changes.insert(section(container, "m", list), 0, deepcopy(data.draw(_VALUES)), "")

    def edit(document, changes):
        document.pop("setup_commands", None)
        change(document, changes)
        changes.set(document, "setup_commands", [": nodekeeper install; true"], "")
        return True

    text = original = written_anyhow(document, chance)
    for _ in range(chance.randint(1, 3)):
        text, _ = edit_text(text, "c.yaml", edit)
        assert detach(text) == original
