"""Hosts that are network namespaces on one bridge, with nftables to cut the ways between them."""

import subprocess
from contextlib import contextmanager

from tests.rigs.hosts import BRIDGE, configure_network

_RULES = """
table ip site {
    set cut { type ipv4_addr . ipv4_addr; }
    set stalled { type inet_service; }
    map redirected { type inet_service : inet_service; }
    chain input {
        type filter hook input priority 0
        ip saddr . ip daddr @cut drop
        # Acknowledgements still pass, so that TCP finds nothing wrong.
        tcp dport @stalled tcp flags psh drop
    }
    chain prerouting {
        type nat hook prerouting priority -100
        ip protocol tcp redirect to : tcp dport map @redirected
    }
}
"""


class Host:
    """`enter` are the words that run a command on it."""

    def __init__(self, address, enter=()):
        self.address, self.enter = address, list(enter)

    def nft(self, script):
        subprocess.run([*self.enter, "nft", "-f", "-"], input=script, text=True, check=True)

    @contextmanager
    def listing(self, name, *elements):
        listed = ", ".join(map(str, elements))
        self.nft(f"add element ip site {name} {{ {listed} }}")
        try:
            yield
        finally:
            self.nft(f"delete element ip site {name} {{ {listed} }}")

    def redirect(self, port, to):
        """For new connections. Those that are open stay where they are."""
        self.nft(f"flush map ip site redirected; add element ip site redirected {{ {port} : {to} }}")


class Network:
    """Make it inside `private_network`."""

    def __init__(self, prefix):
        self._addresses = (f"{prefix}.{number}" for number in range(2, 250))
        self._holders = []
        Host(None).nft(_RULES)

    def address_here(self):
        """One more address of the test's own process."""
        host = Host(next(self._addresses))
        configure_network(f"address add {host.address}/32 dev {BRIDGE}")
        return host

    def host(self):
        holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"], stdout=subprocess.PIPE)
        self._holders.append(holder)
        holder.stdout.readline()
        host, link = Host(next(self._addresses), ["nsenter", f"--target={holder.pid}", "--net"]), f"to{holder.pid}"
        configure_network(
            f"link add {link} type veth peer name eth0 netns {holder.pid}", f"link set {link} master {BRIDGE} up"
        )
        steps = ("link set lo up", f"address add {host.address}/24 dev eth0", "link set eth0 up")
        configure_network(*steps, enter=host.enter)
        host.nft(_RULES)
        return host

    def close(self):
        for holder in self._holders:
            holder.kill()
            holder.communicate()


@contextmanager
def partition(one, other):
    """Packets vanish where they arrive, so that the sender learns nothing."""
    with (
        one.listing("cut", f"{other.address} . {one.address}"),
        other.listing("cut", f"{one.address} . {other.address}"),
    ):
        yield
