"""Chooses how a batch's loss is computed, and proves on the model itself that the chunked one is the same."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchloom._core.errors import InputError
from benchloom.tasks.kinds.train.chunked_loss import ChunkedLoss, Squash
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.precision import autocast
from benchloom.tasks.models.batch import IGNORE, Batch, TokenRow
from benchloom.tasks.models.memory import is_out_of_memory
from benchloom.tasks.models.text import next_tokens

Loss = Callable[[Any, Batch, Tensor], Tensor]

_SAMPLE = np.arange(11, 19)
_TINY, _HUGE = 2.0**-14, 2.0**40


def standard_loss(model: Any, batch: Batch, _: Tensor) -> Tensor:
    loss: Tensor = model(**batch.inputs).loss
    return loss


@torch.no_grad()
def apply_loss(model: Any, config: Train) -> Loss:
    """Return the step's loss function, after checking a chunked one on the model. The model must be in eval mode."""
    if config.loss == "standard":
        return standard_loss
    refusal = f"{config.model} ({type(model).__name__.removeprefix('FSDP')}) cannot take loss: chunked"
    if type(head := model.get_output_embeddings()) is not torch.nn.Linear:
        raise InputError(f"{refusal}, which needs a plain linear head, with no adapter on it. Remove loss.")
    tokens = _SAMPLE % head.out_features
    batch = next_tokens([TokenRow(tokens, np.where(_SAMPLE % 3, tokens, IGNORE), [len(tokens)])], model.config)
    batch.move(model.device)
    with autocast(config, model.device):
        if squash := _squash(model, batch):
            gain = torch.ones((), device=model.device)
            expected, chunked = (
                standard_loss(model, batch, gain),
                ChunkedLoss(model, squash, compiled=bool(config.compile)),
            )
            if _agrees(lambda: chunked(model, batch, gain), expected, config):
                return chunked
    raise InputError(
        f"{refusal}: its loss is not the cross-entropy of its head's scaled or capped logits. Remove loss."
    )


def _squash(model: Any, batch: Batch) -> Squash | None:
    """Find out how the model transforms its logits, by planting known values as the head's output."""

    def logits_for(values: Tensor) -> Tensor:
        with model.get_output_embeddings().register_forward_hook(lambda _, __, out: values.expand(out.shape).clone()):
            return model(input_ids=batch.inputs["input_ids"]).logits[0, 0].float()  # type: ignore[no-any-return]

    ramp = torch.linspace(-60, 60, model.get_output_embeddings().out_features, device=model.device)
    tiny, huge = (logits_for(torch.full_like(ramp, value))[0].item() for value in (_TINY, _HUGE))
    squash = Squash(tiny / _TINY, huge if huge < _HUGE * tiny / _TINY / 2 else None)
    actual = logits_for(ramp)
    return squash if actual.shape == ramp.shape and torch.allclose(actual, squash.apply(ramp), 1e-4, 1e-4) else None


def _agrees(chunked: Callable[[], Tensor], expected: Tensor, config: Train) -> bool:
    try:
        return torch.allclose(chunked(), expected.float(), rtol=1e-5 if config.precision == "float32" else 1e-2)
    except (RuntimeError, ValueError, IndexError) as error:
        if is_out_of_memory(error):
            raise
        return False  # It computes its loss from the logits by itself, and got none.
