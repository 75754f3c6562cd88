"""What a `ray up` file with `docker:` needs besides. These commands run on the machine, outside the container.

Ray copies each file mount to the machine, where it belongs to the SSH user, and binds it into the container when that
starts. So the container's user may be unable to read it, and a later copy is a new file that the container never sees.
"""

import shlex
from dataclasses import dataclass
from typing import Any

from nodekeeper_server.attach.options import WHEELS
from nodekeeper_server.attach.start_command import OURS

# Not the home folder: Ray takes that for /root unless the image sets HOME, whoever the image's user is.
MOUNT_FOLDER = "/etc/nodekeeper"
# Ray's folder of mount copies, with one for each cluster. Commands glob that name, as --cluster-name can change it.
_COPIES = "/tmp/ray_tmp_mount"
_HEADS_WHEELS = f"{MOUNT_FOLDER}/client"
# Ray copies cluster_synced_files to a worker's machine, and no further. With no such copy, this option is empty.
MOUNT_WHEELS = (
    f"$({OURS}client; find {_COPIES} -maxdepth 6 -type d -name {WHEELS.removeprefix('~/')} "
    f"-printf '--volume %p:{_HEADS_WHEELS}:ro' -quit 2> /dev/null)"
)
COPY_WHEELS = f"(mkdir -p {WHEELS} && cp -p {_HEADS_WHEELS}/*.whl {WHEELS}) 2> /dev/null"


@dataclass(frozen=True)
class Container:
    name: str
    program: str

    def share_token(self, mount: str, kept: str) -> str:
        """A command that gives the container the token: by its mount if it is new, or at `kept` if it is running."""
        hand_over = self._feed(f"umask 077; cat > {kept}.draft && mv {kept}.draft {kept}")
        # A `ray up` that failed half way may have left an older token there, which would be taken next.
        empty = f'[ ! -e {mount} ] || {{ [ "$(cat)" = "$(cat {mount})" ] || : > {mount}; chmod 666 {mount}; }}'
        forget_older = self._feed(empty, as_root=True)
        return self._share(mount, "666", f'[ -s "$f" ] && {hand_over} && {forget_older}')

    def share_certificate(self, mount: str) -> str:
        # The script reads all input before it writes, since source and target may be the same file.
        write = f'text=$(cat); umask 022; mkdir -p {mount.rpartition("/")[0]}; printf "%s\\n" "$text" > {mount}'
        return self._share(mount, "644", self._feed(write, as_root=True))

    def _share(self, mount: str, mode: str, if_running: str) -> str:
        """The cluster's folder gets mode 700 to keep other users out. That does not affect the bind mount."""
        path = f"/{mount.lstrip('/')}"
        # Ray has just set the owner of this cluster's copy, so that one changed last.
        find = f'f=$(ls -tc {_COPIES}/*{path} 2> /dev/null | head -n 1); [ -n "$f" ]'
        running = f"{self.program} exec {shlex.quote(self.name)} true 2> /dev/null"
        return f'{find} && chmod 700 "${{f%{path}}}" && chmod {mode} "$f" && {running} && {if_running}'

    def _feed(self, script: str, as_root: bool = False) -> str:
        user = " --user 0" * as_root
        return f'{self.program} exec -i{user} {shlex.quote(self.name)} sh -c {shlex.quote(script)} < "$f"'


def empty_copies(cluster: str, mounts: list[str]) -> str:
    """A command that empties the machine's copies of these mounts, where it has them."""
    return shlex.join(["truncate", "-c", "-s", "0", *(f"{_COPIES}/{cluster}/{mount.lstrip('/')}" for mount in mounts)])


def find_container(settings: Any) -> Container | None:
    """`settings` is the file's `docker`. Ray uses no container unless it has a name."""
    if not isinstance(settings, dict) or not settings.get("container_name"):
        return None
    return Container(str(settings["container_name"]), "podman" if settings.get("use_podman") else "docker")
