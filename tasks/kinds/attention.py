"""The `attention` kind: torch's scaled dot product attention, forward and backward."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from benchloom._core.kinds import Kind
from benchloom._core.metric_names import FLOPS, TIMES
from benchloom._core.rows import Row
from benchloom._core.step import Count, TimedStep
from benchloom._core.summary_table import WITH_TIME
from benchloom._core.trial import Trial

if TYPE_CHECKING:
    from torch import Tensor

_LENGTHS = {"cpu": [256], "cuda": [2048, 8192]}
_PRECISION = {"cpu": "float32", "cuda": "float16"}
_QUERIES_CHECKED = 64


class Attention(TimedStep):
    reports = (*TIMES, *FLOPS, "tokens_per_second")
    measures_hardware = True
    summary_table = WITH_TIME

    lengths: Annotated[list[Count], Field(min_length=1)] | None = None
    batch_size: Count = 2
    heads: Count = 16
    head_size: Count = 128
    causal: bool = True
    precision: Literal["float32", "bfloat16", "float16"] | None = None


def attention(trial: Trial, config: Attention) -> Iterator[Row]:
    """Time attention for each length.

    Operations are counted as FlashAttention does: half for a causal mask, and 2.5 times as many backward.
    """
    import torch
    from torch.nn.functional import scaled_dot_product_attention

    from benchloom.tasks.hardware.checks import check
    from benchloom.tasks.hardware.precision import use_precision
    from benchloom.tasks.hardware.timing import flops_peak, time_kernel

    precision = config.precision or _PRECISION[trial.device.type]
    dtype = use_precision(precision, trial.device)
    for length in dict.fromkeys(config.lengths or _LENGTHS[trial.device.type]):
        shape = config.batch_size, config.heads, length, config.head_size
        q, k, v = (torch.randn(shape, dtype=dtype, device=trial.device, requires_grad=True) for _ in range(3))
        forward = partial(scaled_dot_product_attention, q, k, v, is_causal=config.causal)
        out = forward()
        backward = partial(torch.autograd.grad, out, (q, k, v), torch.randn_like(out), retain_graph=True)
        flops = 4 * q.numel() * length / (2 if config.causal else 1)
        for series, kernel, work in (
            (f"forward/{length}", forward, flops),
            (f"backward/{length}", backward, 2.5 * flops),
        ):
            yield from time_kernel(trial, kernel, series=series, flops=work, tokens=config.batch_size * length)
            yield from flops_peak(trial, precision, series)
        expected = _last_queries(*(each[-1, -1].detach().double() for each in (q, k, v)), causal=config.causal)
        check(out.detach()[-1, -1, -_QUERIES_CHECKED:], expected, precision, f"attention at length {length}")


def _last_queries(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    scores: Tensor = q[-_QUERIES_CHECKED:] @ k.T / q.shape[-1] ** 0.5
    if causal:
        scores += scores.new_full(scores.shape, -float("inf")).triu(1 + len(k) - len(scores))
    return scores.softmax(-1) @ v


KIND = Kind(Attention, attention)
