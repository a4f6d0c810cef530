"""Hands out nodes in the plan's order. Ray does not start waiting work in the order that it was submitted."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from benchloom._campaign.placement import Node, Turn


class Turnstile:
    """A turn may pass an earlier one only if that one waits for another step, or has no use for the same nodes."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self._waiting = list(turns)
        self._running: dict[Turn, list[Node]] = {}
        self._changed = threading.Condition()
        self._closed = False

    @contextmanager
    def admitted(self, turn: Turn) -> Iterator[list[Node]]:
        """Wait for the turn's nodes, and keep them for the block. Once closed, it admits with no nodes."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._offer(turn))
            nodes = [] if self._closed else self._offer(turn)
            self._waiting.remove(turn)
            self._running[turn] = nodes
            self._changed.notify_all()
        try:
            yield nodes
        finally:
            with self._changed:
                del self._running[turn]
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _offer(self, turn: Turn) -> list[Node]:
        unfinished = {other.step.name for other in (*self._waiting, *self._running)}
        taken = {node.name for nodes in self._running.values() for node in nodes}
        for other in self._waiting:
            if unfinished.isdisjoint(other.step.after):
                # Nodes without GPUs go first, to leave the others to those who need them.
                free = sorted((node for node in other.eligible if node.name not in taken), key=lambda node: node.gpus)
                if other is turn:
                    return free[: turn.count] if len(free) >= turn.count else []
                taken.update(node.name for node in free[: other.count])
        return []
