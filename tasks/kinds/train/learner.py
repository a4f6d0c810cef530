"""One optimizer step, whose gradient is that of the mean loss over every target of every batch and rank."""

from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from benchloom._core.trial import Trial
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.lag import OwnWork
from benchloom.tasks.kinds.train.losses import Loss
from benchloom.tasks.kinds.train.optimizers import make_optimizers
from benchloom.tasks.kinds.train.precision import autocast
from benchloom.tasks.models.batch import Batch

_AS_IS = nullcontext()


class Learner:
    """Takes optimizer steps.

    With a `rehearsal` group, it exchanges nothing with other ranks, and never skips an update.
    """

    def __init__(self, model: Any, loss: Loss, trial: Trial, config: Train, rehearsal: Any = None) -> None:
        self._model, self._loss, self._trial, self._config, self._group = model, loss, trial, config, rehearsal
        self._ddp = isinstance(model, DistributedDataParallel)
        self.network = model.module if self._ddp else model
        self.optimizers = make_optimizers(self.network, config)
        self._scaler = torch.amp.GradScaler(trial.device.type, enabled=config.precision == "float16" and not rehearsal)
        self._own_work = OwnWork(model, trial.device) if trial.world_size > 1 else None
        self._one = torch.ones((), device=trial.device)

    def step(self, batches: list[Batch]) -> list[torch.Tensor]:
        """Return each batch's mean loss. Nothing here waits for the device."""
        shares = self._shares([batch.weight for batch in batches])
        if self._own_work:
            self._own_work.start()
        losses = []
        for batch, share in zip(batches, shares, strict=True):
            with self._model.no_sync() if self._ddp and batch is not batches[-1] else _AS_IS:
                losses.append(self._forward_and_backward(batch, share))
        self._update()
        return losses

    def loss_of(self, batch: Batch) -> torch.Tensor:
        """A batch's mean loss, from a forward pass that DDP takes no part in."""
        with autocast(self._config, self._trial.device):
            return self._loss(self.network, batch, self._one)

    @property
    def loss_scale(self) -> float:
        """The current loss scale.

        It falls after a step whose float16 gradients overflowed, and whose update was skipped.
        """
        return self._scaler.get_scale()

    @property
    def own_seconds(self) -> float | None:
        return self._own_work.seconds() if self._own_work else None

    def _forward_and_backward(self, batch: Batch, share: Any) -> torch.Tensor:
        if self._config.weight_precision == "bfloat16":  # No autocast turns images or sound into the weights' type.
            batch.change(lambda tensor: tensor.bfloat16() if tensor.is_floating_point() else tensor)
        with autocast(self._config, self._trial.device):
            loss = self._loss(self._model, batch, self._scaler.scale(self._one))
        self._scaler.scale(loss if share is None else loss * share).backward()
        return loss.detach()

    def _update(self) -> None:
        if limit := self._config.max_grad_norm:
            for optimizer in self.optimizers:
                self._scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(self._model.parameters(), limit)
        for optimizer in self.optimizers:
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()

    def _shares(self, weights: list[int]) -> list[Any]:
        """What to multiply each batch's mean loss by, if anything."""
        if self._trial.world_size == 1:
            return [None] if len(weights) == 1 else [weight / max(1, sum(weights)) for weight in weights]
        total = torch.tensor(sum(weights), device=self._trial.device)
        dist.all_reduce(total, group=self._group)
        # DDP and FSDP average the ranks equally, whatever their number of targets.
        return [weight * self._trial.world_size / total.clamp(min=1) for weight in weights]
