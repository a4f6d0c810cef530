"""The `burn` kind: a sustained load, under which a weak device slows down or computes wrongly."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

from pydantic import model_validator

from benchloom._core.errors import WrongResultError
from benchloom._core.kinds import Kind
from benchloom._core.metric_names import FLOPS, TIMES
from benchloom._core.peaks import Precision
from benchloom._core.rows import Iteration, Row
from benchloom._core.step import Count, Seconds, TimedStep
from benchloom._core.summary_table import WITH_TIME
from benchloom._core.trial import Trial

_SIZE = {"cpu": 512, "cuda": 8192}
_PRECISION = {"cpu": "float32", "cuda": "float16"}
_PRODUCTS = 8


class Burn(TimedStep):
    reports = (*TIMES, *FLOPS)
    measures_hardware = True
    summary_table = WITH_TIME

    duration: Seconds | None = 60
    size: Count | None = None
    precision: Precision | None = None

    @property
    def lockstep_obstacle(self) -> str | None:
        return "its load must not be interrupted"

    @model_validator(mode="before")
    @classmethod
    def _iterations_replace_the_default(cls, keys: Any) -> Any:
        return {"duration": None, **keys} if "iterations" in keys else keys


def burn(trial: Trial, config: Burn) -> Iterator[Row]:
    """Repeat one product. The first result must match float64's, and every other the first, bit for bit."""
    import torch

    from benchloom.tasks.hardware.checks import check_product
    from benchloom.tasks.hardware.products import square_product
    from benchloom.tasks.hardware.timing import flops_peak, time_block

    size, precision = config.size or _SIZE[trial.device.type], config.precision or _PRECISION[trial.device.type]
    a, b, first, multiply = square_product(size, precision, trial.device)
    multiply(out=first)
    check_product(first, a, b, precision, f"the first {precision} product")
    results = [torch.empty_like(first) for _ in range(_PRODUCTS)]
    places = cycle(results)
    for iteration, warmup in enumerate(trial.schedule()):
        seconds = time_block(trial, lambda: multiply(out=next(places)), _PRODUCTS)
        yield Iteration(seconds, warmup=warmup, flops=_PRODUCTS * 2 * size**3)
        if not all(torch.equal(result, first) for result in results):
            wrong = sum(int((result != first).sum()) for result in results)
            raise WrongResultError(
                f"Wrong result on {trial.device}: {wrong} value(s) changed in iteration {iteration}."
            )
    yield from flops_peak(trial, precision, "")


KIND = Kind(Burn, burn)
