"""`batch_size: auto`: tries sizes under a limit on memory, and returns the largest that fits on every rank."""

import gc
from collections.abc import Callable, Generator
from typing import Any

import torch

from benchloom._core.meeting import from_all_ranks
from benchloom._core.rows import Details, Row, Stage
from benchloom._core.step import Step
from benchloom._core.trial import Trial
from benchloom.tasks.hardware.free_memory import limited
from benchloom.tasks.models.memory import MemoryWatch, is_out_of_memory

# Of the free memory. A GPU needs the rest for NCCL and for fragmentation, and a CPU for everything else on its node.
_GPU_SHARE, _CPU_SHARE = 0.93, 0.5
_CLOSE_ENOUGH = 32  # The search ends within this part of the size, so it is exact below twice this.


def largest_batch(trial: Trial, config: Step, probe: Callable[[int], None], most: int) -> Generator[Row, None, int]:
    """Search for the size. `probe` must do a size's heaviest work on a model of its own, without the other ranks."""
    share = _GPU_SHARE if trial.device.type == "cuda" else _CPU_SHARE / (config.ranks or 1)
    probes: list[dict[str, Any]] = []
    fits, too_large = 0, most + 1
    from_all_ranks("none has begun to probe")
    with limited(trial.device, share):
        from_all_ranks("all have seen what is free")
        while too_large - fits > (1 if too_large > most else max(1, fits // _CLOSE_ENOUGH)):
            size = min(max(1, 2 * fits), most) if too_large > most else (fits + too_large) // 2
            peaks = from_all_ranks(_peak_bytes(trial.device, probe, size))
            peak = None if None in peaks else max(each or 0 for each in peaks)
            probes.append({"batch_size": size, "fits": peak is not None, "peak_memory_bytes": peak})
            fits, too_large = (fits, size) if peak is None else (size, too_large)
            yield Details({"probes": list(probes)})
            yield Stage("probes", len(probes), None)
    if not fits:
        raise MemoryError(f"batch_size: auto lets a rank take {share:.0%} of the free memory.")
    yield Details({"batch_size": fits})
    return fits


def _peak_bytes(device: torch.device, probe: Callable[[int], None], size: int) -> float | None:
    """Return a probe's peak memory, or None if it does not fit. Memory, compiled code and random state are reset."""
    watch = MemoryWatch(device)
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            probe(size)
        peak = watch.peak().value
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        peak = None
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    return peak
