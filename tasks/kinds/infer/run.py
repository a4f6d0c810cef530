"""Times forward passes over one random batch, which is already on the device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchloom._core.rows import Details, Flag, Metric, Rerun, Row
from benchloom._core.trial import Trial
from benchloom.tasks.hardware.precision import use_precision
from benchloom.tasks.kinds.infer.config import Infer
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.compiling import flagging_compilation
from benchloom.tasks.models.flops import forward_flops
from benchloom.tasks.models.job import joint_peak_flops
from benchloom.tasks.models.memory import MemoryWatch, naming_batch_size
from benchloom.tasks.models.refusal import naming_model
from benchloom.tasks.models.synthetic import random_data


class Forward:
    """A model with its batch."""

    def __init__(self, device: torch.device, config: Infer) -> None:
        dtype = use_precision(config.precision, device)
        blueprint = Blueprint(config)
        data = random_data(blueprint, config, config.rows_per_batch)
        batch = data.batch(np.arange(data.rows))
        self.work = {"samples": batch.samples, "tokens": batch.tokens, "flops": forward_flops(blueprint, data)(batch)}
        batch.change(lambda tensor: tensor.to(device, dtype if tensor.is_floating_point() else None))
        self._inputs = blueprint.without_labels(batch)
        self._model = blueprint.build(device, dtype, None if config.attention == "auto" else config.attention)
        shapes = {name: list(value.shape) for name, value in self._inputs.items()}
        self.facts = blueprint.facts(self._model) | {"inputs": shapes}
        if config.compile:
            self._model.compile()

    @torch.inference_mode()
    def __call__(self) -> Any:
        return self._model(**self._inputs)[0]

    def is_finite(self) -> bool:
        """Check only the output's extremes, which show a NaN too and need no further memory."""
        return bool(torch.stack(self().aminmax()).isfinite().all())


def infer(trial: Trial, config: Infer) -> Iterator[Row]:
    with naming_batch_size(config.rows_per_batch, trial.device), naming_model(config.model):
        yield from flagging_compilation(_infer(trial, config))


def _infer(trial: Trial, config: Infer) -> Iterator[Row]:
    forward = Forward(trial.device, config)
    yield Details(forward.facts)
    memory = MemoryWatch(trial.device)
    peak = joint_peak_flops(trial.device, config.precision)  # The ranks also leave this call together.
    yield from trial.measure(forward, **forward.work)
    yield memory.peak()
    if peak and trial.rank == 0:
        yield Metric("peak_flops_per_second", peak, unit="FLOP/s")
    if not forward.is_finite():
        yield Flag("non-finite")
    if config.profile:
        yield Rerun(lambda further: further.measure(forward, **forward.work), is_warm=True)
