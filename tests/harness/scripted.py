"""A daemon that a test plays by hand, to see what one worker says and does."""

import concurrent.futures
import contextlib
import ctypes
import json
import socket
import struct
import threading
import time

from harness.process import PATIENCE
from harness.records import Handshake, open_reader
from harness.wire import VALIDATE, Op


class Session:
    """A worker's control connection."""

    def __init__(self, connection, reader):
        self.connection, self.reader = connection, reader
        self.heard = []
        self.stream = None

    def send(self, data):
        self.connection.sendall(self.stream.records(data))

    def tell(self, kind, **fields):
        self.send(json.dumps({"type": kind, **fields}).encode() + b"\n")

    def hear(self, kind, condition=lambda message: True):
        """Skips ahead to such a message, and polls meanwhile."""
        deadline = time.monotonic() + PATIENCE
        self.tell("poll")
        while time.monotonic() < deadline:
            line = self.reader.readline()
            assert line, f"the worker hung up before any {kind}"
            message = json.loads(line)
            self.heard.append(message)
            if message["type"] == kind and condition(message):
                return message
            if message["type"] == "beat":
                time.sleep(0.02)
                self.tell("poll")
        raise TimeoutError(f"no such {kind} among {self.heard[-5:]}")

    def assign(self, task, ranks=1, **fields):
        """The ranks then wait for the store, which never answers."""
        places = [{"local": i, "rank": 10 + i, "task_rank": i, "rail": i} for i in range(ranks)]
        usual = {"run": "r1", "step": "s", "space": "s", "probe": "mapping", "timeout": 300}
        self.tell("task", **usual | {"task": task, "size": ranks, "ranks": places} | fields)

    def state(self, condition):
        """The next state of this worker's first rank that meets the condition."""
        return self.hear("beat", lambda beat: beat["ranks"] and condition(beat["ranks"][0]))[
            "ranks"
        ][0]

    def waiting_ranks(self, task):
        """The states of the task's ranks, once all have got as far as the store."""

        def waiting(beat):
            phases = [(state["task"], state["phase"]) for state in beat["ranks"]]
            return set(phases) == {(task, "connecting to the store")}

        return self.hear("beat", waiting)["ranks"]

    def close(self):
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)  # wakes a thread that is reading
        self.reader.close()
        self.connection.close()


class Store:
    """One task's key space: as much of it as the probes use, with a thread for each rank."""

    def __init__(self):
        self.values, self.arrivals = {}, {}
        self.changed = threading.Condition()

    def serve(self, session):
        def read(form):
            return struct.unpack(form, session.reader.read(struct.calcsize(form)))[0]

        with contextlib.suppress(OSError, ValueError, struct.error):
            session.reader.read(len(VALIDATE))
            while (op := read("B")) != Op.CANCEL_WAIT:
                if op in (Op.WAIT, Op.CHECK):
                    read("<Q")
                key, argument = read(f"{read('<Q')}s"), None
                if op in (Op.SET, Op.APPEND):
                    argument = read(f"{read('<Q')}s")
                elif op == Op.BARRIER:
                    argument = read("<q")
                with self.changed:
                    reply = self._answer(op, key, argument)
                session.send(reply)

    def _answer(self, op, key, argument):
        if op == Op.GET:
            return struct.pack("<Q", len(self.values[key])) + self.values[key]
        if op == Op.CHECK:
            return bytes([key not in self.values])
        if op in (Op.SET, Op.APPEND):
            self.values[key] = (self.values.get(key, b"") if op == Op.APPEND else b"") + argument
            self.changed.notify_all()
            return b""
        if op == Op.BARRIER:
            self.arrivals[key] = self.arrivals.get(key, 0) + 1
            if self.arrivals[key] == argument:
                self.values[key] = b""
                self.changed.notify_all()
        return b"\0" if self.changed.wait_for(lambda: key in self.values, PATIENCE) else b""


def _listen_on(host):
    """Moves the calling thread into the host's namespace for good."""
    with open(f"/run/netns/{host.namespace}") as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    return socket.create_server((host.address, 0))


class ScriptedDaemon:
    def __init__(self, cluster):
        self.key_file = cluster.key_file
        if cluster.network:
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                self.listener = thread.submit(_listen_on, cluster.network.head).result()
        else:
            self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(PATIENCE)
        self.sessions = []
        cluster.env["PGSTORE_SERVER"] = "{}:{}".format(*self.listener.getsockname())

    def accept(self, key_file=None, mode="control"):
        """Goes through the handshake of the next such connection. Others are left waiting."""
        asked = ""
        while not asked.startswith(mode):
            connection, _ = self.listener.accept()
            connection.settimeout(PATIENCE)
            session = Session(connection, connection.makefile("rb"))
            self.sessions.append(session)
            handshake = Handshake(self.key_file.read_text())
            with contextlib.suppress(ConnectionError):  # a rank that was ended while it waited
                handshake.note(session.reader.readline())
                connection.sendall(handshake.challenge())
                asked = handshake.check(b"client", session.reader.readline())
        if key_file:
            handshake.key = Handshake(key_file.read_text()).key
        connection.sendall(handshake.prove(b"daemon", "admitted"))
        session.reader.close()
        session.reader, session.stream = open_reader(connection, handshake.incoming), handshake.out
        return session

    def welcome(self, **fields):
        """Returns the session, whose `heard` starts with the join."""
        session = self.accept()
        session.hear("join")
        session.tell("welcome", **fields)
        return session

    def serve_store(self):
        """Answers the next rank's counters and barriers as if it were alone, until it leaves."""
        session = self.accept(mode="store")
        assert session.reader.read(len(VALIDATE)) == VALIDATE
        while op := session.reader.read(1):
            (key_length,) = struct.unpack("<Q", session.reader.read(8))
            session.reader.read(key_length + 8)
            session.send({Op.ADD: struct.pack("<q", 1), Op.BARRIER: b"\0"}[op[0]])

    def share_store(self, ranks):
        """Gives the next so many ranks one store, served in the background."""
        store = Store()
        for _ in range(ranks):
            session = self.accept(mode="store")
            threading.Thread(target=store.serve, args=[session], daemon=True).start()

    def close(self):
        for session in self.sessions:
            session.close()
        self.listener.close()
