"""The daemon's protocols, spoken byte by byte as described in docs/reference/protocol.md."""

import contextlib
import enum
import json
import re
import socket
import struct

from harness.process import PATIENCE
from harness.records import Handshake, open_reader

Op = enum.IntEnum(
    "Op",
    "VALIDATE SET COMPARE_SET GET ADD CHECK WAIT NUM_KEYS DELETE APPEND MULTI_GET MULTI_SET "
    "CANCEL_WAIT PING QUEUE_PUSH QUEUE_POP QUEUE_LEN LIST_KEYS BARRIER",
    start=0,
)
VALIDATE = struct.pack("<BI", Op.VALIDATE, 0x3C85F7CE)


def request(op, *fields):
    """A number takes 64 bits, and text or bytes get their length in front."""
    parts = [bytes([op])]
    for field in fields:
        if isinstance(field, int):
            parts.append(struct.pack("<q", field))
        else:
            data = field.encode() if isinstance(field, str) else field
            parts += [struct.pack("<Q", len(data)), data]
    return b"".join(parts)


class Connection:
    def __init__(self, port, host="127.0.0.1", source=None):
        self.socket = socket.create_connection((host, port), PATIENCE, source and (source, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.reader.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def offer(self, data):
        """Sends to a peer that may close before it has read everything."""
        with contextlib.suppress(ConnectionError):
            self.send(data)

    def read(self, length):
        data = self.reader.read(length)
        assert len(data) == length, "the connection was closed"
        return data

    def rest(self):
        """Waits until the peer closes, and returns all that it sent first."""
        data = bytearray()
        with contextlib.suppress(ConnectionError):
            while chunk := self.reader.read1():
                data += chunk
        return bytes(data)


class Sealed(Connection):
    """A client of the daemon's own port. `answer` is what the daemon said to its request."""

    def __init__(self, cluster, asked, host="127.0.0.1", key=None):
        super().__init__(cluster.daemon.port, host)
        handshake = Handshake(key or cluster.key_file.read_text())
        try:
            self.socket.sendall(greeting := handshake.greeting())
            handshake.note(self.reader.readline())
            self.socket.sendall(proof := handshake.prove(b"client", asked))
            self.answer = handshake.check(b"daemon", self.reader.readline())
        except OSError:
            self.close()
            raise
        self.handshake, self.stream = greeting + proof, handshake.out
        self.reader.close()
        self.reader = open_reader(self.socket, handshake.incoming)

    def send(self, data):
        self.socket.sendall(self.stream.records(data))


class Control(Sealed):
    def __init__(self, cluster, host="127.0.0.1", key=None):
        super().__init__(cluster, "control", host, key)
        assert self.answer == "admitted", self.answer

    def ask(self, kind, **fields):
        self.send(json.dumps({"type": kind, **fields}).encode() + b"\n")
        return json.loads(self.reader.readline())


class Store(Connection):
    """A client of a --torch-listen port."""

    def __init__(self, port, pid=1, **options):
        super().__init__(port, **options)
        self.send(VALIDATE + struct.pack("<BI", Op.PING, pid))
        assert self.read(4) == struct.pack("<I", pid)

    def tell(self, op, *fields):
        self.send(request(op, *fields))

    def number(self):
        return struct.unpack("<q", self.read(8))[0]

    def string(self):
        return self.read(self.number())

    def set(self, key, value):
        """Returns once the daemon has done it."""
        self.tell(Op.SET, key, value)
        self.sync()

    def sync(self):
        self.tell(Op.NUM_KEYS)
        self.number()

    def get(self, key):
        """Does not wait for the key."""
        self.tell(Op.GET, key)
        return self.string()

    def keys(self):
        self.tell(Op.LIST_KEYS)
        return sorted(self.string().decode() for _ in range(self.number()))


def start_torch_daemon(cluster, *flags, ports=1, **options):
    """Starts a daemon with that many --torch-listen ports, and returns them."""
    daemon = cluster.start_daemon(*["--torch-listen", "127.0.0.1:0"] * ports, *flags, **options)
    return [int(port) for port in re.findall(r"^torch store on \S+:(\d+)$", daemon.stdout, re.M)]
