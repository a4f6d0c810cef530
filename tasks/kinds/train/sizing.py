"""`batch_size: auto` for training. Each rank rehearses whole steps by itself, on the worst batch."""

from collections.abc import Generator
from typing import Any

import numpy as np
import torch.distributed as dist

from benchloom._core.rows import Row
from benchloom._core.trial import Trial
from benchloom.tasks.hardware.precision import use_precision
from benchloom.tasks.kinds.train.builder import build_learner
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.packs import PackedSamples, Samples
from benchloom.tasks.kinds.train.sources import load_data
from benchloom.tasks.models.batch import Batch, Dataset
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.memory import naming_batch_size
from benchloom.tasks.models.refusal import naming_model
from benchloom.tasks.models.sizing import largest_batch


def find_batch_size(trial: Trial, config: Train) -> Generator[Row, None, int]:
    use_precision(config.precision, trial.device)
    data = yield from load_data(trial, config, Blueprint(config))
    group = _silent_group()

    def probe(size: int) -> None:
        learner = build_learner(trial, config.sized(size), Blueprint(config), data, group)
        for _ in range(2):  # The first step makes the optimizer's state, and a second pass finds gradients there.
            learner.step([_worst(data, size, trial) for _ in range(min(2, config.gradient_accumulation))])

    with naming_batch_size(1, trial.device, must_fit=config.must_fit), naming_model(config.model):
        return (yield from largest_batch(trial, config, probe, _most(config, data.rows, trial.world_size)))


def _silent_group() -> Any:
    """A process group whose collectives allocate their memory but send nothing.

    A rank that runs out of memory then leaves no other rank waiting.
    """
    import torch.testing._internal.distributed.fake_pg  # noqa: F401

    return dist.new_group(backend="fake")


def _worst(data: Dataset, size: int, trial: Trial) -> Batch:
    batch = data.worst(size) if isinstance(data, PackedSamples | Samples) else data.batch(np.zeros(size, int))
    batch.move(trial.device)
    return batch


def _most(config: Train, rows: int, ranks: int) -> int:
    """The largest batch size at which no step takes a row twice, and `epochs` still leaves a step to measure."""
    if config.epochs and config.warmup:
        rows = min(rows, (round(config.epochs * rows) - 1) // config.warmup)
    return max(1, rows // (config.gradient_accumulation * ranks))
