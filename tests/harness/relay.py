"""A TCP relay in front of a daemon, which sees every byte and may damage some."""

import contextlib
import socket
import threading

HANDSHAKE_LINES = 2  # each way


class HangUp(Exception):
    """Raised by a damage, with the last bytes to pass on."""


class Relay:
    """Clients connect to `address`. `damage` maps a connection's number and a direction, "up" to
    the daemon or "down", to a function. It is applied once, to the next bytes that go that way
    after the handshake."""

    def __init__(self, daemon_port):
        self.daemon_port = daemon_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.seen = bytearray()
        self.damage = {}
        self.sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for end in (self.listener, *self.sockets):
            _shut(end)
            end.close()

    @property
    def connections(self):
        return len(self.sockets) // 2

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                daemon = socket.create_connection(("127.0.0.1", self.daemon_port))
                number = self.connections
                self.sockets += [client, daemon]
                for ends in (((number, "up"), client, daemon), ((number, "down"), daemon, client)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, way, source, sink):
        lines = 0
        try:
            while data := source.recv(1 << 16):
                self.seen += data
                if lines < HANDSHAKE_LINES:
                    lines += data.count(b"\n")
                elif damage := self.damage.pop(way, None):
                    data = damage(data)
                sink.sendall(data)
        except HangUp as last:
            sink.sendall(*last.args)
        except OSError:
            pass
        _shut(source)
        _shut(sink)


def _shut(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
