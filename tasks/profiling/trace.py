"""Reads torch's Chrome trace as a stream, and keeps only what a profile needs. Times are whole nanoseconds."""

import gzip
import io
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import ijson

from benchloom._core.errors import InputError
from benchloom.tasks.profiling.places import MODULE, STEP, Place

_COPIES = {"gpu_memcpy", "gpu_memset", "memcpy", "memset"}  # The last two are from torch 1.
_OPERATORS = {"cpu_op", "operator"}
_FUNCTION = re.compile(r"(.*)\((\d+)\): (.*)")
_INSTALLED = re.compile(r".*/(?:site-packages|dist-packages|lib(?:64)?/python3\.\d+t?)/")
_LIBRARIES = {"torch", "transformers", "numpy", *sys.stdlib_module_names}
_REMEDY = "Give a file that torch.profiler wrote with export_chrome_trace or tensorboard_trace_handler."

Thread = tuple[str, str]  # The ids of its process and of itself.


class Span(NamedTuple):
    start: int
    end: int
    place: Place
    link: int | None  # What a kernel shares with its launch, or in negative with its operator.


class Kernel(NamedTuple):
    start: int
    end: int
    place: Place
    links: tuple[int | None, int | None]


class Step(NamedTuple):
    start: int
    end: int
    number: int


@dataclass
class Trace:
    threads: dict[Thread, list[Span]] = field(default_factory=lambda: defaultdict(list))
    steps: dict[Thread, list[Step]] = field(default_factory=lambda: defaultdict(list))
    kernels: list[Kernel] = field(default_factory=list)
    devices: set[int] = field(default_factory=set)  # Those that ran its kernels.

    @property
    def main_thread(self) -> Thread | None:
        """The one that takes the steps, or else the one that calls operators, other than for a backward pass."""
        if self.steps:
            return max(self.steps, key=lambda thread: len(self.steps[thread]))
        return max(self.threads, key=self._weight, default=None)

    def events(self) -> Iterator[Span | Kernel]:
        for spans in self.threads.values():
            yield from spans
        yield from self.kernels

    def runs_backward(self, thread: Thread) -> bool:
        """Whether it is one of autograd's own threads, for which the main thread waits."""
        operators = (span for span in self.threads[thread] if span.place.category == "operator")
        first = min(operators, key=lambda span: (span.start, -span.end), default=None)
        return first is not None and first.place.name.startswith("autograd::engine")

    def _weight(self, thread: Thread) -> tuple[int, int]:
        spans = self.threads[thread]
        operators = sum(span.place.category == "operator" for span in spans)
        return min(operators, 1) if self.runs_backward(thread) else 2 * operators, len(spans)


class _AsUtf8:
    """torch does not check that the names it writes are UTF-8, and the parser does."""

    def __init__(self, file: IO[bytes]) -> None:
        self._text = io.TextIOWrapper(file, "utf-8-sig", errors="replace")

    def read(self, size: int) -> bytes:
        return self._text.read(size).encode()


def read_trace(path: Path) -> Trace:
    trace = Trace()
    for number, event in enumerate(read_values(path, "traceEvents.item"), 1):
        try:
            if event.get("ph") == "X":
                _add(trace, event)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise InputError(f"{path}: event {number} lacks a name, a start or a duration. {_REMEDY}") from None
    if not (trace.threads or trace.kernels or trace.steps):
        raise InputError(f"{path} holds no operator, kernel or function of a torch trace. {_REMEDY}")
    return trace


def read_values(path: Path, prefix: str) -> Iterator[Any]:
    """The values at a place in the document, which may be gzipped."""
    try:
        with path.open("rb") as file:
            plain = cast(IO[bytes], gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file)
            yield from ijson.items(_AsUtf8(plain), prefix)
    except (EOFError, ijson.JSONError, zlib.error, gzip.BadGzipFile) as error:
        cause = re.split(r"\n|\\n", str(error).removeprefix("b'"))[0].rstrip(".")
        if isinstance(error, EOFError) or "premature EOF" in cause or "Incomplete JSON" in cause:
            raise InputError(f"{path} is cut short: it ends before its trace does. Copy or record it again.") from None
        raise InputError(f"{path} is damaged, or is no torch trace: {cause}. {_REMEDY}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _add(trace: Trace, event: dict[str, Any]) -> None:
    category = str(event.get("cat")).lower()
    if not (place := _place(category, event["name"])):
        return
    start, thread = _nanoseconds(event["ts"]), (str(event.get("pid")), str(event.get("tid")))
    end, facts = start + max(0, _nanoseconds(event["dur"])), event.get("args") or {}
    launch, operator = int(facts.get("correlation") or 0) or None, -int(facts.get("External id") or 0) or None
    if place.category in ("kernel", "copy"):
        trace.kernels.append(Kernel(start, end, place, (launch, operator)))
        trace.devices.add(int(facts.get("device") or 0))
    elif place.name.startswith(STEP) and place.name.removeprefix(STEP).isdecimal():
        trace.steps[thread].append(Step(start, end, int(place.name.removeprefix(STEP))))
    else:
        trace.threads[thread].append(Span(start, end, place, launch if _is_runtime(category) else operator))


def _nanoseconds(microseconds: Any) -> int:
    """The parser gives decimals, which keep digits that a float of a time since 1970 would lose."""
    if isinstance(microseconds, str | list):
        raise TypeError
    return int(microseconds * 1000)


def _is_runtime(category: str) -> bool:
    return category.endswith(("runtime", "_driver"))


@cache
def _place(category: str, name: str) -> Place | None:
    if category == "kernel" or category in _COPIES:
        return Place("kernel" if category == "kernel" else "copy", name)
    if category not in (*_OPERATORS, "python_function", "user_annotation"):
        return Place("operator", name) if _is_runtime(category) else None
    if name.startswith(MODULE):
        return Place("module", name.removeprefix(MODULE))
    if category in _OPERATORS:
        return Place("operator", name)
    if category == "user_annotation":
        return Place("range", name)
    if not (function := _FUNCTION.fullmatch(name)):  # A built-in, which counts towards its caller.
        return None
    file = _INSTALLED.sub("", function[1])
    is_library = file != function[1] or file.startswith("<") or Path(file.partition("/")[0]).stem in _LIBRARIES
    return Place("function", function[3], file, int(function[2]), not is_library)
