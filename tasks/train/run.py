"""The training loop. A step's time runs from fetching its batch to the end of the optimizer's update."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM

from benchloom.tasks.precision import use_precision
from benchloom.tasks.rows import Iteration
from benchloom.tasks.train.batches import Batch, Packs
from benchloom.tasks.train.checks import check_fit, check_isolation
from benchloom.tasks.train.config import Train
from benchloom.tasks.trial import Trial


def train(trial: Trial, config: Train) -> Iterator[Iteration]:
    dtype = use_precision(config.precision, trial.device)
    with tempfile.TemporaryDirectory(dir=trial._output.parent) as cache:
        packs = Packs(Path(config.data), cache, config.limit)
        model = _load_model(trial, config, packs)
        optimizer = torch.optim.AdamW(model.parameters(), lr=config.learning_rate, fused=True)
        batches = packs.batches(
            packed=config.batching == "packed",
            batch_size=config.batch_size,
            seed=config.seed,
            rank=trial.rank,
            world_size=trial.world_size,
        )
        for warmup in trial._schedule():
            start = trial._clock.now()
            batch = next(batches)
            loss = _backward(model, batch, trial, dtype)
            optimizer.step()
            optimizer.zero_grad()
            yield Iteration(
                trial._clock.now() - start,
                warmup=warmup,
                samples=batch.samples,
                tokens=batch.tokens,
                padded_tokens=batch.padded_tokens,
                target_tokens=batch.target_tokens,
                loss=loss.item(),
            )


def _load_model(trial: Trial, config: Train, packs: Packs) -> torch.nn.Module:
    # The weights stay float32 whatever the checkpoint holds; bfloat16 is mixed precision, as in the Trainer.
    model: torch.nn.Module = AutoModelForCausalLM.from_pretrained(config.model, dtype=torch.float32)
    model.to(trial.device)
    check_fit(model, packs)
    if config.batching == "packed":
        check_isolation(model)
    model.train()
    return DistributedDataParallel(model) if trial.world_size > 1 else model


def _backward(model: torch.nn.Module, batch: Batch, trial: Trial, dtype: torch.dtype) -> torch.Tensor:
    """Accumulate the gradient of the mean loss over all ranks' targets, and return the mean over this rank's."""
    inputs = {name: tensor.to(trial.device) for name, tensor in batch.inputs.items()}
    weight: torch.Tensor | float = 1.0
    if trial.world_size > 1:  # DDP averages the ranks equally, whatever their number of targets.
        targets = torch.tensor(batch.target_tokens, device=trial.device)
        dist.all_reduce(targets)
        weight = batch.target_tokens * trial.world_size / targets
    with torch.autocast(trial.device.type, dtype, enabled=dtype != torch.float32):
        loss: torch.Tensor = model(**inputs, use_cache=False).loss  # With a cache, packed samples see each other.
    (loss * weight).backward()
    return loss.detach()
