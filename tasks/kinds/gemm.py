"""The `gemm` kind: square matrix products."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal, get_args

from pydantic import Field

from benchloom._core.kinds import Kind
from benchloom._core.metric_names import FLOPS, TIMES
from benchloom._core.peaks import Precision
from benchloom._core.rows import Row
from benchloom._core.step import Count, TimedStep
from benchloom._core.summary_table import WITH_TIME
from benchloom._core.trial import Trial

_SIZES = {"cpu": [512, 1024], "cuda": [4096, 8192]}


class Gemm(TimedStep):
    reports = (*TIMES, *FLOPS)
    measures_hardware = True
    summary_table = WITH_TIME

    sizes: Annotated[list[Count], Field(min_length=1)] | None = None
    precision: Literal[Precision, "all"] = "float32"


def gemm(trial: Trial, config: Gemm) -> Iterator[Row]:
    """Time one product per size and precision, and check the last result of each."""
    from benchloom.tasks.hardware.checks import check_product
    from benchloom.tasks.hardware.precision import has_precision
    from benchloom.tasks.hardware.products import square_product
    from benchloom.tasks.hardware.timing import flops_peak, time_kernel

    every = config.precision == "all"
    for precision in (
        [each for each in get_args(Precision) if has_precision(each, trial.device)] if every else [config.precision]
    ):
        for size in dict.fromkeys(config.sizes or _SIZES[trial.device.type]):
            a, b, out, multiply = square_product(size, precision, trial.device)
            series = f"{precision}/{size}" if every else str(size)
            yield from time_kernel(trial, partial(multiply, out=out), series=series, flops=2 * size**3)
            check_product(out, a, b, precision, f"the {precision} product of size {size}")
            yield from flops_peak(trial, precision, series)


KIND = Kind(Gemm, gemm)
