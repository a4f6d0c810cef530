"""Counts what a model is really given, which the Trainer only estimates from its settings."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from benchloom._callback.samples import BOUNDARIES, find_samples, text_shape
from benchloom.tasks.models.batch import IGNORE


@dataclass
class _Pass:
    """The tensors of one forward pass. They are read after the step, since reading one waits for the GPU."""

    rows: int | None
    shape: tuple[int, ...] | None  # Of its tokens, if it is a pass over text.
    inputs: dict[str, Any]
    loss: Tensor | None
    call: dict[str, Any] | None  # All its keywords, if they are enough to make the pass again.
    trains: bool = False  # Whether a gradient has come back to one of its outputs.
    trains_on_loss: bool = False

    def watch(self, outputs: list[Tensor], loss: Tensor | None) -> None:
        for output in outputs:
            if output.requires_grad:
                output.register_hook(partial(self._reached, output is loss))

    def _reached(self, is_loss: bool, _: Tensor) -> None:
        self.trains = True
        self.trains_on_loss |= is_loss


class PassCounter:
    """Counts the forward passes that train, from `start` until `finish`.

    A pass trains if a gradient flows back through it, which is not so for a reference model or for generation.
    The model's loss counts only if it is what is trained on. With `rebuilds_loss`, the trainer is known to work out
    that same loss by itself, from other outputs.
    """

    _KEPT = ("input_ids", "attention_mask", *BOUNDARIES, "labels", "shift_labels", "num_items_in_batch")

    def __init__(self, model: torch.nn.Module, *, rebuilds_loss: bool = False) -> None:
        self._rebuilds_loss = rebuilds_loss
        inner = next((module for module in model.modules() if isinstance(module, PreTrainedModel)), None)
        self._seq2seq = bool(inner and inner.config.is_encoder_decoder)
        self._causal = bool(inner and inner.can_generate() and not self._seq2seq)
        self._pad_token = getattr(inner.config.get_text_config(), "pad_token_id", None) if inner else None
        self._passes: list[_Pass] = []
        # Traced, the hook would be compiled into the model's graph.
        self._hook = model.register_forward_hook(torch.compiler.disable(self._note), with_kwargs=True)

    def start(self) -> None:
        self._passes = []

    def finish(self) -> dict[str, Any]:
        """Return the step's work and loss as keywords of `Iteration`. A count that some pass lacks is left out."""
        self._passes = [each for each in self._passes if each.trains]
        counts = [self._count(each) for each in self._passes]
        names = set.intersection(*map(set, counts)) if counts else set()
        work: dict[str, Any] = {name: sum(count[name] for count in counts) for name in names}
        return work | {"loss": self._loss(counts)}

    @property
    def calls(self) -> list[dict[str, Any]]:
        """The keywords of the finished step's passes over text."""
        return [each.call for each in self._passes if each.call]

    def close(self) -> None:
        self._hook.remove()

    def _note(self, model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        if not torch.is_grad_enabled():
            return
        tensors = (kwargs.get("input_ids"), *args, *kwargs.values())
        first = next((each for each in tensors if isinstance(each, Tensor) and each.ndim), None)
        inputs = {name: kwargs[name] for name in self._KEPT if kwargs.get(name) is not None}
        loss = _loss_in(output) if "labels" in inputs or isinstance(output, dict) else None
        kept = None if loss is None else loss.detach().clone()  # The Trainer scales the loss in place.
        shape, call = text_shape(kwargs), {name: each for name, each in kwargs.items() if each is not None}
        can_repeat = shape and not args and "past_key_values" not in call
        self._passes.append(
            _Pass(None if first is None else len(first), shape, inputs, kept, call if can_repeat else None)
        )
        outputs = list(_tensors_in(output))
        self._passes[-1].watch(outputs, loss)
        self._passes[-1].trains = not outputs  # With no output to watch, it is enough that gradients are on.

    def _count(self, each: _Pass) -> dict[str, int]:
        if each.shape is None:
            return {} if each.rows is None else {"samples": each.rows}
        count = {"padded_tokens": math.prod(each.shape)}
        if len(each.shape) == 2:
            found = find_samples(each.inputs, each.shape, self._pad_token)._asdict()
            count |= {name: number for name, number in found.items() if number is not None}
        elif len(each.shape) > 2:  # A sample has several texts, as in multiple choice.
            mask = each.inputs.get("attention_mask")
            count |= {"samples": each.shape[0]} | ({"tokens": count["padded_tokens"]} if mask is None else {})
        if (targets := self._targets(each.inputs)) is not None:
            count["target_tokens"] = int((targets != IGNORE).sum())
            if self._seq2seq:  # The decoder reads the targets.
                count["padded_tokens"] += targets.numel()
                count |= {"tokens": count["tokens"] + count["target_tokens"]} if "tokens" in count else {}
        return count

    def _targets(self, inputs: dict[str, Any]) -> Tensor | None:
        labels = inputs.get("shift_labels", inputs.get("labels"))
        if not isinstance(labels, Tensor) or labels.ndim != 2 or labels.is_floating_point():
            return None
        return labels[:, 1:] if self._causal and "shift_labels" not in inputs else labels

    def _loss(self, counts: list[dict[str, int]]) -> float | None:
        """Return the mean loss over this rank's targets."""
        total, terms = 0.0, 0
        for each, count in zip(self._passes, counts, strict=True):
            labels = self._targets(each.inputs)
            labels = each.inputs.get("labels") if labels is None else labels
            weight = int((labels != IGNORE).sum()) if isinstance(labels, Tensor) else count.get("samples", 1)
            told = float(torch.as_tensor(each.inputs.get("num_items_in_batch", weight)).max())
            if each.loss is None or not (each.trains_on_loss or self._rebuilds_loss):
                return None
            # Told the step's number of targets, a causal language model has divided by that. Others may not have.
            if told != weight and not self._causal:
                return None
            if weight:
                total, terms = total + each.loss.item() * told, terms + weight
        return total / terms if terms else None


def _loss_in(output: Any) -> Tensor | None:
    loss = output.get("loss") if isinstance(output, dict) else output[0] if isinstance(output, tuple) else None
    return loss if isinstance(loss, Tensor) and loss.numel() == 1 else None


def _tensors_in(output: Any) -> Iterator[Tensor]:
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, Mapping | list | tuple):
        for part in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors_in(part)
    elif is_dataclass(output):
        yield from _tensors_in([getattr(output, field.name) for field in fields(output)])
