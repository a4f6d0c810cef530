"""One session of torch's profiler. It traces no Python, which would slow it many times over and fill gigabytes."""

import sys
import threading
import warnings
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from benchloom.tasks.profiling.places import MODULE, STEP
from benchloom.tasks.profiling.startup.sitecustomize import WHILE_SAMPLING
from benchloom.tasks.profiling.trace import Trace, read_trace

_NEIGHBOURS = 10


class TorchSession:
    def __init__(self, *, on_gpu: bool, with_shapes: bool) -> None:
        self._stack = ExitStack()
        self._starts: list[int] = []  # Of the steps, on Python's clock, and just within their ranges.
        self._ends: list[int] = []
        self._range: Any = None
        self._profiler = torch.autograd.profiler.profile(
            use_device="cuda" if on_gpu else None, use_kineto=True, record_shapes=with_shapes
        )
        with warnings.catch_warnings(action="ignore"):
            self._stack.enter_context(self._profiler)
        if _has_compiled():  # A hook would make it compile again, and it would try to compile the sampler.
            for function in WHILE_SAMPLING:
                sys.modules["torch._dynamo.eval_frame"].skip_code(function.__code__)
        else:
            ranges = _ModuleRanges()
            self._stack.enter_context(register_module_forward_pre_hook(ranges.opening_hook))
            self._stack.enter_context(register_module_forward_hook(ranges.closing_hook, always_call=True))
        with torch.profiler.record_function("start"):  # The first range is slow to open.
            pass

    def begin_step(self) -> int:
        self._range = torch.profiler.record_function(f"{STEP}{len(self._starts)}").__enter__()
        self._starts.append(perf_counter_ns())
        return len(self._starts) - 1

    def end_step(self) -> None:
        self._ends.append(perf_counter_ns())
        self._range.__exit__(None, None, None)

    def stop(self) -> None:
        self._stack.close()

    def read(self, file: Path) -> tuple[Trace, list[int]]:
        """The trace, which stays in the file, and for each step how far the trace's clock is ahead of Python's."""
        self._profiler.export_chrome_trace(str(file))
        trace = read_trace(file)
        steps = sorted(step for steps in trace.steps.values() for step in steps)
        least = [step.start - start for step, start in zip(steps, self._starts, strict=True)]
        most = [step.end - end for step, end in zip(steps, self._ends, strict=True)]
        # An interruption loosens one step's bounds, so its neighbours have a say.
        near = (slice(max(0, index - _NEIGHBOURS), index + _NEIGHBOURS + 1) for index in range(len(steps)))
        return trace, [(max(least[each]) + min(most[each])) // 2 for each in near]


class _ModuleRanges(threading.local):
    """Names each module by its path. torch's own names count modules, so one more would rename all later ones."""

    def __init__(self) -> None:
        self._names: dict[int, tuple[str, torch.nn.Module]] = {}
        self._open: list[Any] = []

    def opening_hook(self, module: torch.nn.Module, _: object) -> None:
        if id(module) not in self._names:
            for name, each in module.named_modules(prefix=type(module).__name__):
                self._names.setdefault(id(each), (MODULE + name, each))  # While it is held, its id stays its own.
        # The public `record_function` takes longer than a small layer does.
        self._open.append(torch._C._profiler._RecordFunctionFast(self._names[id(module)][0]))
        self._open[-1].__enter__()

    def closing_hook(self, *_: object) -> None:
        if self._open:
            self._open.pop().__exit__(None, None, None)


def _has_compiled() -> bool:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return bool(dynamo and dynamo.counters["stats"]["unique_graphs"])
