"""Runs benchmarks in a forked child, so that one which crashes or hangs fails no other. The rank asks for its turns."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, NamedTuple, NoReturn, cast

import psutil

from benchloom._core.errors import ProgramError
from benchloom._core.rows import Benchmark, Iteration, Row
from benchloom._core.supervisor import Exit
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.suites.clocks import Clock, waiting_for_gpu, without_neighbours
from benchloom.tasks.kinds.suites.timing import (
    Harness,
    Rules,
    Sample,
    Stopwatch,
    seconds_for_each,
)

if TYPE_CHECKING:
    from benchloom._core.suite import Suite

Job = Callable[[Harness], None]

_LOOK_SECONDS = 0.5
_SET_UP = 0.001  # The share of a benchmark's place that comes before its first measured turn.


class _Turn(NamedTuple):
    """The child waits for an answer to this."""

    series: str
    progress: float | None  # None if it cannot give way now.
    timeout: float | None  # For what it does next.


class Child:
    def __init__(self, trial: Trial, job: Job, takes_turns: bool) -> None:
        self._turns, self.has_crashed = trial._turns, False
        (self._messages, to_rank), (from_rank, self._answers) = Pipe(duplex=False), Pipe(duplex=False)
        sys.stdout.flush()
        if not (pid := os.fork()):
            self._answers.close()
            _work(job, _Timed(trial, to_rank, from_rank, takes_turns), to_rank)
        to_rank.close()
        from_rank.close()
        self._process = psutil.Process(pid)

    def rows(self) -> Iterator[Row]:
        """The rows of the job's benchmarks. A `ProgramError` says what went wrong outside any of them."""
        turn = None
        try:
            while (message := self._receive(turn and turn.timeout)) is not None:
                if isinstance(message, _Turn):
                    self._await(turn := message)
                else:
                    turn = None
                    yield from message
        except ChildProcessError as death:
            if not turn:
                raise ProgramError(f"The suite's process {death}.") from None
            self.has_crashed = True
            yield Benchmark(turn.series, "failed", f"Its process {death}.")
        finally:
            self._end()

    def _await(self, turn: _Turn) -> None:
        if turn.progress is not None:
            self._turns.hand_over(turn.progress, self._process.pid)
        with suppress(BrokenPipeError):  # The next message says how it died.
            self._answers.send_bytes(b"")

    def _receive(self, timeout: float | None) -> _Turn | list[Row] | None:
        """None once the job has ended."""
        start = monotonic()
        # A process that the child has forked may keep the pipe open after its death.
        while not self._messages.poll(_LOOK_SECONDS) and self._process.status() != psutil.STATUS_ZOMBIE:
            if timeout and monotonic() - start > timeout:
                raise ChildProcessError(f"passed the benchmark's timeout of {timeout:g} s")
        with suppress(EOFError):
            if self._messages.poll():
                if isinstance(message := self._messages.recv(), ProgramError):
                    raise message
                return cast("_Turn | list[Row] | None", message)
        raise ChildProcessError(Exit(self._process.wait() or 0, 0))

    def _end(self) -> None:
        """What it has left running would disturb the next benchmark."""
        self._messages.close()
        self._answers.close()
        with suppress(psutil.NoSuchProcess, ChildProcessError):
            for process in (*self._process.children(recursive=True), self._process):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            os.waitpid(self._process.pid, 0)


class _Timed:
    """The harness in the child."""

    def __init__(self, trial: Trial, to_rank: Connection, from_rank: Connection, takes_turns: bool) -> None:
        self._trial, self._to_rank, self._from_rank, self._takes_turns = trial, to_rank, from_rank, takes_turns

    def begin(self, series: str, place: int, count: int, timeout: float | None = None) -> None:
        self._series, self._place, self._timeout = series, place, timeout
        self._seconds = seconds_for_each(count, self._trial.repeat)
        self._ask(place)

    def clock(self, own: Clock) -> Clock:
        if self._trial._config.gpus:
            return waiting_for_gpu(own)
        return without_neighbours(own) if own is perf_counter else own

    def time(self, sample: Sample, rules: Rules) -> list[Iteration]:
        config = cast("Suite", self._trial._config)
        return list(Stopwatch(self._series, sample, rules, config, self._seconds, self._hand_over).rows())

    def end(self, rows: list[Row]) -> None:
        self._to_rank.send(rows)

    def _hand_over(self, done: float) -> None:
        self._ask(self._place + _SET_UP + (1 - _SET_UP) * done if self._trial._turns.is_at_rest() else None)

    def _ask(self, progress: float | None) -> None:
        """In lockstep, a turn starts bound to the core of the last one."""
        cpus = os.sched_getaffinity(0) if self._trial._turns.size > 1 else None
        self._to_rank.send(_Turn(self._series, progress if self._takes_turns else None, self._timeout))
        self._from_rank.recv_bytes()
        if cpus:
            os.sched_setaffinity(0, cpus)


def _work(job: Job, harness: Harness, to_rank: Connection) -> NoReturn:
    own, outcome = os.getpid(), None
    try:
        try:
            job(harness)
        except ProgramError as error:
            outcome = error
        except BaseException as error:
            traceback.print_exc()
            outcome = ProgramError(f"{type(error).__name__}: {error}")
        sys.stdout.flush()
        if os.getpid() == own:
            to_rank.send(outcome)
    finally:
        os._exit(0)
