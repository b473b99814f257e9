"""The handshake and records of docs/reference/protocol.md, for either end, on libsodium."""

import base64
import ctypes
import ctypes.util
import hashlib
import io
import re
import secrets
import struct

_sodium = ctypes.CDLL(ctypes.util.find_library("sodium") or "libsodium.so.23")
_sodium.sodium_init()
_u64 = ctypes.c_ulonglong

SEAL = 17
HEADER = 24
MAX_CONTENTS = 16384
LENGTH_MESSAGE = 2 + SEAL


def _call(name, *arguments):
    return getattr(_sodium, f"crypto_secretstream_xchacha20poly1305_{name}")(*arguments)


class Stream:
    """One direction: the sender's if no header is given."""

    def __init__(self, key, header=None):
        self.state = ctypes.create_string_buffer(_call("statebytes"))
        self.header = ctypes.create_string_buffer(header or b"", HEADER)
        _call("init_pull" if header else "init_push", self.state, self.header, key)

    def seal(self, data):
        sealed = ctypes.create_string_buffer(len(data) + SEAL)
        _call("push", self.state, sealed, None, data, _u64(len(data)), None, _u64(0), 0)
        return sealed.raw

    def open(self, sealed):
        data = ctypes.create_string_buffer(len(sealed) - SEAL)
        if _call("pull", self.state, data, None, None, sealed, _u64(len(sealed)), None, _u64(0)):
            raise ConnectionError("a message does not open")
        return data.raw

    def records(self, data):
        pieces = (data[at : at + MAX_CONTENTS] for at in range(0, len(data), MAX_CONTENTS))
        return b"".join(self.seal(struct.pack("<H", len(p))) + self.seal(p) for p in pieces)


def _key(text):
    return hashlib.sha256(text.strip().encode()).digest()


def _derive(key, purpose, context):
    return hashlib.blake2b(purpose + b"\0" + context, key=key, digest_size=32).digest()


def launch_key(shared_text, token):
    return f"pgstore-launch-{token}-{_derive(_key(shared_text), b'launch', token.encode()).hex()}"


class Handshake:
    def __init__(self, key_text):
        self.key = _key(key_text)
        launch = re.match(r"pgstore-launch-([0-9a-f]{64})-", key_text)
        self.token = launch and launch[1]
        self.transcript = b""
        self.out = self.incoming = None

    def note(self, line):
        self.transcript += line
        return line

    def greeting(self):
        words = ["pgstore 2", secrets.token_hex(32), *filter(None, [self.token])]
        return self.note(" ".join(words).encode() + b"\n")

    def challenge(self):
        return self.note(f"challenge {secrets.token_hex(32)}\n".encode())

    def prove(self, role, text):
        self.out = Stream(_derive(self.key, role, self.transcript))
        proof = self.out.header.raw + self.out.seal(text.encode())
        return self.note(b"proof %s\n" % base64.b64encode(proof))

    def check(self, role, line):
        """The text that the peer sealed."""
        if not line.startswith(b"proof ") or not line.endswith(b"\n"):
            raise ConnectionError(f"no proof, but {line}")
        proof = base64.b64decode(line[len(b"proof ") :])
        self.incoming = Stream(_derive(self.key, role, self.transcript), proof[:HEADER])
        self.note(line)
        return self.incoming.open(proof[HEADER:]).decode()


class Opener(io.RawIOBase):
    """The contents of the records that come in on an unbuffered file."""

    def __init__(self, wire, stream):
        self.wire, self.stream, self.contents = wire, stream, b""

    def readable(self):
        return True

    def close(self):
        self.wire.close()
        super().close()

    def _message(self, length):
        sealed = b""
        while len(sealed) < length + SEAL:
            if not (piece := self.wire.read(length + SEAL - len(sealed))):
                raise EOFError
            sealed += piece
        return self.stream.open(sealed)

    def readinto(self, buffer):
        try:
            self.contents = self.contents or self._message(*struct.unpack("<H", self._message(2)))
        except EOFError:
            return 0
        taken, self.contents = self.contents[: len(buffer)], self.contents[len(buffer) :]
        buffer[: len(taken)] = taken
        return len(taken)


def open_reader(socket, stream):
    return io.BufferedReader(Opener(socket.makefile("rb", buffering=0), stream), MAX_CONTENTS)
