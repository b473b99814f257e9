"""A daemon that a test plays by hand, to see what one worker says and does."""

import json
import secrets
import socket
import struct
import time

from harness.process import PATIENCE
from harness.wire import VALIDATE, Op, proof


class Session:
    """A worker's control connection."""

    def __init__(self, connection, reader):
        self.connection, self.reader = connection, reader
        self.heard = []

    def tell(self, kind, **fields):
        self.connection.sendall(json.dumps({"type": kind, **fields}).encode() + b"\n")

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

    def waiting_ranks(self, task):
        """The states of the task's ranks, once all have got as far as the store."""

        def waiting(beat):
            phases = [(state["task"], state["phase"]) for state in beat["ranks"]]
            return set(phases) == {(task, "connecting to the store")}

        return self.hear("beat", waiting)["ranks"]

    def close(self):
        self.reader.close()
        self.connection.close()


class ScriptedDaemon:
    def __init__(self, cluster):
        self.key_file = cluster.key_file
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(PATIENCE)
        self.sessions = []
        cluster.env["PGSTORE_SERVER"] = f"127.0.0.1:{self.listener.getsockname()[1]}"

    def accept(self, key_file=None, mode=b"control"):
        """Goes through the handshake of the next such connection. Others are left waiting."""
        greeting = b""
        while mode not in greeting.split():
            connection, _ = self.listener.accept()
            connection.settimeout(PATIENCE)
            session = Session(connection, connection.makefile("rb"))
            self.sessions.append(session)
            greeting = session.reader.readline()
        challenge = f"challenge {secrets.token_hex(32)}\n".encode()
        connection.sendall(challenge)
        session.reader.readline()
        connection.sendall(proof(key_file or self.key_file, b"daemon", greeting + challenge))
        return session

    def welcome(self, **fields):
        """Returns the session, whose `heard` starts with the join."""
        session = self.accept()
        session.hear("join")
        session.tell("welcome", **fields)
        return session

    def serve_store(self):
        """Answers the next rank's counters and barriers as if it were alone, until it leaves."""
        session = self.accept(mode=b"store")
        assert session.reader.read(len(VALIDATE)) == VALIDATE
        while op := session.reader.read(1):
            (key_length,) = struct.unpack("<Q", session.reader.read(8))
            session.reader.read(key_length + 8)
            session.connection.sendall({Op.ADD: struct.pack("<q", 1), Op.BARRIER: b"\0"}[op[0]])

    def close(self):
        for session in self.sessions:
            session.close()
        self.listener.close()
