"""A throwaway PostgreSQL server, from the installed binaries."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.rigs.ports import free_port
from tests.rigs.waiting import eventually


def find_binaries():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(initdb).resolve().parent if initdb else None


class Postgres:
    def __init__(self, durable=False):
        self._binaries = find_binaries()
        self._durable = durable
        self._numbers = itertools.count()
        self.port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="nodekeeper-postgres-"))
        self._as_user = {"cwd": self._folder}
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user.update(user=nobody.pw_uid, group=nobody.pw_gid)
        initdb = [
            self._binaries / "initdb",
            "-D",
            "data",
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(initdb, check=True, capture_output=True, **self._as_user)
        self.start()

    def start(self):
        options = ["-p", str(self.port), "-h", "127.0.0.1", "-k", self._folder, *([] if self._durable else ["-F"])]
        self.process = subprocess.Popen(
            [self._binaries / "postgres", "-D", "data", *options], stderr=subprocess.DEVNULL, **self._as_user
        )
        eventually(self._answers, 60)

    def _answers(self):
        try:
            self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def stop(self, crash=False):
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait(60)

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def url(self, name):
        return f"postgresql://test@127.0.0.1:{self.port}/{name}"

    def new_database(self, template="template1"):
        name = f"db{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def drop(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
