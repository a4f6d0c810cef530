"""The memory that a stage of a trial needs. Peaks come from the kernel and from torch, so no thread has to poll."""

import ctypes
import gc
import re
import resource
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from benchloom._core.crowding import OUT_OF_MEMORY
from benchloom._core.errors import InputError, UnsupportedError
from benchloom._core.rows import Flag, Iteration, Metric, Row

_MOST_GROWTH_IN_A_PAUSE = 1.05


class MemoryWatch:
    """Follows the process's resident bytes and torch's allocations on the GPU, from the moment it is made."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._on_gpu = device, device.type == "cuda"
        self._start = self._used()
        self._earlier_peak = {"cpu": 0, "gpu": 0}
        self._reset_peak()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """What the block needs has no part in the peak.

        glibc may keep what the block freed resident. A little of that is left alone, as the next step would have to
        wait for its own pages if the heap were handed back.
        """
        self._earlier_peak, before = self._peak(), _resident()
        yield
        if _resident() > _MOST_GROWTH_IN_A_PAUSE * before:
            with suppress(AttributeError):  # Only glibc has it.
                ctypes.CDLL(None).malloc_trim(0)
        self._reset_peak()

    def deltas(self, stage: str) -> dict[str, int]:
        """Return the Trainer's deltas: `alloc` is the end less the start, and `peaked` is the peak less the end."""
        end, peak = self._used(), self._peak()
        return {
            **{f"{stage}_mem_{kind}_alloc_delta": end[kind] - self._start[kind] for kind in end},
            **{f"{stage}_mem_{kind}_peaked_delta": max(0, peak[kind] - end[kind]) for kind in end},
        }

    def peak(self) -> Metric:
        """Return the most memory that the rank's own device has held."""
        peak = self._peak()["gpu" if self._on_gpu else "cpu"]
        return Metric("peak_memory_bytes", peak, unit="B", better="lower", reduce_op="max")

    def _used(self) -> dict[str, int]:
        gc.collect()
        gpu = torch.cuda.memory_allocated(self._device) if self._on_gpu else 0
        return {"cpu": _resident(), "gpu": gpu}

    def _peak(self) -> dict[str, int]:
        peak = {"cpu": _peak_resident(), "gpu": torch.cuda.max_memory_allocated(self._device) if self._on_gpu else 0}
        return {kind: max(peak[kind], self._earlier_peak[kind]) for kind in peak}

    def _reset_peak(self) -> None:
        with suppress(OSError):  # Without this, the peak is that of the process so far.
            Path("/proc/self/clear_refs").write_text("5")
        if self._on_gpu:
            torch.cuda.reset_peak_memory_stats(self._device)


def flagging_retries(rows: Iterable[Row], device: torch.device) -> Iterator[Row]:
    """Pass the rows on, with a flag if a GPU's allocator had to wait and free its cache after the warm-up."""
    before = _retries(device)
    for row in rows:
        yield row
        if isinstance(row, Iteration) and row.warmup:
            before = _retries(device)
    if _retries(device) > before:
        yield Flag("allocator-retries")


@contextmanager
def naming_batch_size(batch_size: int, device: torch.device, *, must_fit: bool = True) -> Iterator[None]:
    """Turn running out of memory into an error that says what to change."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        where = f"on {device} with batch_size {batch_size}"
        if not must_fit:
            raise UnsupportedError(f"It does not fit in memory {where}.\n\n{error}", lacks="memory") from None
        remedy = "Lower it." if batch_size > 1 else "Use shorter samples, a smaller model or more memory."
        raise InputError(f"Out of memory {where}. {remedy}\n\n{error}") from None


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise the error by its text, since each library has its own words for it."""
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError | OSError) and bool(re.search(OUT_OF_MEMORY, str(error), re.IGNORECASE))
    )


def _retries(device: torch.device) -> int:
    return int(torch.cuda.memory_stats(device).get("num_alloc_retries", 0)) if device.type == "cuda" else 0


def _resident() -> int:
    return int(psutil.Process().memory_info().rss)


def _peak_resident() -> int:
    status = Path("/proc/self/status")
    if status.exists() and (match := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return int(match[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
