"""Seeded random data sets. Their rows are overlapping windows on one array, so they take no time and little memory."""

import math

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from benchloom._core.errors import InputError
from benchloom.tasks.models.batch import IGNORE, Array, Batch, Dataset, Shape, TokenRow
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.config import ModelStep
from benchloom.tasks.models.objectives import IMAGES, Feature

_SEQUENCE_LENGTH = 512
_CPU = torch.device("cpu")


class _RandomText:
    costs: Array | None = None

    def __init__(self, blueprint: Blueprint, shape: Shape, rows: int, seed: int) -> None:
        self.rows = self.samples = rows
        self.largest, self._blueprint = shape, blueprint
        feature = Feature((sum(shape),), range(blueprint.vocabulary))
        self._tokens = sliding_window_view(_pool(feature, rows, np.random.default_rng(seed)), sum(shape))

    def batch(self, rows: Array) -> Batch:
        return text_batch(self._blueprint, self._tokens[rows], self.largest)


class RandomFeatures:
    """Its batches are made on the device. A host can take as long to gather images as a GPU to train on them."""

    costs: Array | None = None
    largest: Shape = ()

    def __init__(self, features: dict[str, Feature], rows: int, seed: int, device: torch.device) -> None:
        self.rows = self.samples = rows
        self._features, self._device, generator = features, device, np.random.default_rng(seed)
        self._windows = {
            name: torch.from_numpy(_pool(feature, rows, generator)).to(device).unfold(0, math.prod(feature.shape), 1)
            for name, feature in features.items()
        }

    def batch(self, rows: Array) -> Batch:
        index = torch.tensor(rows, device=self._device)
        inputs = {
            name: self._windows[name][index].view(len(rows), *each.shape) for name, each in self._features.items()
        }
        return Batch(inputs, {(): len(rows)})


def random_data(blueprint: Blueprint, step: ModelStep, rows: int, device: torch.device = _CPU) -> Dataset:
    objective = blueprint.objective
    for key, applies in (("sequence_length", objective.collate), ("image_size", objective is IMAGES)):
        if getattr(step, key) and not applies:
            raise InputError(f"{step.model} is a model for {objective.name}, which has no {key}. Remove it.")
    blueprint.skeleton  # noqa: B018  transformers says what a config lacks, before any shape is read from it.
    if objective.features:
        return RandomFeatures(objective.features(blueprint.config, step.image_size), rows, step.seed, device)
    positions = min(blueprint.limits)
    length = step.sequence_length or int(min(_SEQUENCE_LENGTH, positions))
    if length > positions:
        raise InputError(f"sequence_length is {length}, but {step.model} takes {positions} tokens. Lower it.")
    return _RandomText(blueprint, blueprint.largest(length), rows, step.seed)


def text_batch(blueprint: Blueprint, tokens: Array, shape: Shape) -> Batch:
    """Make a batch with a sample of this shape from each row of `tokens`."""
    labels = tokens.copy()
    labels[:, : -shape[-1]] = IGNORE
    batch = blueprint.collate([TokenRow(*row, [sum(shape)]) for row in zip(tokens, labels, strict=True)])
    del batch.inputs["attention_mask"]  # There is no padding, and a mask would rule out the fastest kernels.
    return batch


def _pool(feature: Feature, rows: int, generator: np.random.Generator) -> Array:
    """Draw an array that has this many windows of the feature's size."""
    length = rows + math.prod(feature.shape) - 1
    if feature.values is None:
        return generator.standard_normal(length, np.float32)
    return generator.integers(feature.values.start, feature.values.stop, length)
