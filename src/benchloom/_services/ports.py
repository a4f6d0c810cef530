"""Reserves a port for a service that needs some seconds before it listens."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

LOOPBACK = "127.0.0.1"


@contextmanager
def reserved_port(preferred: int = 0) -> Iterator[int]:
    """Yield `preferred` if it is free, or else any free port. No other reservation gets that port during the block.

    A socket stays bound to the port without listening. Linux then gives the port to nobody who asks for any free one,
    but lets a server with SO_REUSEADDR listen on it. The UDP port of the same number is the lock on a preferred port,
    which holds across users and ends with this process.
    """
    with socket.socket() as holder, socket.socket(type=socket.SOCK_DGRAM) as lock:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            if preferred:
                lock.bind((LOOPBACK, preferred))
            holder.bind((LOOPBACK, preferred))
        except OSError:
            holder.bind((LOOPBACK, 0))
        yield int(holder.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
