"""Work between the timed steps that must show in none of their figures."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from benchloom._core.pace import paused
from benchloom._core.trial import Trial
from benchloom.tasks.models.memory import MemoryWatch


class Pauses:
    """Its `trial` has a clock that stands still in each pause, so that `duration` and the runtime leave them out."""

    def __init__(self, trial: Trial, memory: MemoryWatch) -> None:
        self._now, self._memory, self._seconds = trial.now, memory, 0.0
        self.trial = replace(trial, now=lambda: self._now() - self._seconds)

    @contextmanager
    def untimed(self) -> Iterator[None]:
        start = self._now()
        with paused(self.trial._turns.unwatched), self._memory.paused():
            yield
        self._seconds += self._now() - start
