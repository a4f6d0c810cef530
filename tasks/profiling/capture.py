"""Collects what the steps of a profiled pass did, by series. Only what lies within an iteration is kept."""

from __future__ import annotations

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter_ns
from typing import TYPE_CHECKING, NamedTuple

from benchloom._core.errors import UnsupportedError
from benchloom._core.rows import CallPath, Iteration
from benchloom.tasks.profiling.paths import call_paths
from benchloom.tasks.profiling.places import Function, Place, is_comprehension, is_harness, place_of
from benchloom.tasks.profiling.recorders import Recorder
from benchloom.tasks.profiling.timeline import write_timeline
from benchloom.tasks.profiling.tree import Sample, Tree, Windows

if TYPE_CHECKING:
    from benchloom.tasks.profiling.torch_session import TorchSession


class _Mark(NamedTuple):
    moment: int
    counts: Mapping[Function, int]


class _Window(NamedTuple):
    start: int
    end: int
    step: int  # In torch's session.


@dataclass
class _Step:
    is_counted: bool
    number: int
    since: _Mark  # Its start, or the end of its latest iteration.
    readings: tuple[_Mark, ...] = ()  # The first and the latest look at the trial's clock since then.


class Capture:
    """`gpu` is None without torch, and else says whether it uses a GPU. Trace files are kept in `output`."""

    def __init__(self, recorder: Recorder, *, gpu: bool | None, scratch: Path, output: Path) -> None:
        self._recorder, self._gpu, self._scratch, self._output = recorder, gpu, scratch, output
        self._session: TorchSession | None = None
        self._step: _Step | None = None
        self._windows: dict[str, list[_Window]] = defaultdict(list)
        self._trees: dict[str, Tree] = defaultdict(Tree)
        self._counts: dict[str, Counter[Function]] = defaultdict(Counter)
        self._counted: Counter[str] = Counter()
        self._keeps_trace = True
        self.events_per_step = 0.0  # In the latest of torch's traces.

    @property
    def has_torch(self) -> bool:
        return self._gpu is not None

    def begin(self, *, counting: bool, keep: bool) -> None:
        """Start a step. With `keep`, its trace stays."""
        self.end()
        if not counting and not self._windows and not self._session:
            self._keeps_trace, self._session = keep, self._new_session(with_shapes=keep)
        if sys.getprofile():
            raise UnsupportedError("Another profiler is running in the benchmark's process.")
        number = self._session.begin_step() if self._session else 0
        self._recorder.begin(counting=counting)
        self._step = _Step(counting, number, self._mark(counting))

    def end(self) -> None:
        if self._step:
            self._step = None
            self._recorder.end()
            if self._session:
                self._session.end_step()

    def note_reading(self) -> None:
        """The benchmark has looked at the trial's clock. An iteration lasts from its first look to its last."""
        if step := self._step:
            step.readings = *step.readings[:1], self._mark(step.is_counted)

    def note_iteration(self, row: Iteration) -> None:
        """An iteration that is reported long after it ran is left out."""
        if not (step := self._step):
            return
        now = self._mark(step.is_counted)
        first, last = step.readings if (is_read := len(step.readings) == 2) else (step.since, now)
        step.since, step.readings = now, ()
        if row.warmup or (not is_read and last.moment - first.moment < row.seconds * 1e9 / 2):
            return
        if step.is_counted:
            self._counts[row.series] += Counter(last.counts) - Counter(first.counts)
            self._counted[row.series] += 1
        else:
            self._windows[row.series].append(_Window(first.moment, last.moment, step.number))

    def flush(self) -> None:
        """Add up the steps so far."""
        self.end()
        session, windows = self._session, self._windows
        self.stop()
        stretches = [(window.start, window.end) for each in windows.values() for window in each]
        samples = self._recorder.take(stretches)
        if not windows:
            return
        file = self._trace_file(next(iter(windows)))
        if session:
            self._add_traced(session, file, windows, samples)
            return
        write_timeline(file, stretches, samples)
        for series, each in windows.items():
            self._trees[series].add(Windows((window.start, window.end) for window in each), samples=samples)

    def stop(self) -> None:
        """Leave the process as it was, and forget the steps that were not flushed."""
        session, self._windows = self._session, defaultdict(list)
        try:
            self.end()
        finally:
            self._session = None
            if session:
                session.stop()

    def has_seen(self, series: str) -> bool:
        return series in self._trees

    def rows(self) -> list[CallPath]:
        return [row for series, tree in self._trees.items() for row in call_paths(tree, series, self._calls(series))]

    def _mark(self, counting: bool) -> _Mark:
        return _Mark(perf_counter_ns(), self._recorder.counts() if counting else {})

    def _new_session(self, *, with_shapes: bool) -> TorchSession | None:
        if self._gpu is None:
            return None
        from benchloom.tasks.profiling.torch_session import TorchSession

        return TorchSession(on_gpu=self._gpu, with_shapes=with_shapes)

    def _trace_file(self, series: str) -> Path:
        if not self._keeps_trace:
            return self._scratch / "further.json"
        self._output.mkdir(exist_ok=True)
        return self._output / (re.sub(r"[^\w.-]", "-", f"trace-{series[:100]}" if series else "trace") + ".json")

    def _add_traced(
        self, session: TorchSession, file: Path, windows: dict[str, list[_Window]], samples: list[Sample]
    ) -> None:
        """Move the windows and their samples to the trace's clock, step by step, as the two clocks drift apart."""
        trace, ahead = session.read(file)
        self.events_per_step = sum(1 for _ in trace.events()) / len(ahead)
        for series, each in windows.items():
            own = Windows((window.start, window.end) for window in each)
            shifts = [ahead[window.step] for window in each]
            moved = [Sample(at + shifts[own.index(at)], stack, slowing) for at, stack, slowing in samples if at in own]
            stretches = ((start + shift, end + shift) for (start, end, _), shift in zip(each, shifts, strict=True))
            self._trees[series].add(Windows(stretches), trace, moved)

    def _calls(self, series: str) -> dict[Place, float]:
        calls: dict[Place, float] = defaultdict(float)
        for function, count in self._counts[series].items():
            if not (is_harness(place_of(function)) or is_comprehension(function)):
                calls[place_of(function)] += count / self._counted[series]
        return calls
