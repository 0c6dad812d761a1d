"""Stands between a prefill worker and a decode worker, and does what a bad network would.

    with Relay() as relay:
        cluster.start_decoded(*relay.decoded_flags)
        relay.tamper = lambda record: bytes(record)

It knows the records of kvtransfer/record.h, and touches only those from the prefill worker.
"""

import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass

from harness import DEADLINE_S, free_port

HEADER_BYTES = 64
HEARTBEAT, PROOF, PROVED, FRAME, NOTE = range(1, 6)
COMMIT = 0


@dataclass
class Record:
    header: bytes
    payload: bytes

    @property
    def kind(self):
        return struct.unpack_from("<I", self.header)[0]

    @property
    def is_commit(self):
        return self.kind == NOTE and struct.unpack_from("<I", self.header, 16)[0] == COMMIT

    def __bytes__(self):
        return self.header + self.payload


class Relay:
    """`tamper` returns the bytes to send for a record, and may raise OSError to hang up.
    `seen` lists every record as it came."""

    def __init__(self):
        self.tamper = bytes
        self.seen = []
        self.connection_count = 0
        self.target = ("127.0.0.1", free_port())
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._released = threading.Event()
        self.decoded_flags = [
            f"--kv-listen=127.0.0.1:{self.target[1]}",
            f"--kv-advertise=127.0.0.1:{self._listener.getsockname()[1]}",
        ]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def records(self, kind):
        return [record for record in self.seen if record.kind == kind]

    def at_frame(self, number, action):
        """Has action(record) tamper with one frame: with 1, the next."""
        last = len(self.records(FRAME)) + number

        def tamper(record):
            chosen = record.kind == FRAME and len(self.records(FRAME)) == last
            return action(record) if chosen else bytes(record)

        self.tamper = tamper

    def hold_frame(self, number):
        """Holds a frame, and all behind it, until `release`. Waiting for it is left to the
        function that is returned."""
        reached = threading.Event()

        def hold(record):
            reached.set()
            self._released.wait(DEADLINE_S)
            return bytes(record)

        def wait():
            assert reached.wait(DEADLINE_S), "the frame never came"

        self.at_frame(number, hold)
        return wait

    def release(self):
        self._released.set()

    def _accept(self):
        with suppress(OSError):
            for sender, _ in iter(self._listener.accept, None):
                self.connection_count += 1
                threading.Thread(target=self._connect, args=[sender], daemon=True).start()

    def _connect(self, sender):
        with sender, suppress(OSError), socket.create_connection(self.target) as receiver:
            for end in sender, receiver:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=_copy, args=[receiver, sender], daemon=True)
            back.start()
            with suppress(OSError):
                self._forward(sender, receiver)
            _hang_up(receiver)
            back.join(DEADLINE_S)

    def _forward(self, sender, receiver):
        with sender.makefile("rb") as incoming:
            while len(header := incoming.read(HEADER_BYTES)) == HEADER_BYTES:
                record = Record(header, incoming.read(struct.unpack_from("<I", header, 4)[0]))
                self.seen.append(record)
                receiver.sendall(self.tamper(record))


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    _hang_up(sink)
