"""Samples a node's ranks from outside, once a second, so that a long step or a program is seen under load."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchloom._core.pace import Pause
from benchloom.tasks.worker.sampler import Sampler, Subject
from benchloom.tasks.worker.spool import spool_writer

_PERIOD_SECONDS = 1


def request_path(scratch: str, rank: int) -> Path:
    return Path(scratch, f"rank-{rank}.watch")


def samples_path(request: Path) -> Path:
    return request.with_suffix(".samples")


@contextmanager
def asking_to_be_watched(request: Path, subject: Subject) -> Iterator[Pause]:
    """A file asks for it, so an agent that Ray starts again goes on watching. Yield a way to pause that."""

    @contextmanager
    def unwatched() -> Iterator[None]:
        if not request.exists():
            yield
            return
        request.unlink()
        yield
        request.write_text(json.dumps(subject))

    request.write_text(json.dumps(subject))
    try:
        yield unwatched
    finally:
        request.unlink(missing_ok=True)


class Watcher(threading.Thread):
    """`folder` has the scratch folders of the node's trials."""

    def __init__(self, folder: Path) -> None:
        super().__init__(daemon=True)
        self.stop, self._folder = threading.Event(), folder
        self._samplers: dict[tuple[Path, int], Sampler] = {}

    def run(self) -> None:
        while not self.stop.wait(_PERIOD_SECONDS):
            self.look()

    def look(self) -> None:
        known, self._samplers = self._samplers, {}
        with suppress(OSError):  # A trial's folder may go at any moment, and so may its process.
            for request in self._folder.glob("*/rank-*.watch"):
                with suppress(OSError, ValueError, psutil.Error):
                    key = request, request.stat().st_mtime_ns  # A sample must not span a pause.
                    self._samplers[key] = known.get(key) or _sampler(request)
                    if key in known:
                        known[key].sample()


def _sampler(request: Path) -> Sampler:
    return Sampler(Subject(*json.loads(request.read_text())), partial(_append, samples_path(request)))


def _append(path: Path, topic: str, values: dict[str, Any]) -> None:
    with spool_writer(path) as append:
        append(topic, values)
