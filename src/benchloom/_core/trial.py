"""What a benchmark is handed."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import repeat
from operator import call
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from benchloom._core.meeting import Value, from_all_ranks
from benchloom._core.pace import Length, Turns
from benchloom._core.rows import Iteration

if TYPE_CHECKING:
    import torch

    from benchloom._core.step import Step, TimedStep

_BLOCK_SECONDS = 250e-6  # Reporting a row takes a tenth of this.
_LAZY = GeneratorType, CoroutineType, AsyncGeneratorType


class Host(NamedTuple):
    name: str
    address: str


class Profiling(Protocol):
    """The further pass that makes a profile."""

    def schedule(self) -> Iterator[bool]: ...

    def block(self, series: str) -> int:
        """How many calls each iteration of this series is to make."""

    def note(self, row: Iteration) -> None:
        """Take a row that cannot be yielded, as another tool is calling the benchmark."""


@dataclass(frozen=True)
class Trial:
    """One rank's view of a trial. `rank` and `repeat` count from 0."""

    _device: str | torch.device
    rank: int
    world_size: int
    repeat: int
    _config: Step
    now: Callable[[], float]  # Seconds from an arbitrary start, read once the device has finished its work.
    output: Path  # A folder that it may make, in the trial's scratch space on this node.
    hosts: tuple[Host, ...] = (Host("localhost", "127.0.0.1"),)  # The trial's nodes, in the order of their ranks.
    _gather: Callable[[Any], list[Any]] = from_all_ranks
    _watched: frozenset[str] = frozenset()  # The files that a revision's guard watches. A copy would count as a use.
    _turns: Turns = field(default_factory=Turns)
    _length: Length = field(default_factory=Length)
    _series: frozenset[str] | None = None  # The only ones that are still needed. A suite leaves out the others.
    _profiler: Profiling | None = None

    @cached_property
    def device(self) -> torch.device:
        import torch

        return torch.device(self._device)

    def gather(self, value: Value) -> list[Value]:
        """Return each rank's `value` in the order of the ranks, once all of them have called this."""
        return self._gather(value)

    def barrier(self) -> None:
        """Wait until all ranks have called this. They return at about the same moment."""
        self.gather(None)

    def measure(self, function: Callable[[], object], **work: Any) -> Iterator[Iteration]:
        """Time `function` for the step's `warmup`, then its `iterations` or `duration`, on a synchronised device.

        `work` is what one call does, in the keywords of `Iteration`: `series`, `samples`, `tokens`, `flops` and so on.
        """
        if "warmup" in work:
            raise TypeError("measure takes no warmup. Set the step's warmup key.")
        template, calls, quickest = Iteration(0, **work), 0, math.inf
        if self._profiler and (block := self._profiler.block(template.series)) > 1:
            function = partial(_call_repeatedly, function, block)
        for warmup in self.schedule():
            if not (warmup or calls):
                calls = yield from self._calls_per_row(function, template, quickest)
            seconds = self._time(function, calls or 1)
            quickest = min(quickest, seconds)
            yield replace(template, seconds=seconds, warmup=warmup)

    def schedule(self, iterations: int | None = None) -> Iterator[bool]:
        """For each iteration to run, whether it is warm-up. `iterations` replaces the step's own number."""
        return self._profiler.schedule() if self._profiler else self._timed_schedule(iterations)

    @contextmanager
    def _after_the_others(self) -> Iterator[None]:
        """In lockstep, the block starts once all cases have had their iterations, and so cannot disturb any."""
        self._turns.begin_series()
        try:
            yield
        finally:
            self._turns.end_series()

    def _timed_schedule(self, iterations: int | None) -> Iterator[bool]:
        config = cast("TimedStep", self._config)
        if not all(hasattr(config, key) for key in ("warmup", "iterations", "duration")):
            raise TypeError(
                f"{type(config).__name__} has no warmup and iterations. Derive it from benchloom.TimedStep."
            )
        late = int(config.warmup > 1)  # In lockstep, the last one warms the caches after the wait for the others.
        for _ in range(config.warmup - late):
            self._turns.before_warmup()
            yield True
        self._turns.begin_series()
        yield from repeat(True, late)
        if config.duration is not None:
            shares = self._for_duration(config.duration)
        elif self._length.least_seconds and not iterations:
            shares = self._for_least_seconds(config.iterations)
        else:
            count = iterations or config.iterations
            shares = (number / count for number in range(count))
        for done in shares:
            self._turns.before_iteration(done)
            yield False
        self._turns.end_series()

    def _for_duration(self, seconds: float) -> Iterator[float]:
        """Before each iteration, the share of the series that is done."""
        start = self.now()
        yield 0
        while not self._on_any_rank((spent := self.now() - start) >= seconds):
            yield spent / seconds

    def _for_least_seconds(self, count: int) -> Iterator[float]:
        """`count` iterations, and more if they take less than the least time."""
        length, start, number = self._length, self.now(), 0
        place = len(length.iterations)
        length.iterations.append(0)
        while (done := min(number / count, (self.now() - start) / length.least_seconds)) < 1:
            if number >= count:
                length.exceed()
            length.iterations[place] = number = number + 1
            yield done
        length.end_series()

    def _time(self, function: Callable[[], object], calls: int) -> float:
        """The mean seconds of a call. Freeing a result never counts, or a block's size would change the figure."""
        now, seconds = self.now, 0.0
        for _ in range(calls):
            start = now()
            result = function()
            seconds += now() - start
            if isinstance(result, _LAZY):
                raise TypeError(f"measure would time only the making of a {type(result).__name__}. Run it to its end.")
            del result
        mean = seconds / calls
        return mean if calls == 1 else max(mean - self._clock_seconds(), mean / 10)

    def _clock_seconds(self) -> float:
        """What reading the clock adds to a span. It would hide a change in a very short call."""
        now = self.now
        spans = []
        for _ in range(15):
            start = now()
            spans.append(now() - start)
        return sorted(spans)[len(spans) // 2]

    def _calls_per_row(
        self, function: Callable[[], object], template: Iteration, quickest: float
    ) -> Generator[Iteration, None, int]:
        """A second of very short calls is timed in blocks, whose size further warm-up finds.

        A GPU would overlap the calls of a block, so there each is timed by itself.
        """
        calls = 1
        while self._length.least_seconds and str(self._device) == "cpu" and quickest * calls < _BLOCK_SECONDS:
            calls = self._length.calls[template.series] = min(10 * calls, int(_BLOCK_SECONDS / max(quickest, 1e-9)) + 1)
            self._length.exceed()
            seconds = self._time(function, calls)
            quickest = min(quickest, seconds)
            yield replace(template, seconds=seconds, warmup=True)
        return calls

    def _on_any_rank(self, fact: bool) -> bool:
        """Whether `fact` is true on any rank.

        If each rank stopped by its own clock, the last one would wait for the others for ever.
        """
        torch = sys.modules.get("torch")
        if self.world_size == 1 or not (torch and torch.distributed.is_initialized()):
            return fact
        votes = torch.tensor(int(fact))
        torch.distributed.all_reduce(votes)
        return bool(votes)


def _call_repeatedly(function: Callable[[], object], calls: int) -> object:
    return list(map(call, repeat(function, calls)))
