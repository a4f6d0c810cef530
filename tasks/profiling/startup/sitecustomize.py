"""Samples a Python process's stacks, or counts its calls.

A rank imports this file, and every interpreter of a profiled program runs it. Those may have no Benchloom, and their
imports are part of what is profiled. So it stands alone, and imports next to nothing.
"""

from __future__ import annotations

import marshal
import os
import resource
import sys
from importlib.machinery import PathFinder
from time import perf_counter_ns, thread_time_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    Function = tuple[str, str, int]
    Stretch = tuple[range, tuple[Function, ...], float]  # When one stack was running, and how much it was slowed.

ORDER = "BENCHLOOM_PROFILE"  # The variable that names a file. While that exists, it says what to record.
FOLDER = os.path.dirname(__file__)
_LOOKING_SECONDS = 10e-6
_QUIET_NANOSECONDS = 20_000  # If the looks are this far apart, calls are too rare for their watching to matter.
# Python 3.11 also slows a loop without calls while it is watched, to about half its speed. These are its jumps back.
_LOOP_OPCODES = {140, 173, 174, 175, 176} if sys.version_info[:2] == (3, 11) else set()
_LOOP_SLOWING = 0.6


def load_pyinstrument(folders: list[str]) -> Callable[..., None]:
    """pyinstrument's timer, from the first of these folders that has it for this Python.

    Its package would import dozens of modules that the program may be about to import itself.
    """
    spec = PathFinder.find_spec("stat_profile", [os.path.join(each, "pyinstrument", "low_level") for each in folders])
    if not (spec and spec.loader and (module := spec.loader.create_module(spec))):
        raise ImportError(f"{sys.executable} lacks pyinstrument. Install it there")
    spec.loader.exec_module(module)
    return module.setstatprofile  # type: ignore[no-any-return]


class Sampler:
    """Notes the calling thread's stack at each whole multiple of `period` nanoseconds, whether it runs or waits.

    pyinstrument's own interval starts anew after each long call, so a loop's short calls between two long ones would
    never be seen. Here it is only how often the clock is looked at.

    The timer acts at every call and return, which slows code that is dense with them, so such samples are marked. A
    signal would slow nothing, but Python handles it too late: `return a @ b` would count towards the next function.
    """

    def __init__(self, set_timer: Callable[..., None], period: int, top: FrameType | None = None) -> None:
        self._set_timer, self.period, self._top = set_timer, period, top
        self._due = self._looked = 0
        self._pauses = _pauses()
        self._seen: list[tuple[range, tuple[CodeType, ...], float]] = []

    def start(self) -> None:
        self._pauses, self._looked = _pauses(), perf_counter_ns()
        self._due = (self._looked // self.period + 1) * self.period
        spread = 0.6 + 0.8 * (self._looked % 997) / 997  # A fixed interval would fall in step with a short loop.
        self._set_timer(self.look, spread * min(_LOOKING_SECONDS, self.period / 2e9))

    def stop(self) -> None:
        self._set_timer(None)

    def look(self, frame: FrameType | None, event: str, _: object) -> None:
        before = self._looked
        now = self._looked = perf_counter_ns()
        if now < self._due:
            return
        if frame and event == "call":  # The time up to now was its caller's.
            frame = frame.f_back
        slowing, stack = self._slowing(now - before, frame, event), []
        while frame and frame is not self._top:
            stack.append(frame.f_code)
            frame = frame.f_back
        moments = range(self._due, now + 1, self.period)
        self._seen.append((moments, tuple(stack), slowing))
        self._due = moments[-1] + self.period
        self._looked = perf_counter_ns()

    def _slowing(self, quiet: int, frame: FrameType | None, event: str) -> float:
        """How much the timer slowed the `quiet` nanoseconds since the last look: from 0 for a wait, to 1."""
        (paused, waits), self._pauses = self._pauses, _pauses()
        if self._pauses[1] != waits:
            return float(quiet < _QUIET_NANOSECONDS)
        busy = quiet - (self._pauses[0] - paused)  # In the rest, other processes had the processor.
        if busy < _QUIET_NANOSECONDS:
            return 1
        if busy < quiet / 10 and self._seen:  # Being switched out takes time too, so the last sample is a better guide.
            return self._seen[-1][2]
        is_loop = frame and event not in ("c_return", "c_exception") and _LOOP_OPCODES & {*frame.f_code.co_code[::2]}
        return _LOOP_SLOWING if is_loop else 0

    def take(self) -> list[Stretch]:
        seen, self._seen = self._seen, []
        return [(moments, tuple(map(_function, reversed(stack))), slowing) for moments, stack, slowing in seen]


class Counter:
    """Counts the calling thread's calls of Python functions."""

    def __init__(self) -> None:
        from _lsprof import Profiler  # What cProfile is made of.

        self._profiler: Any = Profiler(subcalls=False, builtins=False)
        self.start, self.stop = self._profiler.enable, self._profiler.disable

    def so_far(self) -> dict[Function, int]:
        counts: dict[Function, int] = {}
        for entry in self._profiler.getstats():
            function = _function(entry.code)
            counts[function] = counts.get(function, 0) + entry.callcount
        return counts


def _pauses() -> tuple[int, int]:
    """Two running totals: the nanoseconds for which this thread has not run, and how often it chose to wait."""
    return perf_counter_ns() - thread_time_ns(), resource.getrusage(getattr(resource, "RUSAGE_THREAD", 0)).ru_nvcsw


WHILE_SAMPLING = Sampler.look, Sampler._slowing, _pauses  # These run in the midst of the benchmark's code.


def _function(code: CodeType) -> Function:
    file = code.co_filename
    name = getattr(code, "co_qualname", code.co_name)
    return name, file if file.startswith(("/", "<")) else os.path.abspath(file), code.co_firstlineno


def _record(order: str) -> None:
    """Record this process until it ends, and leave what was seen beside the order."""
    import atexit

    with open(order, "rb") as file:
        period, home = marshal.load(file)
    start, pid = perf_counter_ns(), os.getpid()

    def save(**seen: object) -> None:
        with open(f"{order}-{start}-{pid}", "wb") as file:
            marshal.dump(seen, file)

    def finish() -> None:
        recorder.stop()
        if os.getpid() != pid:
            return
        if isinstance(recorder, Counter):
            save(counts=recorder.so_far())
        else:
            known: dict[object, object] = {}  # An object that is there twice is written once.
            seen = recorder.take()
            save(samples=[(at.start, at.stop, known.setdefault(stack, stack), slowing) for at, stack, slowing in seen])

    try:
        recorder = Sampler(load_pyinstrument([home, *sys.path]), period) if period else Counter()
    except ImportError as error:
        save(error=str(error))
        return
    atexit.register(finish)
    os.register_at_fork(after_in_child=recorder.stop)
    recorder.start()


def _start() -> None:
    """Run the `sitecustomize` that this one hides, if there is one, and then follow the order."""
    sys.path[:] = [folder for folder in sys.path if folder != FOLDER]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)
    if os.path.isfile(order := os.environ.get(ORDER, "")):
        _record(order)


if __name__ == "sitecustomize":
    _start()
