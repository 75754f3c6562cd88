"""Machines made of namespaces, each with its own network, processes and home, and a real sshd."""

import ctypes
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.rigs import metadata
from tests.rigs.sshd import find_sshd

USER, HOME = "ubuntu", "/home/ubuntu"
BRIDGE = "machines"
_CLONE_NEWNET = 0x40000000
_BOOT = Path(__file__).with_name("boot.bash")
_PROGRAMS = ("ip", "unshare", "nsenter", "ssh", "rsync", "openssl")


def obstacle():
    """Why no such machine can be made here, if none can."""
    if missing := [name for name in _PROGRAMS if not shutil.which(name)] + ["sshd"] * (not find_sshd()):
        return f"{', '.join(missing)} must be installed (apt-get install iproute2 openssh-server openssl rsync)"
    if os.geteuid() or subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "namespaces need root"
    return None


@contextmanager
def private_network(address):
    """Move this thread, and all that it starts, to a network with one bridge and no way out."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as outside:
        assert libc.unshare(_CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            steps = ["link set lo up", f"link add {BRIDGE} address 02:00:00:00:00:01 type bridge"]
            steps += [f"address add {address} dev {BRIDGE}", f"link set {BRIDGE} up"]
            configure_network(*steps)
            with Path("/proc/thread-self/ns/net").open() as inside:
                yield inside.fileno()
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())


@contextmanager
def answering_only(address, port):
    """A network on the bridge from which no connection can be opened. Yields the words that run a command in it."""
    holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"], stdout=subprocess.PIPE)
    try:
        holder.stdout.readline()
        enter = ["nsenter", f"--target={holder.pid}", "--net"]
        configure_network(
            f"link add service type veth peer name eth0 netns {holder.pid}", f"link set service master {BRIDGE} up"
        )
        rules = (f"rule add priority 10 sport {port} lookup main", "rule add priority 20 prohibit")
        configure_network("link set lo up", f"address add {address} dev eth0", "link set eth0 up", *rules, enter=enter)
        yield " ".join(enter)
    finally:
        holder.kill()
        holder.communicate()


def configure_network(*steps, enter=()):
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(steps), text=True, check=True)


def bare_python(folder, seen_as, ray_folder=None):
    """It sees the tests' packages, but not the project: it gets the client as a user's would.

    A Ray in `ray_folder` hides the tests' own.
    """
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    borrowed = [ray_folder, sysconfig.get_path("purelib")]
    (site / "borrowed.pth").write_text("".join(f"{path}\n" for path in borrowed if path))
    for program, module in (("ray", "ray.scripts.scripts"), ("pip", "pip")):
        script = f"#!{seen_as}/bin/python\nimport sys\nfrom {module} import main\nsys.exit(main())\n"
        (folder / "bin" / program).write_text(script)
        (folder / "bin" / program).chmod(0o755)


class Host:
    """As on a cloud's image, Python and Ray are on the PATH only through .bashrc, for interactive shells."""

    UID = 0

    def __init__(self, folder, network, name, address, public_key, environment, ray_folder=None):
        self.folder, self.name, self.address = folder, name, address.partition("/")[0]
        self.home = folder / HOME.lstrip("/")
        self._kept = sorted({sys.prefix, sys.base_prefix, str(ray_folder or sys.prefix)})
        self._write_files(public_key, {**environment, "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}, ray_folder)
        namespaces = ["unshare", "--net", "--pid", "--uts", "--mount", "--fork", "--mount-proc", "--kill-child"]
        arguments = [folder, f"/proc/self/fd/{network}", BRIDGE, name, address, find_sshd(), metadata.PORT]
        with (folder / "boot.log").open("w") as log:
            self._process = subprocess.Popen(
                [*namespaces, "bash", _BOOT, *map(str, arguments), *self._kept],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[network],
            )

    def _write_files(self, public_key, environment, ray_folder):
        folder, python = self.folder, self.home / "python"
        (folder / "tmp").mkdir(parents=True)
        bare_python(python, f"{HOME}/python", ray_folder)
        shutil.copy(metadata.__file__, self.home / "metadata.py")
        (self.home / ".profile").write_text(". ~/.bashrc\n")
        (self.home / ".bashrc").write_text("[[ $- == *i* ]] || return 0\nexport PATH=~/python/bin:$PATH\n")
        files = {
            "passwd": f"{USER}:x:{self.UID}:{self.UID}::{HOME}:/bin/bash\n{Path('/etc/passwd').read_text()}",
            "shadow": f"{USER}:*:20000::::::\n",
            "hosts": f"127.0.0.1 localhost\n{self.address} {self.name}\n",
            "authorized_keys": public_key,
            "sshd_config": "HostKey /run/host_key\nAuthorizedKeysFile /run/authorized_keys\nStrictModes no\n"
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in environment.items()) + "\n",
        }
        for name, text in files.items():
            (folder / name).write_text(text)

    @property
    def ray_home(self):
        """The home of the user who runs Ray."""
        return self.home

    def beside_ray(self, command):
        """What to give SSH, so that a command runs where Ray does."""
        return f"PATH=~/python/bin:$PATH {command}"

    def hears_from_its_cloud(self, answers):
        metadata.put_answers(self.home / "metadata.json", answers)

    def read(self, path):
        """A file under /home or /tmp. Links are resolved as the machine would."""
        return self.run(f"cat {path}").stdout

    def run(self, command, uid=0):
        children = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children").read_text().split()
        enter = ["nsenter", f"--target={children[0]}", "--mount", "--pid", f"--setuid={uid}", f"--setgid={uid}"]
        return subprocess.run([*enter, "bash", "-c", command], capture_output=True, text=True, errors="replace")

    def end(self, program):
        """End the process on this machine that runs this file."""
        processes = psutil.Process(self._process.pid).children(recursive=True)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                if any(word.endswith(program) for word in process.cmdline()[:3]):
                    return process.terminate()
        raise LookupError(f"{program} does not run on {self.name}")

    def pull_the_plug(self):
        """The cable goes first: a machine that dies closes none of its connections."""
        subprocess.run(["ip", "link", "delete", self.name[:15]], capture_output=True)
        self._process.kill()
        self._process.wait()
