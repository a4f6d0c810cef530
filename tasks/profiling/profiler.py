"""Runs a benchmark once more, to profile it. All its figures have been reported by then, so none can change."""

import gc
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from time import perf_counter
from types import FrameType

from benchloom._core.errors import UnsupportedError
from benchloom._core.pace import Length
from benchloom._core.rows import CallPath, Iteration, Rerun, Row
from benchloom._core.trial import Trial
from benchloom.tasks.profiling.capture import Capture
from benchloom.tasks.profiling.measured import MOST_STEPS, Measured
from benchloom.tasks.profiling.recorders import OwnProcess, Programs

_WARMUP_SECONDS = 0.5
_COUNTING_SECONDS, _MOST_COUNTED = 0.02, 12
_TRACED_STEPS = 3
_MOST_EVENTS = 50_000  # Of torch's, which take longer to write and read than to happen.
_NOTHING_SEEN = (
    "No iteration could be watched. Measure with trial.measure or trial.schedule, or yield each Iteration as it ends."
)

Run = Callable[[Trial], Generator[Row, None, None]]


class Profiler:
    """A step is one item of a schedule, and usually one iteration."""

    _capture: Capture
    _recorder: OwnProcess | Programs

    def __init__(self, trial: Trial, measured: Measured, rerun: Rerun) -> None:
        self._trial, self._measured, self._rerun = trial, measured, rerun
        self._is_scheduled, self._silent_steps = False, 0
        self._blocks: dict[str, int] = {}  # By series, the calls that are watched as one.

    def profile(self, run: Run) -> list[CallPath]:
        self._capture = self._new_capture(sys._getframe())
        try:
            self._run(run, "profiled", with_set_up=False)
            # Without a schedule, a lone iteration cannot be told from what came before it.
            if not self._is_scheduled and self._measured.iterations.total() == 1 and not self._capture.rows():
                self._run(run, "profiled-whole", with_set_up=True)
        finally:
            self._capture.stop()
        if not (paths := self._capture.rows()) and self._trial.rank == 0:
            raise UnsupportedError(_NOTHING_SEEN)
        return [_per_call(path, self._blocks.get(path.series, 1)) for path in paths]

    def _new_capture(self, top: FrameType) -> Capture:
        trial, config, period = self._trial, self._trial._config, self._measured.period(self._rerun.group)
        (folder := trial.output.parent / f"profile-{trial.rank}").mkdir(exist_ok=True)
        self._recorder = recorder = Programs(period, folder) if config.runs_program else OwnProcess(period, top)
        gpu = bool(config.gpus) if "torch" in sys.modules and not config.runs_program else None
        keeps_traces = trial.rank == 0 and not config.has_output
        return Capture(recorder, gpu=gpu, scratch=folder, output=trial.output if keeps_traces else folder)

    def _run(self, run: Run, name: str, *, with_set_up: bool) -> None:
        """The benchmark gets empty folders again, and the memory that it had."""
        trial = self._trial
        (scratch := trial.output.parent / name / trial.output.parent.name).mkdir(parents=True, exist_ok=True)
        fresh = replace(trial, output=scratch / "output", _length=Length())
        if not self._rerun.is_warm:
            gc.collect()
        fresh = replace(fresh, now=self._now, _profiler=self)
        with closing(run(fresh)) as rows:
            self._follow((row for row in rows if isinstance(row, Iteration)), with_set_up=with_set_up)
        self._capture.flush()

    def block(self, series: str) -> int:
        """Ranks must make equally many calls, and a GPU would overlap those of a block."""
        trial, block = self._trial, self._measured.block(series)
        if block == 1 or trial.world_size > 1 or trial._config.gpus or not isinstance(self._recorder, OwnProcess):
            return 1
        self._blocks[series], self._recorder.sampler.period = block, self._measured.period(self._rerun.group, block)
        return block

    def _now(self) -> float:
        seconds = self._trial.now()
        self._capture.note_reading()
        return seconds

    def _follow(self, rows: Iterator[Iteration], *, with_set_up: bool) -> None:
        capture, iterations = self._capture, self._measured.iterations
        if with_set_up:
            self._follow_own_loop(rows, counted=0)
        for row in rows:
            if self._is_scheduled:
                self.note(row)
            elif not capture.has_seen(row.series):  # This row has had the set-up, and has warmed its series up.
                self._follow_own_loop(rows, counted=int(iterations[row.series] > _TRACED_STEPS))
                if self._trial.world_size == 1 and all(map(capture.has_seen, iterations)):
                    return

    def _follow_own_loop(self, rows: Iterator[Iteration], counted: int) -> None:
        """For a benchmark that asks for no schedule, a step lasts from one of its iterations to the next."""
        with closing(self._steps(counted)) as steps:
            for _ in steps:
                while (row := next(rows, None)) and row.warmup and not self._is_scheduled:
                    self.note(row)
                if row:
                    self.note(row)
                if not row or self._is_scheduled:
                    return
        self._capture.flush()

    def note(self, row: Iteration) -> None:
        """If a step has passed without a row, this row may be that step's."""
        if self._silent_steps > 1 and not row.warmup:
            raise UnsupportedError(_NOTHING_SEEN)
        self._silent_steps = 0
        self._capture.note_iteration(row)

    def schedule(self) -> Iterator[bool]:
        self._is_scheduled, turns, spent = True, self._trial._turns, 0.0
        self._capture.end()
        turns.begin_series()
        for _ in range(0 if self._rerun.is_warm else getattr(self._trial._config, "warmup", 0)):
            start = perf_counter()
            yield True
            if self._agreed((spent := spent + perf_counter() - start) >= _WARMUP_SECONDS):
                break
        # Where iterations differ, compared cases must count equally many, or they would go on with different ones.
        for _ in self._steps(_MOST_COUNTED if self._rerun.group == 1 else self._rerun.group):
            self._silent_steps += 1
            yield False
        turns.end_series()

    def _steps(self, counted: int) -> Generator[None, None, None]:
        """Count calls, which slows them too much to time them. Then sample: with torch, first a few steps to keep."""
        capture, left = self._capture, self._measured.seconds
        if counted:
            yield from self._repeat(_COUNTING_SECONDS, counted, (0, 0.01), counting=True)
        if not capture.has_torch:
            yield from self._repeat(left, MOST_STEPS, (0.01, 1), keep=True)
            capture.flush()
            return
        left -= yield from self._repeat(left, _TRACED_STEPS, (0.01, 0.1), keep=True)
        capture.flush()
        most = min(MOST_STEPS, _MOST_EVENTS * self._measured.share / max(capture.events_per_step, 1) - _TRACED_STEPS)
        if not self._agreed(left <= 0 or most < 1):
            yield from self._repeat(left, most, (0.1, 1))
            capture.flush()

    def _repeat(
        self, seconds: float, most: float, progress: tuple[float, float], *, counting: bool = False, keep: bool = False
    ) -> Generator[None, None, float]:
        """Take whole groups of steps, until there are `most` or they took `seconds`. Return how long they took.

        `progress` is where they start and end in their series, for those that it takes turns with.
        """
        spent, steps, done, (first, last) = 0.0, 0, 0.0, progress
        while not (steps % self._rerun.group == 0 and self._agreed(done >= 1)):
            self._capture.end()  # Another series' step may still be open.
            if self._is_scheduled:
                self._trial._turns.before_iteration(first + (last - first) * min(done, 0.999))
            self._capture.begin(counting=counting, keep=keep)
            start = perf_counter()
            yield
            spent, steps = spent + perf_counter() - start, steps + 1
            self._capture.end()
            done = max(spent / seconds, steps / most)
        return spent

    def _agreed(self, fact: bool) -> bool:
        """Ranks that follow a schedule must take the same steps."""
        return self._trial._on_any_rank(fact) if self._is_scheduled else fact


def _per_call(path: CallPath, block: int) -> CallPath:
    totals = ("calls", "host_seconds", "slowed_seconds", "device_seconds", "iteration_seconds")
    each = {name: total / block for name in totals if (total := getattr(path, name))}
    return replace(path, iterations=path.iterations * block, **each)
