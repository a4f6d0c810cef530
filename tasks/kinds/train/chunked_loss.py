"""`loss: chunked`: the head and its loss take a few targets at a time, so the logits of a batch never all exist."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchloom.tasks.models.batch import IGNORE, Batch

# Fewer would leave a GPU's products inefficient. A CPU is faster with logits that its allocator can reuse.
_MOST_ROWS = {"cuda": 4096, "cpu": 256}


class Squash(NamedTuple):
    """What a model does to its head's output: scales it, and perhaps caps it softly."""

    scale: float = 1.0
    cap: float | None = None

    def apply(self, logits: Tensor) -> Tensor:
        scaled = logits if self.scale == 1 else logits * self.scale
        return scaled if self.cap is None else (scaled / self.cap).tanh() * self.cap


class ChunkedLoss:
    """Takes the place of a causal model's `loss_function`, so that the model still adds any other terms."""

    def __init__(self, model: Any, squash: Squash, *, compiled: bool) -> None:
        self.head, self.squash = model.get_output_embeddings(), squash
        self.of_chunk: Callable[..., Any] = torch.compile(_of_chunk, dynamic=True) if compiled else _of_chunk
        self._hidden: list[Tensor] = []
        self.head.register_forward_pre_hook(self._take_hidden)
        model.loss_function = self._loss

    def __call__(self, model: Any, batch: Batch, gain: Tensor) -> Tensor:
        """Compute the batch's loss.

        The backward pass will multiply it by about `gain`, which keeps float16 gradients in range.
        """
        self._targets, self._gain = batch.weight, gain
        loss: Tensor = model(**batch.inputs).loss
        return loss

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _take_hidden(self, _: Any, inputs: tuple[Tensor]) -> Tensor:
        """Keep the hidden states, and pass none of them on to the head, so that it computes no logits."""
        self._hidden = [inputs[0]]
        return inputs[0].detach()[:, :0]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _loss(self, logits: Tensor, labels: Tensor, *_: Any, **__: Any) -> Tensor:
        wanted = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORE).flatten()
        rows = torch.argsort(wanted == IGNORE, stable=True)[: self._targets]  # `nonzero` would wait for the device.
        hidden = self._hidden.pop().flatten(0, 1).index_select(0, rows).to(logits.dtype)
        if not torch.is_grad_enabled():
            return self._without_gradients(hidden, wanted[rows])
        operands = hidden, self.head.weight, self.head.bias, wanted[rows], self._gain, self
        return _Head.apply(*operands)  # type: ignore[no-any-return, no-untyped-call]

    def _without_gradients(self, hidden: Tensor, labels: Tensor) -> Tensor:
        size, total = _MOST_ROWS[hidden.device.type], hidden.new_zeros((), dtype=torch.float32)
        for rows, wanted in zip(hidden.split(size), labels.split(size), strict=True):
            logits = torch.nn.functional.linear(rows, self.head.weight, self.head.bias)
            total += torch.nn.functional.cross_entropy(self.squash.apply(logits.float()), wanted, reduction="sum")
        return total / max(1, len(labels))


class _Head(torch.autograd.Function):
    """The head and its loss. The forward pass also computes the gradients, while it has each chunk's logits."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, gain: Tensor, loss: ChunkedLoss
    ) -> Tensor:
        targets, low = max(1, len(labels)), weight.to(hidden.dtype)
        # Fewer targets never make a larger chunk, so the batch with the most is the worst for memory.
        size = min(math.ceil(targets / 2), _MOST_ROWS[hidden.device.type])
        by_hidden = torch.empty_like(hidden)
        by_weight = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        by_bias = torch.zeros_like(bias) if bias is not None and ctx.needs_input_grad[2] else None
        total, factor = hidden.new_zeros((), dtype=torch.float32), gain * loss.squash.scale / targets
        pieces = (each.split(size) for each in (hidden, labels[:, None], by_hidden))
        for rows, wanted, by_rows in zip(*pieces, strict=True):
            of_chunk = loss.of_chunk if len(rows) > 1 else _of_chunk  # Such a size would be compiled anew.
            nats, by_logits = of_chunk(torch.nn.functional.linear(rows, low, bias), wanted.clone(), factor, loss.squash)
            total += nats
            torch.mm(by_logits, low, out=by_rows)
            if by_weight is not None and by_weight.dtype == rows.dtype:
                by_weight.addmm_(by_logits.T, rows)
            elif by_weight is not None:
                by_weight += by_logits.T @ rows
            if by_bias is not None:
                by_bias += by_logits.sum(0)
            del by_logits
        ctx.gradients, ctx.gain = (by_hidden, by_weight, by_bias), gain
        return total / targets

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None
        return *(None if each is None else each.mul_(outer / ctx.gain) for each in gradients), None, None, None


def _of_chunk(logits: Tensor, labels: Tensor, factor: Tensor, squash: Squash) -> tuple[Tensor, Tensor]:
    """The summed cross-entropy, and `factor` times its gradient by the scaled logits."""
    squashed = squash.apply(logits.float())
    log_chances = squashed.log_softmax(1)
    of_labels = log_chances.gather(1, labels)
    gradient = log_chances.exp_().mul_(factor).to(logits.dtype)
    gradient.scatter_(1, labels, (of_labels.expm1() * factor).to(logits.dtype))
    if squash.cap is not None:
        gradient *= 1 - (squashed / squash.cap).square()
    return -of_labels.sum(), gradient
