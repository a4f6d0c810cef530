"""Proves on the model itself that the samples of a pack do not see each other."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from benchloom._core.errors import InputError
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.packs import pack_batch
from benchloom.tasks.kinds.train.precision import autocast, compute_type, weight_type
from benchloom.tasks.models.batch import TokenRow

_SAMPLE = [11, 12, 13, 14]
_NEIGHBOURS = [3, 4, 5, 6, 7, 8], [15, 16, 17, 18, 19, 20]
# Rounding alone moves logits by far less than these shares of their spread.
_TOLERANCE = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 2e-2}
_MOVED = 0.1  # At another place in the pack, half precision adds up in another order, and a deep model magnifies that.


def isolate_samples(model: Any, config: Train, choices: list[str]) -> str:
    """Leave the model with the first of these attentions that passes. It must be in eval mode."""
    own = model.config._attn_implementation
    if not choices:
        raise InputError(f"{config.model} cannot take attention: varlen. Remove attention.")
    matmul = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        alone = _logits(model, [_SAMPLE], nullcontext()) if _has_float32(config, own) else None
        for attention in choices:
            model.set_attn_implementation(attention)
            if _isolated(model, config, alone):
                return str(model.config._attn_implementation)
    finally:
        torch.set_float32_matmul_precision(matmul)
    raise InputError(
        f"In {config.model}, packed samples see each other, or their place in the pack. Set batching: padded."
    )


def _has_float32(config: Train, attention: str) -> bool:
    """Whether the model can compute in float32, which comparing packed with unpacked logits needs.

    FSDP gathers weights at the step's precision.
    """
    weights = compute_type(config) if config.strategy == "fsdp" else weight_type(config)
    return weights == torch.float32 and not attention.startswith("flash")


def _isolated(model: Any, config: Train, alone: torch.Tensor | None) -> bool:
    """Whether a sample's logits ignore its neighbour, and equal the logits that it has `alone`.

    Without those, they must be close to its logits as a pack's first sample.
    """
    first, second = (_logits(model, [each, _SAMPLE], autocast(config, model.device)) for each in _NEIGHBOURS)
    if _differ(first, second, _TOLERANCE[compute_type(config)]):
        return False
    if alone is None:
        return not _differ(first, _logits(model, [_SAMPLE, _NEIGHBOURS[0]], autocast(config, model.device)), _MOVED)
    return not _differ(_logits(model, [_NEIGHBOURS[0], _SAMPLE], nullcontext()), alone, _TOLERANCE[torch.float32])


@torch.no_grad()
def _logits(model: Any, samples: list[list[int]], precision: AbstractContextManager[Any]) -> torch.Tensor:
    """The logits of `_SAMPLE` in a pack of `samples`, which is built as for a real step."""
    tokens = np.concatenate(samples) % model.config.get_text_config().vocab_size
    batch = pack_batch([TokenRow(tokens, tokens, list(map(len, samples)))], model.config._attn_implementation)
    batch.move(model.device)
    with precision:
        logits: torch.Tensor = model(**batch.inputs).logits[0].split(list(map(len, samples)))[samples.index(_SAMPLE)]
    return logits.float() - logits.float().mean(dim=-1, keepdim=True)


def _differ(first: torch.Tensor, second: torch.Tensor, tolerance: float) -> bool:
    return bool((first - second).norm() > tolerance * second.norm())
