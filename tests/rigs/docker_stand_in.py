"""A stand-in for the `docker` commands that Ray runs, made of namespaces. It runs as root, on a machine of hosts.py.

The kernel keeps Docker's rules. A container has its own files and processes, and the machine's network. Its user is
a real uid. A volume is a bind mount, made at the start, so a single file stays the inode that it was then.
"""

import argparse
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

IMAGES, CONTAINERS = Path("/run/machine/images"), Path("/run/machine/containers")
# It stays as the first process, to reap orphans.
_BOOT = """
set -eu
cd "$1"; shift
mount --bind . .; cd "$PWD"
mount -t proc proc proc; mount --rbind /sys sys; mount --rbind /dev dev; mount -t tmpfs shm dev/shm
while [ $# -gt 0 ]; do mount --bind -o "$3" "$1" ".$2"; shift 3; done
pivot_root . mnt; umount --lazy /mnt; cd /
echo ready; exec > /dev/null 2>&1
sleep infinity & wait
"""


def image_config(name):
    if not (file := IMAGES / name / "config.json").exists():
        sys.exit(f"Error: No such object: {name}")
    return json.loads(file.read_text())


def container_state(name):
    if not (file := CONTAINERS / name / "state.json").exists():
        sys.exit(f"Error: No such container: {name}")
    return json.loads(file.read_text())


def run(words):
    parser = argparse.ArgumentParser("docker run")
    for flag in ("--rm", "-d", "-i", "-t"):
        parser.add_argument(flag, action="store_true")
    for flag in ("--name", "--shm-size"):
        parser.add_argument(flag)
    parser.add_argument("--net", choices=["host"], required=True)
    parser.add_argument("-v", "--volume", action="append", default=[])
    parser.add_argument("-e", action="append", default=[])
    parser.add_argument("image")
    parser.add_argument("command", choices=["bash"])
    asked = parser.parse_args(words)
    config, root = image_config(asked.image), CONTAINERS / asked.name / "root"
    root.parent.mkdir(parents=True)
    subprocess.run(["cp", "-a", IMAGES / asked.image / "root", root], check=True)
    volumes = [[*volume.split(":"), "rw"][:3] for volume in asked.volume]
    mounts = [[path, path, "ro"] for path in config["Borrowed"]] + volumes
    for source, target, _ in mounts:
        make_mount_point(Path(source), root / target.lstrip("/"))
    command = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "bash", "-c", _BOOT, "boot", root]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    holder = subprocess.Popen(
        [*command, *(word for mount in mounts for word in mount)], start_new_session=True, **pipes
    )
    if (said := holder.stdout.readline()) != b"ready\n":
        sys.exit(said.decode())
    state = {
        "Pid": int(Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text()),
        "Config": {**config, "Image": asked.image, "Env": config["Env"] + asked.e},
        "Mounts": [{"Source": source, "Destination": target} for source, target, _ in volumes],
        "State": {"Running": True},
    }
    (root.parent / "state.json").write_text(json.dumps(state))


def make_mount_point(source, point):
    """As Docker does, this makes whatever is missing on either side, for root."""
    if not source.exists():
        source.mkdir(parents=True)
    point.parent.mkdir(parents=True, exist_ok=True)
    point.mkdir(exist_ok=True) if source.is_dir() else point.touch()


def execute(words):
    parser = argparse.ArgumentParser("docker exec")
    parser.add_argument("-i", action="store_true")
    parser.add_argument("-t", action="store_true")
    parser.add_argument("-u", "--user")
    parser.add_argument("name")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    asked = parser.parse_args(words)
    state = container_state(asked.name)
    config, uid = state["Config"], asked.user or state["Config"]["User"]
    enter = ["nsenter", f"--target={state['Pid']}", "--mount", "--pid", f"--setuid={uid}", f"--setgid={uid}"]
    enter += ["env", "-i", f"--chdir={config['WorkingDir']}", *config["Env"]]
    if not asked.t:
        sys.exit(subprocess.call([*enter, *asked.command], stdin=None if asked.i else subprocess.DEVNULL))
    if asked.i and not sys.stdin.isatty():
        sys.exit("the input device is not a TTY")
    sys.exit(call_in_a_terminal([*enter, "setsid", "--ctty", "--wait", *asked.command]))


def call_in_a_terminal(command):
    """The terminal closes when the command ends, whatever that has left running."""
    ours, theirs = os.openpty()
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
    while True:
        ended = process.poll() is not None
        if select.select([ours], [], [], 0.02)[0]:
            os.write(sys.stdout.fileno(), os.read(ours, 65536))
        elif ended:
            return process.returncode


def inspect(words):
    _, template, name = words
    found = container_state(name) if (CONTAINERS / name).exists() else {"Config": image_config(name)}
    for key in template.strip("{}").split(".")[1:]:
        found = found[key]
    print(found if isinstance(found, str) else json.dumps(found))


def stop(words):
    """Ray starts its containers with --rm."""
    (name,) = words
    with suppress(ProcessLookupError):
        first = os.pidfd_open(container_state(name)["Pid"])
        signal.pidfd_send_signal(first, signal.SIGKILL)
        select.select([first], [], [])
    shutil.rmtree(CONTAINERS / name)


COMMANDS = {
    "run": run,
    "exec": execute,
    "inspect": inspect,
    "stop": stop,
    "pull": lambda words: image_config(words[-1]),
    "image": lambda words: image_config(words[-1]),
    "info": lambda _: print("map[runc:{}]"),
}

if __name__ == "__main__":
    os.umask(0o022)
    COMMANDS[sys.argv[1]](sys.argv[2:])
