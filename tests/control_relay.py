"""Stands between workers and their router, so that a link fails at exactly the chosen message.

    with ControlRelay(cluster.join_address) as relay:
        cluster.join_address = relay.address
        cut = relay.cut_at(TOKEN, 21)
        ...
        pid = cut()     # of the worker, of which the router has had 20 tokens and hears no more

`seen` lists the kind and the request of each message from a worker, in order. The relay knows
ZeroMQ's framing, and so works only without a cluster key.
"""

import queue
import socket
import threading
from contextlib import suppress

import msgpack
from harness import DEADLINE_S
from relay import copy, hang_up

HELLO, ADMITTED, SCORE, TOKEN = 0, 7, 10, 11  # As in common/wire/message.h.
HEADER_BYTES = 16  # As in common/wire/frame.h.
GREETING_BYTES, LONG, COMMAND = 64, 2, 4  # As in ZMTP 3.1.


class ControlRelay:
    def __init__(self, router_address):
        host, port = router_address.split(":")
        self._router = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.seen = []
        self._lock = threading.Lock()
        self._kind, self._left, self._victims = None, 0, None

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        hang_up(self._listener)
        self._listener.close()

    def cut_at(self, kind, number):
        """Loses one message of a kind (with 1, the next), and all that follows on its connection.
        The function that is returned waits for that, and gives the pid of the worker."""
        victims = queue.SimpleQueue()
        with self._lock:
            self._kind, self._left, self._victims = kind, number, victims
        return lambda: victims.get(timeout=DEADLINE_S)

    def _cuts(self, kind):
        """The queue to tell, if this is the chosen message."""
        with self._lock:
            self._left -= kind == self._kind
            return self._victims if kind == self._kind and self._left == 0 else None

    def _accept(self):
        with suppress(OSError):
            for worker, _ in iter(self._listener.accept, None):
                threading.Thread(target=self._connect, args=[worker], daemon=True).start()

    def _connect(self, worker):
        with worker, suppress(OSError), socket.create_connection(self._router) as router:
            for end in worker, router:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=copy, args=[router, worker], daemon=True)
            back.start()
            with suppress(OSError), worker.makefile("rb") as incoming:
                self._forward(incoming, router)
                incoming.read()  # The router learns nothing until the worker hangs up.
            hang_up(router)
            back.join(DEADLINE_S)

    def _forward(self, incoming, router):
        """Returns at the cut, or at the end of the connection."""
        for _ in range(GREETING_BYTES):  # Each end waits for parts of the other's.
            router.sendall(incoming.read(1))
        pid = None
        while flags := incoming.read(1):
            size = int.from_bytes(incoming.read(8 if flags[0] & LONG else 1), "big")
            body = incoming.read(size)
            if len(body) < size:
                return
            victims = None
            for offset, message in () if flags[0] & COMMAND else messages(body):
                self.seen.append((message[0], message[1]))
                if message[0] == HELLO:
                    pid = message[5]
                if victims := self._cuts(message[0]):
                    body = body[:offset]
                    break
            router.sendall(bytes([flags[0] | LONG]) + len(body).to_bytes(8, "big") + body)
            if victims:
                victims.put(pid)
                return


def messages(frame):
    """Yields each message of a frame, after its offset."""
    reader = msgpack.Unpacker()
    reader.feed(frame[HEADER_BYTES:])
    offset = HEADER_BYTES
    for message in reader:
        yield offset, message
        offset = HEADER_BYTES + reader.tell()
