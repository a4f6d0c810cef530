"""torch's own optimizers, at their defaults but for the learning rate."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.rounding import CompiledAdamW, RoundedOptimizer

OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adafactor": torch.optim.Adafactor,
    "sgd": torch.optim.SGD,  # The fused one cannot take shards.
    "muon": partial(torch.optim.Muon, adjust_lr_fn="match_rms_adamw"),
}


def make_optimizers(model: Any, config: Train) -> list[Any]:
    """Return the optimizers that together update the model. Each has at least `step`, `zero_grad` and `state`."""
    trained = [each for each in model.parameters() if each.requires_grad]
    shares = _split_for_muon(model, trained) if config.optimizer == "muon" else {config.optimizer: trained}
    return [_make(name, alike, config) for name, weights in shares.items() for alike in _split_by_type(weights)]


def _make(name: str, weights: list[Tensor], config: Train) -> Optimizer | RoundedOptimizer | CompiledAdamW:
    make = partial(OPTIMIZERS[name], lr=config.learning_rate)
    if config.weight_precision == "float32" or weights[0].dtype == torch.float32:
        return make(weights)
    if name == "adamw" and config.compile and all(weight.is_contiguous() for weight in weights):
        return CompiledAdamW(weights, config.learning_rate, config.seed)
    return RoundedOptimizer(make, weights, config.seed)


def _split_by_type(weights: list[Tensor]) -> list[list[Tensor]]:
    """Some models keep a few weights in float32 whatever is asked for. Those must not be rounded."""
    types = dict.fromkeys(weight.dtype for weight in weights)
    return [[weight for weight in weights if weight.dtype == each] for each in types]


def _split_for_muon(model: Any, trained: list[Tensor]) -> dict[str, list[Tensor]]:
    """Muon is for the hidden matrices. AdamW takes the rest: embeddings, the head, norms, biases and convolutions."""
    ends = [model.get_output_embeddings(), *(each for each in model.modules() if isinstance(each, torch.nn.Embedding))]
    outer = {weight for module in filter(None, ends) for weight in module.parameters()}
    return {
        "muon": [each for each in trained if each.ndim == 2 and each not in outer],
        "adamw": [each for each in trained if each.ndim != 2 or each in outer],
    }
