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


def find_pooler():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def _own_folder(prefix):
    """And the words that run a command as its owner, as PostgreSQL and pgbouncer refuse to run as root."""
    folder = Path(tempfile.mkdtemp(prefix=prefix))
    if os.geteuid():
        return folder, []
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return folder, ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]


class Postgres:
    def __init__(self, durable=False, host=None, standby_of=None):
        """With a `host` of a test's own network it runs there, and not on loopback."""
        self._durable, self._numbers = durable, standby_of._numbers if standby_of else itertools.count()
        self._enter, self.address = (host.enter, host.address) if host else ([], "127.0.0.1")
        self.port = free_port()
        self._folder, self._as_user = _own_folder("nodekeeper-postgres-")
        if standby_of:
            source = standby_of.url("postgres")
            self._run("pg_basebackup", "-D", "data", "-d", source, "-R", "--checkpoint=fast", "--no-sync")
        else:
            self._run("initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
            with (self._folder / "data/pg_hba.conf").open("a") as rules:
                rules.write("host all,replication test samenet trust\n")
        self.start()

    def program(self, name):
        return find_binaries() / name

    def _run(self, name, *arguments):
        command = [*self._as_user, self.program(name), *arguments]
        subprocess.run(command, check=True, capture_output=True, cwd=self._folder)

    def start(self):
        options = ["-p", str(self.port), "-h", self.address, "-k", self._folder, *([] if self._durable else ["-F"])]
        command = [*self._enter, *self._as_user, self.program("postgres"), "-D", "data", *options]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=self._folder)
        eventually(self._answers, 60)

    def wait_for_standby(self):
        """From then on a commit is acknowledged only once the standby has it, and all before it."""
        self.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.execute("SELECT pg_reload_conf()")
        eventually(lambda: self.execute("SELECT sync_state FROM pg_stat_replication") == [("sync",)], 60)
        self.execute("COMMENT ON DATABASE postgres IS 'replicated'")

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
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def url(self, name):
        return f"postgresql://test@{self.address}:{self.port}/{name}"

    def new_database(self, template="template1"):
        name = f"db{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self.url(name)

    def drop(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


class Pooler:
    """pgbouncer, on loopback, in front of the server at an address and port."""

    def __init__(self, server, host=None, mode="transaction"):
        self._folder, as_user = _own_folder("nodekeeper-pgbouncer-")
        port, (address, _, server_port) = free_port(), server.partition(":")
        self.address = f"127.0.0.1:{port}"
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={address} port={server_port} user=test\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = {mode}\nserver_login_retry = 1\nserver_connect_timeout = 3\nlogfile = log\n"
        )
        command = [*(host.enter if host else ()), *as_user, find_pooler(), "--quiet", "pgbouncer.ini"]
        self._process = subprocess.Popen(command, cwd=self._folder)
        eventually(lambda: (log := self._folder / "log").exists() and "process up" in log.read_text())

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)
