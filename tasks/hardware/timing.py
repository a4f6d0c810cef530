"""Times one kernel or collective. A row is one call: where calls are timed in a block, their mean."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any

import torch
import torch.distributed as dist

from benchloom._core.peaks import peak_bytes_per_second, peak_flops
from benchloom._core.rows import Details, Iteration, Metric, Row
from benchloom._core.trial import Trial
from benchloom.tasks.hardware.device import describe

Kernel = Callable[[], object]

_BLOCK_SECONDS = 2e-3
_TINY_ON_GPU_SECONDS = 50e-6  # CUDA events resolve about a microsecond.


def time_kernel(trial: Trial, kernel: Kernel, *, joint: bool = False, **work: Any) -> Generator[Row, None, float]:
    """Yield a kernel's rows, and return its mean seconds after the warm-up.

    With `joint`, the ranks run it together, and start each block at the same moment.
    """
    calls = 1 if trial._profiler else _calls_per_block(trial, kernel, joint)
    template, measured = Iteration(0, **work), []
    yield Details({f"calls/{template.series}": calls})
    if trial.world_size > 1:  # Work may be added up over ranks only if they do it at the same time.
        _align(trial.device)
    for warmup in trial.schedule():
        if joint:
            _align(trial.device)
        elif calls == 1 and trial.device.type == "cuda":
            _flush_buffer(trial.device).zero_()  # This also keeps the GPU busy while the kernel is launched.
        seconds = time_block(trial, kernel, calls) / calls
        if not warmup:
            measured.append(seconds)
        yield replace(template, seconds=seconds, warmup=warmup)
    return fmean(measured)


def time_block(trial: Trial, kernel: Kernel, calls: int) -> float:
    """The seconds that `calls` calls take. On a GPU, CUDA events time them, which leaves out the wait for the host."""
    if trial.device.type != "cuda" or trial._profiler:  # A profile goes by the trial's clock.
        start = trial.now()
        for _ in range(calls):
            kernel()
        return trial.now() - start
    before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    before.record()
    for _ in range(calls):
        kernel()
    after.record()
    after.synchronize()
    return float(before.elapsed_time(after)) / 1000


def flops_peak(trial: Trial, precision: str, series: str) -> Iterator[Metric]:
    if peak := peak_flops(_device_name(trial), precision):
        yield Metric("peak_flops_per_second", peak * trial.world_size, unit="FLOP/s", series=series)


def bandwidth_peak(trial: Trial, series: str) -> Iterator[Metric]:
    if peak := peak_bytes_per_second(_device_name(trial)):
        yield Metric("peak_bytes_per_second", peak * trial.world_size, unit="B/s", series=series)


def _device_name(trial: Trial) -> str:
    return describe(trial.device)["device_name"] or ""


def _calls_per_block(trial: Trial, kernel: Kernel, joint: bool) -> int:
    """How many calls to time together.

    The first call may load a library or build a ring, so the quicker of two trial calls decides.
    """
    calls = 1
    seconds = _slowest(trial, min(time_block(trial, kernel, calls) for _ in range(2)))
    if trial.device.type == "cuda" and not joint and seconds >= _TINY_ON_GPU_SECONDS:
        return 1
    while seconds < _BLOCK_SECONDS / 2 and calls < 2**16:
        calls = math.ceil(calls * min(10, _BLOCK_SECONDS / max(seconds, 1e-9)))
        seconds = _slowest(trial, time_block(trial, kernel, calls))
    return calls


def _slowest(trial: Trial, seconds: float) -> float:
    """The largest `seconds` of any rank, so that all ranks choose the same number of calls."""
    if trial.world_size == 1:
        return seconds
    dist.all_reduce(agreed := torch.tensor(seconds), dist.ReduceOp.MAX)
    return float(agreed)


def _align(device: torch.device) -> None:
    """Make the ranks wait for each other. On GPUs this aligns their streams, which a barrier of the hosts would not."""
    dist.all_reduce(torch.zeros(1, device=device))


@cache
def _flush_buffer(device: torch.device) -> torch.Tensor:
    size = max(2**28, 2 * torch.cuda.get_device_properties(device).L2_cache_size)
    return torch.empty(size // 4, dtype=torch.int32, device=device)
