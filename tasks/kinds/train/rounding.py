"""Updates of bfloat16 weights, which are worked out in float32 and rounded stochastically.

Rounded to the nearest value, an update below 0.2% of its weight would be lost, and so would the slow decay of AdamW's
second moment. Rounded up or down at random, in proportion to the distances, each is right on average.
"""

import math
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer

_CUT = 2**16  # A bfloat16 is a float32 without its low 16 bits.
_NOISE_LENGTH = 2**21
_GROUP_SIZE = {"cpu": 2**20, "cuda": 2**25}  # How many weights are held in float32 at a time.
_BETAS, _EPSILON, _WEIGHT_DECAY = (0.9, 0.999), 1e-8, 0.01  # The defaults of torch's AdamW.


def round_in_place(values: Tensor, noise: Tensor) -> Tensor:
    """Round float32 values to those of bfloat16. `noise` has a uniform 16-bit number for each."""
    # With noise added, the bits of CUDA's NaN would overflow to zero.
    values.nan_to_num_(math.inf, math.inf, -math.inf)
    values.view(torch.int32).add_(noise).bitwise_and_(-_CUT)
    return values


class Noise:
    """A table of random numbers that is read from a new place each time, which costs far less than drawing them.

    It depends only on the seed, so the replicas of DDP round alike and stay equal.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        generator, self._places = torch.Generator().manual_seed(seed), random.Random(seed)
        self.table = torch.randint(_CUT, (2 * _NOISE_LENGTH,), generator=generator, dtype=torch.int32).to(device)

    def place(self) -> int:
        return self._places.randrange(2, _NOISE_LENGTH)  # The compiler would make a graph of its own for 0 and for 1.

    def round(self, values: Tensor) -> None:
        for part in values.split(_NOISE_LENGTH):
            round_in_place(part, self.table.narrow(0, self.place(), len(part)))


class RoundedOptimizer:
    """Runs one of torch's optimizers on float32 copies of a few weights at a time. Its state is kept in bfloat16."""

    def __init__(self, make: Callable[[list[Tensor]], Optimizer], weights: list[Tensor], seed: int) -> None:
        self._optimizer, self._noise = make(weights), Noise(seed, weights[0].device)
        self.state: dict[Tensor, dict[str, Tensor]] = {weight: {} for weight in weights}

    @torch.no_grad()
    def step(self) -> None:
        for group in _groups([weight for weight in self.state if weight.grad is not None]):
            self._update(group)

    def zero_grad(self) -> None:
        for weight in self.state:
            weight.grad = None

    def _update(self, weights: list[Any]) -> None:
        kept = [*weights, *(each for weight in weights for each in _moments(self.state[weight]).values())]
        flat, wide = _widen(kept)
        _, gradients = _widen([weight.grad for weight in weights])
        for weight in weights:
            state = self.state[weight]
            wide[weight].grad = gradients[weight.grad]
            self._optimizer.state[wide[weight]] = state | {name: wide[each] for name, each in _moments(state).items()}
        self._optimizer.param_groups[0]["params"] = [wide[weight] for weight in weights]
        self._optimizer.step()
        self._noise.round(flat)
        torch._foreach_copy_(list(map(_local, kept)), list(map(_local, wide.values())))
        for weight in weights:
            state = self._optimizer.state.pop(wide[weight])
            if not self.state[weight]:  # The optimizer makes a weight's state in its first step.
                self.state[weight] = state | {name: each.bfloat16() for name, each in _moments(state).items()}
        self._optimizer.param_groups[0]["params"] = []


class CompiledAdamW:
    """Does what `RoundedOptimizer` does with AdamW, in one kernel for each weight and with no float32 copies."""

    def __init__(self, weights: list[Tensor], rate: float, seed: int) -> None:
        self._rate, self._steps, self._noise = rate, 0, Noise(seed, weights[0].device)
        self._states: dict[Tensor, list[Tensor]] = {weight: [] for weight in weights}
        self._kernel = torch.compile(_adamw, dynamic=True, fullgraph=True)

    @property
    def state(self) -> dict[Tensor, dict[str, Tensor]]:
        """Each weight's moments, in its own shape and under torch's names."""
        return {
            weight: {
                name: _sharded_like(weight, moment.view(_local(weight).shape))
                for name, moment in zip(("exp_avg", "exp_avg_sq"), moments, strict=False)
            }
            for weight, moments in self._states.items()
        }

    @torch.no_grad()
    def step(self) -> None:
        self._steps += 1
        first, second = (1 - beta**self._steps for beta in _BETAS)
        factors = torch.tensor([1 - self._rate * _WEIGHT_DECAY, self._rate / first, 1 / second])
        factors = factors.to(self._noise.table.device, non_blocking=True)
        for weight, moments in self._states.items():
            if weight.grad is None or not len(values := _local(weight).view(-1).detach()):
                continue
            moments[:] = moments or [torch.zeros_like(values), torch.zeros_like(values)]
            gradient = _local(weight.grad).reshape(-1).detach()
            self._kernel(values, gradient, moments, factors, self._noise.table, self._noise.place())

    def zero_grad(self) -> None:
        for weight in self._states:
            weight.grad = None


def _adamw(weight: Tensor, gradient: Tensor, moments: list[Tensor], factors: Tensor, table: Tensor, place: int) -> None:
    (decay, step_size, correction), gradient = factors, gradient.float()
    mean = moments[0].float().lerp(gradient, 1 - _BETAS[0])
    square = moments[1].float().lerp(gradient.square(), 1 - _BETAS[1])
    updated = weight.float() * decay - step_size * mean / ((square * correction).sqrt() + _EPSILON)
    noise = table[(torch.arange(len(weight), device=weight.device) + place) & (_NOISE_LENGTH - 1)]
    for kept, values in zip((weight, *moments), (updated, mean, square), strict=True):
        kept.copy_(round_in_place(values, noise))


def _groups(weights: list[Tensor]) -> Iterator[list[Tensor]]:
    """Yield the weights in order, in groups of a bounded size. A larger weight is a group by itself."""
    group: list[Tensor] = []
    size = 0
    for weight in weights:
        if group and size + weight.numel() > _GROUP_SIZE[weight.device.type]:
            yield group
            group, size = [], 0
        group.append(weight)
        size += weight.numel()
    if group:
        yield group


def _moments(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return a weight's state without the count of steps, which must stay exact."""
    return {name: each for name, each in state.items() if name != "step"}


def _widen(tensors: list[Tensor]) -> tuple[Tensor, dict[Tensor, Tensor]]:
    """Copy the tensors into one float32 array. Return it, and each tensor's view of it, sharded as that tensor is."""
    shards = list(map(_local, tensors))
    sizes = [shard.numel() for shard in shards]
    flat = shards[0].new_empty(sum(sizes), dtype=torch.float32)
    views = [part.view(shard.shape) for part, shard in zip(flat.split(sizes), shards, strict=True)]
    torch._foreach_copy_(views, shards)
    return flat, {tensor: _sharded_like(tensor, view) for tensor, view in zip(tensors, views, strict=True)}


def _local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _sharded_like(tensor: Tensor, shard: Tensor) -> Tensor:
    if not isinstance(tensor, DTensor):
        return shard
    return DTensor.from_local(shard, tensor.device_mesh, tensor.placements, shape=tensor.shape, stride=tensor.stride())
