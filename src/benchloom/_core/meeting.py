"""Lets a trial's ranks wait for each other and share values, through torch's process group or else over sockets."""

import json
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TextIO, TypeVar

Value = TypeVar("Value")


class RankLeftError(RuntimeError):
    """Another rank has ended. If it failed, it reports the cause itself."""


def has_process_group() -> bool:
    return "torch.distributed" in sys.modules and sys.modules["torch.distributed"].is_initialized()


def from_all_ranks(value: Value) -> list[Value]:
    """Return the `value` of each rank of torch's process group, once all of them have called this."""
    if not has_process_group() or (dist := sys.modules["torch.distributed"]).get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def listen(address: str) -> socket.socket:
    """Listen on a free port of this address alone."""
    return socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)


class Meeting(ExitStack):
    """On several nodes, rank 0 has the `listener`, and the others have its HOST:PORT as their `rendezvous`.

    On one node, rank 0 leaves its address in the `scratch` folder.
    """

    def __init__(
        self, rank: int, world_size: int, scratch: Path, listener: socket.socket | None, rendezvous: str | None
    ) -> None:
        super().__init__()
        self._rank, self._world_size, self._note = rank, world_size, scratch / "leader"
        self._listener, self._rendezvous = listener, rendezvous
        self._links: list[TextIO] = []  # Rank 0 has one to each other rank, and those have one to rank 0.

    def gather(self, value: Any) -> list[Any]:
        if self._world_size == 1 or has_process_group():
            return from_all_ranks(value)
        try:
            self._links = self._links or self._connect()
            if self._rank:
                self._send([self._rank, value])
                return list(json.loads(self._links[0].readline()))
            others = dict(json.loads(link.readline()) for link in self._links)
            self._send(values := [value, *(others[rank] for rank in sorted(others))])
        except (OSError, json.JSONDecodeError):
            raise RankLeftError("Another rank ended while this one waited for it.") from None
        return values

    def _send(self, value: Any) -> None:
        line = json.dumps(value)
        for link in self._links:
            print(line, file=link, flush=True)

    def _connect(self) -> list[TextIO]:
        if self._rank:
            while not (self._rendezvous or self._note.is_symlink()):
                time.sleep(0.02)
            host, _, port = (self._rendezvous or str(self._note.readlink())).rpartition(":")
            return [self._link(socket.create_connection((host, int(port))))]
        if not (listener := self._listener):
            listener = self.enter_context(listen("127.0.0.1"))
            self._note.symlink_to(f"127.0.0.1:{listener.getsockname()[1]}")  # A link appears whole.
        return [self._link(listener.accept()[0]) for _ in range(1, self._world_size)]

    def _link(self, connection: socket.socket) -> TextIO:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.callback(_close, link := self.enter_context(connection).makefile("rw"))
        return link


def _close(link: TextIO) -> None:
    with suppress(OSError):  # It may hold words for a rank that has left.
        link.close()
