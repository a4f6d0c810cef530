"""The `overlap` kind: computation beside communication."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from statistics import fmean, stdev
from typing import Annotated

from pydantic import Field

from benchloom._core.kinds import Kind
from benchloom._core.metric_names import TIMES
from benchloom._core.rows import Flag, Iteration, Metric, Rerun, Row
from benchloom._core.step import Count, TimedStep
from benchloom._core.summary_table import SummaryTable
from benchloom._core.trial import Trial

_SIZE = {"cpu": 384, "cuda": 4096}
_SIZE_BYTES = {"cpu": 2**21, "cuda": 2**28}
_SENDING, _KERNELS = "all-reduce/alone", ("mul", "matmul")
_FEWEST_ROUNDS, _WIDEST_MARGIN = 5, 0.25


class Overlap(TimedStep):
    reports = (*TIMES, "hidden_share")
    measures_hardware = True
    summary_table = SummaryTable(columns={"median_seconds": "time", "hidden_share": "hidden"})

    size: Count | None = None
    size_bytes: Annotated[int, Field(ge=4)] | None = None


def overlap(trial: Trial, config: Overlap) -> Iterator[Row]:
    """Time an all-reduce alone, each kernel alone, and the two together.

    The series take turns, so that a change in the machine's speed affects them alike.
    """
    import torch

    from benchloom._core.meeting import from_all_ranks
    from benchloom.tasks.hardware.exchanges import need_peers
    from benchloom.tasks.hardware.timing import time_kernel

    need_peers(trial)
    size = config.size or _SIZE[trial.device.type]
    a, b, out = (torch.randn(size, size, device=trial.device) for _ in range(3))
    message = torch.zeros((config.size_bytes or _SIZE_BYTES[trial.device.type]) // 4, device=trial.device)
    send = partial(torch.distributed.all_reduce, message)

    def beside(kernel: Callable[[], object]) -> None:
        sending = send(async_op=True)
        kernel()
        sending.wait()

    kernels: dict[str, Callable[[], object]] = {_SENDING: send}
    for name in _KERNELS:
        kernels[f"{name}/alone"] = partial(getattr(torch, name), a, b, out=out)
        kernels[name] = partial(beside, kernels[f"{name}/alone"])
    seconds: dict[str, list[float]] = {series: [] for series in kernels}
    timers = (time_kernel(trial, kernel, joint=True, series=series) for series, kernel in kernels.items())
    for row in chain.from_iterable(zip(*timers, strict=False)):  # With a duration, the first to end ends them all.
        yield row
        if isinstance(row, Iteration) and not row.warmup:
            seconds[row.series].append(row.seconds)
    ranks = from_all_ranks(seconds)
    if trial.rank == 0:
        yield from _shares(ranks)
    if config.profile:  # One series after another, so that each row follows its own iteration.
        yield Rerun(
            lambda further: chain(*(time_kernel(further, kernels[name], joint=True, series=name) for name in kernels))
        )


def _shares(ranks: list[dict[str, list[float]]]) -> Iterator[Row]:
    slowest = {series: [*map(max, zip(*(rank[series] for rank in ranks), strict=True))] for series in ranks[0]}
    for name in _KERNELS:
        share = hidden_share(slowest[_SENDING], slowest[f"{name}/alone"], slowest[name])
        yield Flag("overlap-unknown") if share is None else Metric("hidden_share", share, series=name, reduce_op="avg")


def hidden_share(sent: list[float], computed: list[float], together: list[float]) -> float | None:
    """The time that running together saves, as a share of the shorter part's, from each round's three times.

    It is None unless the rounds settle it. Beside a short part, the noise of a long one could give any share at all.
    """
    if len(together) < _FEWEST_ROUNDS:
        return None
    shorter = min(fmean(sent), fmean(computed))
    shares = [(first + second - both) / shorter for first, second, both in zip(sent, computed, together, strict=True)]
    share, margin = fmean(shares), 3 * stdev(shares) / len(shares) ** 0.5
    # No more than the shorter part can be hidden. A share beyond that shows that the parts ran slower alone.
    return min(share, 1) if margin <= _WIDEST_MARGIN and share <= 1 + _WIDEST_MARGIN else None


KIND = Kind(Overlap, overlap)
