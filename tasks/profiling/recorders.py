"""Records the steps of a profiled pass: in this process, or in the Python processes of a program."""

from __future__ import annotations

import marshal
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path
from types import FrameType
from typing import Protocol

from benchloom._core.errors import UnsupportedError
from benchloom.tasks.profiling.places import Function, Place, stack_of
from benchloom.tasks.profiling.startup import sitecustomize as standalone
from benchloom.tasks.profiling.tree import Sample

OUTSIDE_PYTHON = Place("range", "(outside Python code)")


class Recorder(Protocol):
    def begin(self, *, counting: bool) -> None:
        """Start to count calls, or else to sample."""

    def end(self) -> None: ...

    def counts(self) -> Mapping[Function, int]:
        """The calls that it has counted so far."""

    def take(self, stretches: Iterable[tuple[int, int]]) -> list[Sample]:
        """The samples since it was last asked. Only those in the stretches are needed."""


class OwnProcess:
    """Records this thread, in the frames that `top` calls."""

    def __init__(self, period: int, top: FrameType) -> None:
        self.sampler = standalone.Sampler(standalone.load_pyinstrument([_pyinstruments_home()]), period, top)
        self._counter = standalone.Counter()
        self._running: standalone.Sampler | standalone.Counter = self.sampler

    def begin(self, *, counting: bool) -> None:
        self._running = self._counter if counting else self.sampler
        self._running.start()

    def end(self) -> None:
        self._running.stop()

    def counts(self) -> Mapping[Function, int]:
        return self._counter.so_far()

    def take(self, stretches: Iterable[tuple[int, int]]) -> list[Sample]:
        return _samples(self.sampler.take())


class Programs:
    """Records the Python processes that are started from now on with this one's environment, and end within a step."""

    def __init__(self, period: int, folder: Path) -> None:
        self._period, self._order = period, folder / "order"
        self._home, self._has_heard = _pyinstruments_home(), False
        self._counts: Counter[Function] = Counter()
        self._stretches: list[standalone.Stretch] = []
        os.environ[standalone.ORDER] = str(self._order)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [standalone.FOLDER, os.environ.get("PYTHONPATH")]))

    def begin(self, *, counting: bool) -> None:
        self._order.write_bytes(marshal.dumps((0 if counting else self._period, self._home), 4))

    def end(self) -> None:
        self._order.unlink()
        self._collect()
        if not self._has_heard:
            raise UnsupportedError(
                "Only Python programs are profiled, and none reported. It must keep the PYTHONPATH that it gets, run "
                "without -I, -E and -S, and end without os._exit."
            )

    def counts(self) -> Mapping[Function, int]:
        self._collect()
        return self._counts.copy()

    def take(self, stretches: Iterable[tuple[int, int]]) -> list[Sample]:
        """Where several processes ran, the youngest stands for all, as its parents usually wait for it."""
        period, seen, self._stretches = self._period, self._stretches, []
        moments = (each for start, end in stretches for each in range(start - start % period, end, period))
        outside = {moment: Sample(moment, (OUTSIDE_PYTHON,)) for moment in moments}
        return list((outside | {sample.moment: sample for sample in _samples(seen)}).values())

    def _collect(self) -> None:
        for file in sorted(self._order.parent.glob("order-*"), key=lambda file: int(file.name.split("-")[1])):
            seen, self._has_heard = marshal.loads(file.read_bytes()), True
            file.unlink()
            if "error" in seen:
                raise UnsupportedError(f"{seen['error']}.")
            self._counts.update(seen.get("counts", {}))
            for start, stop, stack, slowing in seen.get("samples", ()):
                self._stretches.append((range(start, stop, self._period), stack, slowing))


def _samples(stretches: list[standalone.Stretch]) -> list[Sample]:
    stacks = {functions: stack_of(functions) for functions in {functions for _, functions, _ in stretches}}
    placed = ((moments, stacks[functions], slowing) for moments, functions, slowing in stretches)
    return [Sample(moment, stack, slowing) for moments, stack, slowing in placed for moment in moments]


def _pyinstruments_home() -> str:
    spec = find_spec("pyinstrument")
    return str(Path(spec.origin).parents[1]) if spec and spec.origin else ""
