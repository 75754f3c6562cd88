"""Machines with a stand-in for Docker, and one image. The SSH user is neither root nor the image's user."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.rigs import docker_stand_in
from tests.rigs.hosts import Host, bare_python

IMAGE, CONTAINER = "example-ray", "ray_container"
IMAGE_UID, IMAGE_HOME = 1000, "/home/ray"
_DOCKER = "/run/docker/docker"
# As with Docker's socket, the SSH user's group may have root run it. No other machine sees this /run.
_PREPARE = """
mkdir -m 750 /run/docker
install -m 4755 "$(command -v setpriv)" /run/docker/as-root
install -m 755 /run/machine/docker /run/docker/docker
chgrp {uid} /run/docker
chown -R {uid}:{uid} /home/ubuntu
chmod 1777 /tmp
"""
_PROGRAM = """#!/bin/sh
PATH=$PATH:/usr/sbin:/sbin
exec /run/docker/as-root --reuid=0 --regid=0 --clear-groups {python} -I -S /run/machine/docker_stand_in.py "$@"
"""


class DockerHost(Host):
    """Python and Ray are in the image alone, which has no sudo."""

    UID = 1001

    def _write_files(self, public_key, environment, ray_folder):
        super()._write_files(public_key, environment, ray_folder)
        (self.home / ".bashrc").write_text("export PATH=/run/docker:$PATH\n")
        shutil.copy(docker_stand_in.__file__, self.folder)
        (self.folder / "docker").write_text(_PROGRAM.format(python=sys.executable))
        (self.folder / "prepare.bash").write_text(_PREPARE.format(uid=self.UID))
        self._write_image(self.folder / "images" / IMAGE, environment, ray_folder)

    def _write_image(self, image, environment, ray_folder):
        root = image / "root"
        for name in ("dev", "etc", "mnt", "proc", "sys", "tmp"):
            (root / name).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        home = root / IMAGE_HOME.lstrip("/")
        bare_python(home / "python", f"{IMAGE_HOME}/python", ray_folder)
        (home / ".bashrc").touch()
        subprocess.run(["chown", "-hR", f"{IMAGE_UID}:{IMAGE_UID}", home], check=True)
        (root / "etc/passwd").write_text(f"root:x:0:0::/root:/bin/sh\nray:x:1000:1000::{IMAGE_HOME}:/bin/bash\n")
        (root / "etc/group").write_text("root:x:0:\nray:x:1000:\n")
        shutil.copy(self.folder / "hosts", root / "etc")
        system = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ssl"]
        variables = {**environment, "HOME": IMAGE_HOME, "PATH": f"{IMAGE_HOME}/python/bin:/usr/bin:/bin"}
        config = {
            "User": str(IMAGE_UID),
            "WorkingDir": IMAGE_HOME,
            "Env": [f"{name}={value}" for name, value in variables.items()],
            # The image holds no copy of these folders: it sees the machine's.
            "Borrowed": [path for path in system if Path(path).exists()] + self._kept,
        }
        (image / "config.json").write_text(json.dumps(config))

    @property
    def ray_home(self):
        return self.folder / "containers" / CONTAINER / "root" / IMAGE_HOME.lstrip("/")

    def beside_ray(self, command):
        return f"{_DOCKER} exec {CONTAINER} bash -c {shlex.quote(command)}"

    def read(self, path):
        """A file in the container, as its user."""
        return self.run(self.beside_ray(f"cat {path}")).stdout
