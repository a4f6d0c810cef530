"""Reads the state of a rank's node, process and GPU, and flags what spoils a figure. Any process can do that."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import psutil

from benchloom._core.records import Report
from benchloom.tasks.hardware.nvml import sensors

_FAULTY_THROTTLING = frozenset(("software-thermal", "hardware-thermal", "power-brake"))
# In lockstep, the first are of all the trials on the GPU. So are the second, unless one turn has lasted a while.
_OF_WHOLE_GPU, _AVERAGED = ("gpu_memory_bytes", "energy_joules"), ("gpu_utilization", "power_watts")


class Subject(NamedTuple):
    pid: int
    gpu_uuid: str | None
    first_joules: float | None  # The GPU's counter as the trial began.
    with_children: bool
    trials: int = 1  # That take turns on its GPU.


class _Clocks(NamedTuple):
    """In seconds."""

    wall: float
    node: float
    node_idle: float
    process: float


@contextmanager
def _own_psutil() -> Iterator[None]:
    """psutil looks itself up by name, and in a rank that name may be the project that is measured."""
    theirs, sys.modules["psutil"] = sys.modules.get("psutil"), psutil
    try:
        yield
    finally:
        if theirs:
            sys.modules["psutil"] = theirs
        else:
            del sys.modules["psutil"]


@_own_psutil()
def _node_clocks() -> _Clocks:
    node = psutil.cpu_times()._asdict()
    total = sum(value for name, value in node.items() if not name.startswith("guest"))  # `user` includes those.
    return _Clocks(time.perf_counter(), total, node["idle"] + node.get("iowait", 0), 0)


class Sampler:
    @_own_psutil()
    def __init__(self, subject: Subject, report: Report) -> None:
        self._subject, self._report, self._slowdowns = subject, report, 0
        self._read_gpu, self._process = sensors(subject.gpu_uuid), psutil.Process(subject.pid)
        self._before, self._has_skipped = self._read_host()[0], False

    @contextmanager
    def skipping(self, *, is_frozen: bool = True) -> Iterator[None]:
        """Leave the block out of the next sample. If the process is frozen in it, its own clock need not be read."""
        clocks = _node_clocks if is_frozen else lambda: self._read_host()[0]
        start = clocks()
        yield
        skipped = (now - then for now, then in zip(clocks(), start, strict=True))
        self._before = _Clocks(*(sum(each) for each in zip(self._before, skipped, strict=True)))
        self._has_skipped = True

    @_own_psutil()
    def sample(self, **known: Any) -> None:
        """The use of the CPU is that since the last sample."""
        gpu = self._read_gpu()
        if (joules := gpu.pop("energy_joules", None)) is not None and self._subject.first_joules is not None:
            gpu["energy_joules"] = joules - self._subject.first_joules
        if self._subject.trials > 1:
            mixed = _OF_WHOLE_GPU + (_AVERAGED if self._has_skipped else ())
            gpu = {name: value for name, value in gpu.items() if name not in mixed}
        clocks, memory = self._read_host()
        spent, self._before = _Clocks(*(now - then for now, then in zip(clocks, self._before, strict=True))), clocks
        host = {
            "time": time.time_ns() // 1000,
            "cpu_utilization": min(1.0, max(0.0, 1 - spent.node_idle / spent.node)) if spent.node > 0 else 0.0,
            "process_cores": max(0.0, spent.process / spent.wall),
            "process_memory_bytes": memory,
            "memory_used_bytes": psutil.virtual_memory().used,
        }
        self._report("telemetry", known | host | gpu)
        for name in self._flags(gpu):
            self._report("flag", {"name": name})

    def _read_host(self) -> tuple[_Clocks, int]:
        """With the bytes that the process holds. A child that has ended counts in its parent's times."""
        seconds, memory, whole = 0.0, 0, self._subject.with_children
        for process in (self._process, *(self._process.children(recursive=True) if whole else ())):
            with suppress(psutil.Error):
                seconds += sum(process.cpu_times()[: 4 if whole else 2])
                memory += process.memory_info().rss
        return _node_clocks()._replace(process=seconds), memory

    def _flags(self, gpu: dict[str, Any]) -> list[str]:
        """A healthy GPU meets its power cap under load, so that has a flag of its own."""
        reasons = gpu.get("throttle_reasons", [])
        self._slowdowns += "hardware-slowdown" in reasons  # A mere change of clocks can show this once.
        facts = {
            "throttled": _FAULTY_THROTTLING.intersection(reasons) or self._slowdowns > 1,
            "power-capped": "power-cap" in reasons,
            "shared-gpu": gpu.get("gpu_processes", 0) > self._subject.trials and not self._subject.with_children,
            "ecc-errors": gpu.get("ecc_uncorrected", 0) > 0,
        }
        return [name for name, fact in facts.items() if fact]
