"""The `sharding-matmul` kind: one product shared among the ranks, as in tensor parallelism."""

from collections.abc import Iterator
from typing import Literal

from benchloom._core.kinds import Kind
from benchloom._core.metric_names import FLOPS, TIMES
from benchloom._core.rows import Row
from benchloom._core.step import Count, TimedStep
from benchloom._core.summary_table import WITH_TIME
from benchloom._core.trial import Trial

_SHAPES = {"cpu": (384, 384, 500), "cuda": (12288, 12288, 16000)}


class ShardingMatmul(TimedStep):
    reports = (*TIMES, *FLOPS)
    measures_hardware = True
    summary_table = WITH_TIME

    n: Count | None = None
    k: Count | None = None
    m: Count | None = None
    precision: Literal["float32", "tf32", "bfloat16", "float16"] = "float32"


def sharding_matmul(trial: Trial, config: ShardingMatmul) -> Iterator[Row]:
    """(n, k) times (k, m). `all-reduce` splits k and sums the products; `all-gather` splits m and joins them."""
    import torch

    from benchloom.tasks.hardware.exchanges import need_peers

    need_peers(trial)
    torch.manual_seed(config.seed + trial.rank)
    usual = _SHAPES[trial.device.type]
    n, k, m = config.n or usual[0], config.k or usual[1], config.m or usual[2]
    yield from _measure(trial, "all-reduce", n, _share(trial, k, config.precision), m, config.precision)
    yield from _measure(trial, "all-gather", n, k, _share(trial, m, config.precision), config.precision)


def _share(trial: Trial, count: int, precision: str) -> int:
    from benchloom.tasks.hardware.exchanges import aligned_share

    if trial.device.type == "cuda":
        return aligned_share(count, trial.world_size, 2 if precision.endswith("16") else 4)
    return max(1, count // trial.world_size)


def _measure(trial: Trial, series: str, n: int, k: int, m: int, precision: str) -> Iterator[Row]:
    import torch
    import torch.distributed as dist

    from benchloom.tasks.hardware.checks import check
    from benchloom.tasks.hardware.exchanges import all_gather
    from benchloom.tasks.hardware.precision import use_precision
    from benchloom.tasks.hardware.timing import flops_peak, time_kernel

    dtype, summed = use_precision(precision, trial.device), series == "all-reduce"
    a, b, part = (torch.randn(shape, dtype=dtype, device=trial.device) for shape in ((n, k), (k, m), (n, m)))
    whole = part if summed else part.new_empty(trial.world_size * n, m)

    def multiply_and_share() -> None:
        torch.mm(a, b, out=part)
        if summed:
            dist.all_reduce(part)
        else:
            all_gather(whole, part)

    yield from time_kernel(trial, multiply_and_share, joint=True, series=series, flops=2 * n * k * m)
    first_rows = torch.zeros(trial.world_size, m, dtype=torch.float64)
    first_rows[trial.rank] = (a[0].double() @ b.double()).cpu()
    dist.all_reduce(first_rows)
    check(whole[::n].cpu(), first_rows.sum(0) if summed else first_rows, precision, f"the product with {series}")
    yield from flops_peak(trial, precision, series)


KIND = Kind(ShardingMatmul, sharding_matmul)
