"""Hands a rank the batches of each step, on its device."""

import math
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

import torch

from benchloom._core.errors import InputError
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.order import deal, step_rows
from benchloom.tasks.models.batch import Batch, Dataset
from benchloom.tasks.models.synthetic import RandomFeatures


class StepData(NamedTuple):
    batches: list[Batch]
    epoch: float  # How often all ranks together have been through the data, once this step is done.


class Feed:
    def __init__(self, trial: Trial, config: Train, data: Dataset) -> None:
        self._trial, self._config, self._data = trial, config, data
        self._per_step = config.rows_per_batch * config.gradient_accumulation * trial.world_size
        self._rows = max(1, round(config.epochs * data.rows)) if config.epochs else None
        steps = math.ceil(self._rows / self._per_step) if self._rows else config.warmup + config.iterations
        if steps <= config.warmup:
            raise InputError(
                f"{config.epochs:g} epoch(s) of {data.rows} rows make {steps} step(s) of {self._per_step} rows, which "
                f"a warmup of {config.warmup} leaves none of to measure. Lower warmup or batch_size, or raise epochs."
            )
        self.steps = None if config.duration else steps
        self.epoch_steps = math.ceil(data.rows / self._per_step)

    def stream(self) -> Generator[StepData, None, None]:
        """Yield each step's batches. The stream goes on past the last step, so that a profile can follow."""
        device = self._trial.device
        # On a CPU, reading ahead would take a core from the step, and hide what the data costs.
        if device.type == "cpu" or isinstance(self._data, RandomFeatures):  # Those are made on the device.
            yield from self._steps()
            return
        for step in _read_ahead(self._steps(), device):
            for batch in step.batches:
                batch.move(device)
            yield step

    def _steps(self) -> Iterator[StepData]:
        data, config, trial = self._data, self._config, self._trial
        order = data.rows, self._per_step, data.costs, config.seed
        done = 0
        for step in chain(step_rows(*order, self._rows), step_rows(*order)):
            done += len(step)
            shares = deal(step, config.rows_per_batch, trial.rank, trial.world_size)
            # In a short last step, a rank with no row must still join the others' exchange of gradients.
            batches = [data.batch(rows) if len(rows) else data.batch(step[:1]).idle() for rows in shares]
            yield StepData(batches, done / data.rows)


def _read_ahead(stream: Iterator[StepData], device: torch.device) -> Iterator[StepData]:
    """Make the next step's batches in pinned memory while the GPU works on this one's."""

    def pinned() -> StepData:
        step = next(stream)
        for batch in step.batches:
            batch.change(torch.Tensor.pin_memory)
        return step

    with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(device,)) as thread:
        coming = thread.submit(pinned)
        while True:
            step, coming = coming.result(), thread.submit(pinned)
            yield step
