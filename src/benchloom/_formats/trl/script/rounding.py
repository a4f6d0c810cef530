"""AdamW for bfloat16 weights. torch's own would lose every update that is below 0.2% of its weight.

Each update is worked out in float32. The weights and the state are then rounded up or down at random, in proportion to
the distances, so that they are right on average.
"""

from typing import Any

import torch
from torch import Tensor

_CUT = 2**16  # A bfloat16 is a float32 without its low 16 bits.
_PART = 2**24  # How many values of a weight are held in float32 at a time.


def rounded_adamw(args: Any, compiled: bool) -> tuple[Any, dict[str, Any]]:
    """The Trainer's `optimizer_cls_and_kwargs`."""
    settings = {"lr": args.learning_rate, "betas": (args.adam_beta1, args.adam_beta2), "eps": args.adam_epsilon}
    return RoundedAdamW, settings | {"seed": args.seed, "compiled": compiled}


class RoundedAdamW(torch.optim.Optimizer):
    def __init__(self, weights: Any, seed: int, compiled: bool, **settings: Any) -> None:
        super().__init__(weights, settings | {"steps": 0})
        self._seed, self._update = seed, torch.compile(_update, dynamic=True) if compiled else _update

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                group["steps"] += 1
                self._step(weights, group)

    def _step(self, weights: list[Any], group: dict[str, Any]) -> None:
        device, rate, steps = weights[0].device, group["lr"], group["steps"]
        first, second = (1 - beta**steps for beta in group["betas"])
        factors = torch.tensor([1 - rate * group["weight_decay"], rate / first, 1 / second], device=device)
        generator = torch.Generator(device).manual_seed(self._seed + steps)  # Replicas round alike, and stay equal.
        for weight in weights:
            if not (state := self.state[weight]):
                state.update(mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
            tensors = weight, state["mean"], state["square"], weight.grad.contiguous()
            for *kept, gradient in zip(*map(_parts, tensors), strict=True):
                noise = torch.randint(_CUT, gradient.shape, generator=generator, dtype=torch.int32, device=device)
                self._update(kept, gradient, noise, factors, group["betas"], group["eps"])


def _parts(tensor: Any) -> list[Tensor]:
    own = tensor.to_local() if hasattr(tensor, "to_local") else tensor  # Under FSDP, this rank's shard.
    return [part.detach() for part in own.view(-1).split(_PART)]


def _update(
    kept: list[Tensor], gradient: Tensor, noise: Tensor, factors: Tensor, betas: tuple[float, float], epsilon: float
) -> None:
    (decay, step_size, correction), gradient = factors, gradient.float()
    mean = kept[1].float().lerp(gradient, 1 - betas[0])
    square = kept[2].float().lerp(gradient.square(), 1 - betas[1])
    weight = kept[0].float() * decay - step_size * mean / ((square * correction).sqrt() + epsilon)
    for tensor, values in zip(kept, (weight, mean, square), strict=True):
        rounded = ((values.view(torch.int32) + noise) & -_CUT).view(torch.float32)
        tensor.copy_(torch.where(values.isfinite(), rounded, values) if tensor.dtype == torch.bfloat16 else values)
