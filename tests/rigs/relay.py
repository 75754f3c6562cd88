"""A TCP relay whose open connections can be made to stall, and whose new ones can be led elsewhere."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self.target_port, self.stalls_new = port, False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets, self._stalled = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def stall(self):
        self._stalled.update(self._sockets)

    def drop(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.drop()
        for each in (self._listener, *self._sockets):
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self.target_port))
                self._sockets += pair
                self._stalled.update(pair * self.stalls_new)
                for source, sink in (pair, pair[::-1]):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=(source, sink), daemon=True).start()

    def _carry(self, source, sink):
        with suppress(OSError):
            while chunk := source.recv(65_536):
                if source not in self._stalled:
                    sink.sendall(chunk)
            if source not in self._stalled:
                sink.shutdown(socket.SHUT_RDWR)
