"""A real OpenSSH server on loopback, with keys and a home folder of its own."""

import getpass
import os
import shutil
import subprocess
from pathlib import Path

from tests.rigs.ports import free_port
from tests.rigs.waiting import eventually, listening


def find_sshd():
    return shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


class Sshd:
    def __init__(self, folder, environment=None, hosts=("127.0.0.1",)):
        self.folder = folder
        self.port = free_port()
        self.home = folder / "home"
        self.home.mkdir(parents=True)
        self._process = None
        self.new_key("client_key")
        self.new_key("host_key")
        variables = " ".join(f'"{name}={value}"' for name, value in {"HOME": self.home, **(environment or {})}.items())
        lines = [
            *(f"ListenAddress {host}:{self.port}" for host in hosts),
            f"HostKey {folder}/host_key",
            f"AuthorizedKeysFile {folder}/client_key.pub",
            f"SetEnv {variables}",
            "PidFile none",
            "StrictModes no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "MaxStartups 1000",
        ]
        (folder / "sshd_config").write_text("\n".join(lines) + "\n")

    @property
    def config(self):
        """The `ssh` section of a cluster's config."""
        return {"user": getpass.getuser(), "key_file": str(self.folder / "client_key"), "port": self.port}

    def new_key(self, name):
        (self.folder / name).unlink(missing_ok=True)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True)

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        command = [find_sshd(), "-D", "-f", self.folder / "sshd_config", "-E", self.folder / "sshd.log"]
        self._process = subprocess.Popen(command)
        eventually(lambda: listening(self.port))
        return self

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()
            self._process = None
