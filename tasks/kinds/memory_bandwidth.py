"""The `memory-bandwidth` kind: STREAM's four operations, and copies to, from and between GPUs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from benchloom._core.errors import UnsupportedError
from benchloom._core.kinds import Kind
from benchloom._core.metric_names import BYTES, TIMES
from benchloom._core.rows import Details, Flag, Row
from benchloom._core.step import TimedStep
from benchloom._core.summary_table import WITH_TIME
from benchloom._core.trial import Trial
from benchloom.tasks.hardware.numa import bound_to, cpus_near

if TYPE_CHECKING:
    from torch import Tensor

Operation = Literal["copy", "scale", "add", "triad", "host-to-device", "device-to-host", "device-to-device", "peer"]

_STREAM = ("copy", "scale", "add", "triad")
_OPERATIONS = {"cpu": _STREAM, "cuda": (*_STREAM, "host-to-device", "device-to-host", "device-to-device")}
_SIZE_BYTES = {"cpu": 2**28, "cuda": 2**30}


class MemoryBandwidth(TimedStep):
    reports = (*TIMES, *BYTES)
    measures_hardware = True
    summary_table = WITH_TIME

    operations: Annotated[list[Operation], Field(min_length=1)] | None = None
    size_bytes: Annotated[int, Field(ge=4)] | None = None

    @property
    def uses_other_gpus(self) -> bool:
        return "peer" in (self.operations or ())


def memory_bandwidth(trial: Trial, config: MemoryBandwidth) -> Iterator[Row]:
    import torch

    operations = dict.fromkeys(config.operations or _OPERATIONS[trial.device.type])
    if trial.device.type != "cuda" and (lacking := [each for each in operations if each not in _STREAM]):
        raise UnsupportedError(f"{lacking[0]} needs a GPU")
    peers = [gpu for gpu in range(torch.cuda.device_count()) if gpu != trial.device.index]
    if "peer" in operations and not peers:
        raise UnsupportedError("peer needs a second GPU on the node")
    count = (config.size_bytes or _SIZE_BYTES[trial.device.type]) // 4
    # Whole numbers make every result exact.
    a, b, out = (torch.randint(2**20, (count,), dtype=torch.float32, device=trial.device) for _ in range(3))
    for operation in operations:
        if operation == "peer":
            for gpu in peers:
                yield from _transfer(trial, f"peer/{gpu}", a, torch.zeros_like(a, device=f"cuda:{gpu}"))
        elif operation in ("host-to-device", "device-to-host"):
            yield from _host_copy(trial, operation, a, out.zero_())
        else:
            yield from _stream(trial, operation, a, b, out.zero_())


def _stream(trial: Trial, operation: str, a: Tensor, b: Tensor, out: Tensor) -> Iterator[Row]:
    """Time one operation within the device. Both the bytes read and the bytes written count."""
    import torch

    from benchloom.tasks.hardware.checks import check
    from benchloom.tasks.hardware.timing import bandwidth_peak, time_kernel

    kernel, times_a, times_b = {
        "device-to-device": (partial(out.copy_, a), 1, 0),
        "copy": (partial(out.copy_, a), 1, 0),
        "scale": (partial(torch.mul, a, 3, out=out), 3, 0),
        "add": (partial(torch.add, a, b, out=out), 1, 1),
        "triad": (partial(torch.add, a, b, alpha=3, out=out), 1, 3),
    }[operation]
    yield from time_kernel(trial, kernel, series=operation, bytes=(3 if times_b else 2) * a.nbytes)
    check(out, (a * times_a).add_(b, alpha=times_b), "exact", operation)
    yield from bandwidth_peak(trial, operation)


def _host_copy(trial: Trial, operation: str, a: Tensor, out: Tensor) -> Iterator[Row]:
    """Time a copy to or from the host, with memory from the GPU's own NUMA node.

    A copy across sockets would be slower, through no fault of the GPU.
    """
    import torch

    near = cpus_near(torch.cuda.get_device_properties(trial.device))
    with bound_to(near) as cpus:
        yield Details({"host_copy_cpus": sorted(cpus) or None})
        if near and not cpus:
            yield Flag("remote-memory")
        pinned = torch.zeros(a.shape, pin_memory=True)
        source, target = (pinned.copy_(a), out) if operation == "host-to-device" else (a, pinned)
        yield from _transfer(trial, operation, source, target)


def _transfer(trial: Trial, series: str, source: Tensor, target: Tensor) -> Iterator[Row]:
    """Time a copy over a link. Each byte crosses the link once, and counts once."""
    from benchloom.tasks.hardware.checks import check
    from benchloom.tasks.hardware.timing import time_kernel

    yield from time_kernel(trial, partial(target.copy_, source, non_blocking=True), series=series, bytes=source.nbytes)
    check(target.to(trial.device), source.to(trial.device), "exact", series)


KIND = Kind(MemoryBandwidth, memory_bandwidth)
