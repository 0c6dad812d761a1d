"""A stand-in worker's control link. It speaks ZeroMQ's framing itself, and so works only without a
cluster key."""

import os
import re
import socket
import struct

import msgpack
from control_relay import COMMAND, GREETING_BYTES, HELLO, LONG, messages
from harness import DEADLINE_S, PROJECT

READY, LOAD, ENDED, PAIRED, ADMIT, PAIR = 2, 3, 12, 16, 19, 23  # As in common/wire/message.h.
GREETING, MESSAGES = 0, 2  # As in common/wire/frame.h.
STOP, LENGTH, ERROR = 1, 2, 4  # As in common/base/token.h.
ROLES = ["prefill", "decode"]
_HEADER = PROJECT / "common/wire/message.h"
VERSION = int(re.search(r"WIRE_VERSION = (\d+)", _HEADER.read_text())[1])
MAX_CONTEXT, PLACES, PAGE_TOKENS, PAGES = 1 << 20, 1024, 16, 1 << 26


def pack(kind, *fields, about=(0, 0)):
    fields = [kind, *about, *fields]
    return struct.pack(">BH", 0xDC, len(fields)) + b"".join(map(msgpack.packb, fields))


class WorkerLink:
    """Joins a router, and is ready at once. It must send twice a second; any traffic also answers
    ZeroMQ's pings."""

    def __init__(self, join_address, role, id, vocabulary_size, held=0, cached=0):
        host, port = join_address.split(":")
        self.id = id
        self._load = pack(LOAD, 0, PAGES - held - cached, cached, held, 0, 1000, 1)
        self._sent_count = 0
        self._socket = socket.create_connection((host, int(port)), DEADLINE_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(b"\xff\0\0\0\0\0\0\0\0\x7f\3\1NULL".ljust(GREETING_BYTES, b"\0"))
        self._read(GREETING_BYTES)
        self._write(b"\5READY\x0bSocket-Type\0\0\0\6DEALER", COMMAND)
        self._write(self._header(GREETING))
        limits = [vocabulary_size, MAX_CONTEXT, PLACES, PAGE_TOKENS, PAGES]
        costs = [1, MAX_CONTEXT, MAX_CONTEXT]
        shape = [struct.pack("<5I", 0, 1, 0, 1, 0), 1, 0]  # One rank, with one layer and one head.
        ready = pack(READY, "", *limits, "", 0, *costs, *shape)
        self.send(pack(HELLO, id, ROLES.index(role), os.getpid()), ready)

    def fileno(self):
        return self._socket.fileno()

    def close(self):
        self._socket.close()

    def send(self, *records):
        """Its load goes with them."""
        self._write(self._header(MESSAGES) + b"".join(records) + self._load)
        self._sent_count += 1

    def receive(self):
        """The messages of the next frame, each a list of its fields."""
        (flags,) = self._read(1)
        body = self._read(int.from_bytes(self._read(8 if flags & LONG else 1), "big"))
        return [] if flags & COMMAND else [message for _, message in messages(body)]

    def _header(self, type):
        return struct.pack("<4sHHII", b"batn", VERSION, type, 1, self._sent_count)

    def _write(self, body, flags=0):
        self._socket.sendall(bytes([flags | LONG]) + len(body).to_bytes(8, "big") + body)

    def _read(self, size):
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data))):
                raise ConnectionResetError
            data += more
        return data
