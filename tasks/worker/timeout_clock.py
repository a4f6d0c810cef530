"""Tells the flow how much of its `timeout` a rank has used."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchloom._core.records import Report


class TimeoutClock:
    def __init__(self, report: Report) -> None:
        self._report, self._used = report, 0.0
        self._since: float | None = None

    def start(self) -> None:
        self._since = time.monotonic()
        self._report("started", {"started": True, "used_seconds": self._used})

    @contextmanager
    def resting(self) -> Iterator[None]:
        """The block does not count: it imports torch, or other trials have their turns."""
        if self._since is None:
            yield
            return
        self._used, self._since = self._used + time.monotonic() - self._since, None
        self._report("started", {"started": False, "used_seconds": self._used})
        try:
            yield
        finally:
            self.start()
