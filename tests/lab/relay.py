"""Passes TCP connections on to an address in the lab. Bytes only: TLS and logins stay between the two ends."""

import socket
import threading
from contextlib import contextmanager, suppress


@contextmanager
def relaying(door, target):
    """For each connection to the listening socket `door`, `target()` gives the host and port, or None."""

    def accept():
        with suppress(OSError):
            while True:
                _start(_relay, door.accept()[0], target)

    _start(accept)
    try:
        yield
    finally:
        door.shutdown(socket.SHUT_RDWR)


def _start(function, *arguments):
    (thread := threading.Thread(target=function, args=arguments, daemon=True)).start()
    return thread


def _relay(client, target):
    with suppress(OSError), client:
        if address := target():
            with socket.create_connection(address) as server:
                answers = _start(_pump, server, client)
                _pump(client, server)
                answers.join()


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
