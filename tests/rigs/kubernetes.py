"""A real kube-apiserver and etcd on loopback, with client certificates and RBAC. Nothing runs its pods."""

import shutil
import ssl
import subprocess

import httpx
import yaml

from tests.rigs.ports import free_port
from tests.rigs.waiting import eventually


def obstacle():
    missing = [name for name in ("kube-apiserver", "kubectl", "etcd", "openssl") if not shutil.which(name)]
    return missing and f"{', '.join(missing)} must be on the PATH (conda-forge has kubernetes-server and etcd)"


class Kubernetes:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url, self.ca_file = f"https://127.0.0.1:{self.port}", folder / "ca.crt"
        self._certify("ca", "/CN=ca", "-addext", "keyUsage=keyCertSign")
        server = self.certificate("server", "/CN=server", "-addext", "subjectAltName=IP:127.0.0.1")
        self._admin = self.certificate("admin", "/O=system:masters/CN=admin")
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd = {
            "data-dir": folder / "etcd",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        api = {
            "etcd-servers": client,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "tls-cert-file": server[0],
            "tls-private-key-file": server[1],
            "client-ca-file": self.ca_file,
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://issuer.invalid",
            "service-account-key-file": server[1],
            "service-account-signing-key-file": server[1],
            "service-cluster-ip-range": "10.96.0.0/24",
            "endpoint-reconciler-type": "none",
            "disable-admission-plugins": "ServiceAccount",
        }
        self._processes = [self._start("etcd", etcd), self._start("kube-apiserver", api)]
        context = ssl.create_default_context(cafile=self.ca_file)
        context.load_cert_chain(*self._admin)
        self.http = httpx.Client(base_url=self.url, verify=context, trust_env=False, timeout=30)

    def wait_until_ready(self):
        def ready():
            assert all(process.poll() is None for process in self._processes), (self.folder / "log").read_text()[-3000:]
            try:
                return self.http.get("/readyz").is_success
            except httpx.TransportError:
                return False

        eventually(ready, 120, pause=0.3)

    def _start(self, program, flags):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen([program, *(f"--{k}={v}" for k, v in flags.items())], stdout=log, stderr=log)

    def _certify(self, name, subject, *more):
        files = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", subject]
        subprocess.run([*request, "-out", files[0], "-keyout", files[1], *more], check=True, capture_output=True)
        return files

    def certificate(self, name, subject, *more):
        """A certificate's file and its key's."""
        signer = ["-CA", self.ca_file, "-CAkey", self.folder / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        return self._certify(name, subject, *signer, *more)

    def kubectl(self, *arguments, text=None):
        """Returns what it printed. A warning of the server's, as from Pod Security, is a failure."""
        login = [f"--client-certificate={self._admin[0]}", f"--client-key={self._admin[1]}"]
        options = [f"--server={self.url}", f"--certificate-authority={self.ca_file}", *login, "--warnings-as-errors"]
        command = ["kubectl", "--kubeconfig=/dev/null", f"--cache-dir={self.folder / 'cache'}", *options, *arguments]
        done = subprocess.run(command, input=text, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def write_kubeconfig(self, file):
        """For the administrator."""
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        user = {"client-certificate": str(self._admin[0]), "client-key": str(self._admin[1])}
        parts = {"cluster": cluster, "user": user, "context": {"cluster": "test", "user": "test"}}
        config = {f"{kind}s": [{"name": "test", kind: part}] for kind, part in parts.items()}
        file.write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "current-context": "test", **config}))
        file.chmod(0o600)

    def apply(self, *objects):
        self.kubectl("apply", "--filename=-", text=yaml.safe_dump_all(objects))

    def close(self):
        self.http.close()
        for process in self._processes:
            process.kill()
            process.wait()
