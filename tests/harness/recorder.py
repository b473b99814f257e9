"""Stands in for the daemon towards watchers: keeps what they send, and sends what a test says."""

import contextlib
import json
import socket
import threading

from harness.process import wait_until
from harness.records import Handshake, open_reader


class Recorder:
    """It becomes the cluster's server. Workers are welcomed too, and then ignored."""

    def __init__(self, cluster, key=None, releases=True):
        self.key = key or cluster.key_file.read_text()
        self.releases = releases
        self.messages = []
        self._watchers = []
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        cluster.env["PGSTORE_SERVER"] = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while peer := self._listener.accept()[0]:
                threading.Thread(target=self._serve, args=[peer], daemon=True).start()

    def _serve(self, peer):
        handshake = Handshake(self.key)
        with peer, peer.makefile("rb", buffering=0) as plain, contextlib.suppress(OSError):
            handshake.note(plain.readline())
            peer.sendall(handshake.challenge())
            handshake.check(b"client", plain.readline())
            peer.sendall(handshake.prove(b"daemon", "admitted"))
            with open_reader(peer, handshake.incoming) as reader:
                for line in reader:
                    self._take((peer, handshake.out), json.loads(line))

    def _take(self, link, message):
        if message["type"] == "watcher":
            self._watchers.append(link)
        self.messages.append(message)
        if message["type"] in ("watcher", "join"):
            self._send(link, type="welcome")
        elif message.get("ended") and self.releases:
            self._send(link, type="release", job=message["job"], user=message.get("user", ""))
        else:
            self._send(link, type="beat")

    def _send(self, link, **message):
        peer, stream = link
        with self._lock, contextlib.suppress(OSError):
            peer.sendall(stream.records(json.dumps(message).encode() + b"\n"))

    def tell(self, kind, **fields):
        """The watcher that connected last."""
        self._send(self._watchers[-1], type=kind, **fields)

    def hang_up(self):
        self._watchers[-1][0].shutdown(socket.SHUT_RDWR)

    def of_type(self, kind):
        return [message for message in self.messages if message["type"] == kind]

    def report(self, condition=bool, fresh=False):
        """Waits for a report that meets the condition: if `fresh`, one that has yet to come."""
        first = len(self.of_type("job")) if fresh else 0
        try:
            return wait_until(
                lambda: next(filter(condition, self.of_type("job")[first:]), None), "a report"
            )
        except TimeoutError as error:
            raise TimeoutError(f"the last report was {self.of_type('job')[-1:]}") from error

    def ranks(self, condition, fresh=False):
        """The same for a condition on the report's ranks by their RANK, which it returns."""

        def by_rank(report):
            return {rank.get("rank"): rank for rank in report["ranks"]}

        def holds(report):
            with contextlib.suppress(KeyError, IndexError):
                return condition(by_rank(report))

        return by_rank(self.report(holds, fresh))
