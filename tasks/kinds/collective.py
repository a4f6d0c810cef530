"""The `collective` kind, with the bandwidths that nccl-tests defines."""

from collections.abc import Iterator
from typing import Annotated, Literal, get_args

from pydantic import Field

from benchloom._core.kinds import Kind
from benchloom._core.metric_names import TIMES
from benchloom._core.rows import Metric, Row
from benchloom._core.step import Count, TimedStep
from benchloom._core.summary_table import SummaryTable
from benchloom._core.trial import Trial

Operation = Literal["all-reduce", "all-gather", "reduce-scatter", "broadcast", "all-to-all"]

_SIZES = {"cpu": [2**12, 2**22], "cuda": [2**12, 2**20, 2**24, 2**28, 2**30]}


class Collective(TimedStep):
    reports = (*TIMES, "bus_bytes_per_second", "algorithm_bytes_per_second")
    measures_hardware = True
    summary_table = SummaryTable(
        columns={"median_seconds": "time", "algorithm_bytes_per_second": "algorithm bandwidth"}
    )

    operations: Annotated[list[Operation], Field(min_length=1)] | None = None
    sizes: Annotated[list[Count], Field(min_length=1)] | None = None


def collective(trial: Trial, config: Collective) -> Iterator[Row]:
    from benchloom.tasks.hardware.exchanges import aligned_share, need_peers

    need_peers(trial)
    ranks, sizes = trial.world_size, config.sizes or _SIZES[trial.device.type]
    counts = dict.fromkeys(aligned_share(size // 4, ranks) * ranks for size in sizes)
    for operation in dict.fromkeys(config.operations or get_args(Operation)):
        for count in counts:
            yield from _measure(trial, operation, count)


def bandwidths(operation: str, size_bytes: int, seconds: float, ranks: int) -> tuple[float, float]:
    """Algorithm bandwidth, and bus bandwidth: what each link had to carry, which compares across numbers of ranks."""
    others = (ranks - 1) / ranks
    factor = {"all-reduce": 2 * others, "broadcast": 1}.get(operation, others)
    return size_bytes / seconds, size_bytes / seconds * factor


def _measure(trial: Trial, operation: str, count: int) -> Iterator[Row]:
    """Time one collective.

    Its result is checked in one more call on fresh data, because a sum repeated in place overflows.
    """
    from benchloom.tasks.hardware.checks import check
    from benchloom.tasks.hardware.exchanges import exchange
    from benchloom.tasks.hardware.timing import time_kernel

    series = f"{operation}/{4 * count}"
    seconds = yield from time_kernel(trial, exchange(trial, operation, count).run, joint=True, series=series)
    run, result, expected = exchange(trial, operation, count)
    run()
    check(result, expected, "exact", f"{operation} of {4 * count} bytes")
    figures = bandwidths(operation, 4 * count, seconds, trial.world_size)
    for name, value in zip(("algorithm", "bus"), figures, strict=True):
        yield Metric(f"{name}_bytes_per_second", value, unit="B/s", better="higher", series=series, reduce_op="min")


KIND = Kind(Collective, collective)
