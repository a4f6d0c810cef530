"""The `gemm` kind: square matrix products."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from benchloom.tasks.rows import Iteration
from benchloom.tasks.step import Count, TimedStep
from benchloom.tasks.trial import Trial

_SIZES = {"cpu": [512, 1024], "cuda": [4096, 8192]}


class Gemm(TimedStep):
    sizes: Annotated[list[Count], Field(min_length=1)] | None = None
    precision: Literal["float64", "float32", "tf32", "bfloat16", "float16"] = "float32"


def gemm(trial: Trial, config: Gemm) -> Iterator[Iteration]:
    """Time one product per size, on random data: zeros run faster, and would flatter the figure."""
    import torch

    from benchloom.tasks.precision import use_precision

    dtype = use_precision(config.precision, trial.device)
    for size in config.sizes or _SIZES[trial.device.type]:
        a, b, product = torch.randn(3, size, size, dtype=dtype, device=trial.device)
        if trial.world_size > 1:  # Work may be added up over ranks only if they do it at the same time.
            torch.distributed.barrier()
        yield from trial.measure(partial(torch.mm, a, b, out=product), series=str(size), flops=2 * size**3)
