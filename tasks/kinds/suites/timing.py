"""Times one benchmark of a suite. Its own tool says what a sample is, and this decides how many to take, and when."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple, Protocol

from benchloom._core.rows import Iteration, Row
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.suites.clocks import Clock, waiting_for_gpu

if TYPE_CHECKING:
    from benchloom._core.suite import Suite

Sample = Callable[[int], float]  # Makes so many calls, and returns their seconds.

_SUITE_SECONDS, _LEAST_SECONDS, _MOST_SECONDS = 1, 0.03, 0.25  # What all benchmarks share, and what each gets of it.
_FIRST_REPEAT_FACTOR = 5
_ROW_SECONDS, _TURN_SECONDS, _WARMUP_SECONDS = 0.002, 0.005, 0.005
_LEAST_ROWS, _PATIENCE_SECONDS = 3, 1


class Rules(NamedTuple):
    """What a benchmark prescribes. None leaves the choice open."""

    calls: int | None = None  # In a sample.
    has_set_up: bool = False  # Before each call or sample.
    warmups: int | None = None
    warmup_seconds: float | None = None
    samples: int | None = None
    least_samples: int = 1  # After so many, it may stop at `most_seconds`.
    most_seconds: float = math.inf


class Harness(Protocol):
    """What a tool's benchmarks are run with: for their figures, or for a profile."""

    def begin(self, series: str, place: int, count: int, timeout: float | None = None) -> None:
        """A benchmark is about to be set up. It is one of `count`, and `place` is the same for all compared cases."""

    def clock(self, own: Clock) -> Clock:
        """The clock that its samples must read in place of its own."""

    def time(self, sample: Sample, rules: Rules) -> list[Iteration]: ...

    def end(self, rows: list[Row]) -> None:
        """The benchmark has been torn down. Its last row is a `Benchmark`."""


def seconds_for_each(count: int, repeat: int) -> float:
    """Short repeats settle a verdict soonest, but would never reach a stall that comes after so many calls.

    So the first is longer. A stall in it keeps the benchmark unsettled, until few are left and each gets more time.
    """
    share = max(_SUITE_SECONDS / count, _LEAST_SECONDS)
    return min(share if repeat else _FIRST_REPEAT_FACTOR * share, _MOST_SECONDS)


@dataclass
class Stopwatch:
    """A row is the mean of `size` samples or calls. All rows past the warm-up have one size, so they weigh the same."""

    series: str
    sample: Sample
    rules: Rules
    config: Suite
    seconds: float  # How long to measure, unless the rules or the step say otherwise.
    hand_over: Callable[[float], None]  # It is told the share that is done.
    now: Clock = perf_counter
    size: int = 1
    _took: float = 0  # How long the last row took, with its set-ups.

    def rows(self) -> Iterator[Iteration]:
        yield from self._warm_up()
        self.hand_over(0)
        count, spent, turn = 0, 0.0, 0.0
        while (done := self._done(count, spent)) < 1:
            if turn >= _TURN_SECONDS:
                self.hand_over(done)
                turn = 0
            row = self._row()
            row.warmup = not count and self._grow()  # A slow first call can make the warm-up settle on too few.
            yield row
            turn += self._took
            if not row.warmup:
                count, spent = count + 1, spent + self._took

    @property
    def _samples(self) -> int | None:
        return self.rules.samples or (None if self.config.duration else self.config.iterations)

    def _warm_up(self) -> Iterator[Iteration]:
        rules, count, spent = self.rules, 0, 0.0
        least = self.config.warmup if rules.warmups is None else rules.warmups
        seconds = _WARMUP_SECONDS * bool(least) if rules.warmup_seconds is None else rules.warmup_seconds
        while count < least or spent < seconds:
            yield self._row(warmup=True)
            count, spent = count + 1, spent + self._took
            self._grow()

    def _row(self, *, warmup: bool = False) -> Iteration:
        calls, start = self.rules.calls, self.now()
        seconds = sum(self.sample(calls) for _ in range(self.size)) if calls else self.sample(self.size)
        self._took = self.now() - start
        return Iteration(max(seconds, 0) / self.size / (calls or 1), series=self.series, warmup=warmup)

    def _grow(self) -> bool:
        """Make the next row longer if the last one was too short, and the benchmark allows that."""
        if self._took >= _ROW_SECONDS / 2 or (self.rules.samples and self.rules.calls):
            return False
        self.size = min(10 * self.size, math.ceil(self.size * _ROW_SECONDS / max(self._took, 1e-9)))
        return True

    def _done(self, count: int, spent: float) -> float:
        if self._samples:
            return max(count / self._samples, min(count / self.rules.least_samples, spent / self.rules.most_seconds))
        enough_rows = max(count / _LEAST_ROWS, spent / _PATIENCE_SECONDS)
        return min(spent / (self.config.duration or self.seconds), enough_rows)


class Profiled:
    """The harness of a profile. It works in the rank's own process, where the profiler is."""

    def __init__(self, trial: Trial) -> None:
        assert trial._profiler
        self._trial, self._profiler, self._series = trial, trial._profiler, ""

    def begin(self, series: str, place: int, count: int, timeout: float | None = None) -> None:
        self._series = series

    def clock(self, own: Clock) -> Clock:
        return waiting_for_gpu(self._trial.now) if self._trial._config.gpus else self._trial.now

    def time(self, sample: Sample, rules: Rules) -> list[Iteration]:
        calls = 1 if rules.has_set_up or rules.calls == 1 else self._profiler.block(self._series)
        for warmup in self._trial.schedule():
            self._profiler.note(Iteration(sample(calls), series=self._series, warmup=warmup))
        return []

    def end(self, rows: list[Row]) -> None:
        pass
