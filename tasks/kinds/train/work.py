"""The work in a batch, and in a whole epoch. Their ratio turns the speed of a few steps into an epoch's time."""

import copy
from collections.abc import Iterator
from itertools import islice

import torch

from benchloom._core.rows import Metric
from benchloom.tasks.kinds.train.adapters import apply_lora
from benchloom.tasks.kinds.train.attention import takes_one_row
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.order import step_rows
from benchloom.tasks.kinds.train.packs import PackedSamples, Samples
from benchloom.tasks.models.batch import Batch, Dataset
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.flops import Flops, flops_with_backward, forward_flops

_PASSES = 3  # The backward pass costs two forward ones: one for the inputs' gradients, and one for the weights'.
_SAMPLED_TOKENS = 2**23


def training_flops(blueprint: Blueprint, config: Train, data: Dataset) -> Flops:
    """A function that counts a batch's FLOPs.

    Frozen weights get no gradient, and the chunked loss runs the head only on targets.
    """
    if config.lora:
        apply_lora(adapted := copy.deepcopy(blueprint.skeleton), config, torch.device("meta"))
        counted, times = flops_with_backward(blueprint, adapted, data), 1
    else:
        counted, times = forward_flops(blueprint, data), _PASSES
    of_head = 0
    if config.loss == "chunked":
        of_head = 2 * blueprint.skeleton.get_output_embeddings().weight.numel() * (2 if config.lora else _PASSES)

    def flops(batch: Batch) -> float | None:
        whole = counted(batch)
        return whole and times * whole - of_head * ((batch.tokens or 0) - batch.weight)

    return flops


def epoch_metrics(data: Dataset, config: Train, flops: Flops) -> Iterator[Metric]:
    """Yield the work in one epoch, in the unit that best predicts a step's time."""
    if not isinstance(data, PackedSamples | Samples):
        yield Metric("epoch_samples", data.samples)
        return
    if isinstance(data, PackedSamples) and takes_one_row(data.attention) and (total := flops(data.whole())):
        yield Metric("epoch_flops", total)
    else:
        yield Metric("epoch_padded_tokens", int(data.tokens.lengths.sum()) * _slots_per_token(data, config))
    if data.tokens.left_out_share is not None:
        yield Metric("epoch_left_out_share", data.tokens.left_out_share)


def _slots_per_token(data: PackedSamples | Samples, config: Train) -> float:
    """The ratio of padded slots to real tokens, over a shuffled epoch or its first few million tokens."""
    rows, tokens, slots = config.rows_per_batch, 0, 0
    batches = max(100, _SAMPLED_TOKENS * data.rows // (rows * int(data.tokens.lengths.sum())))
    for batch in map(
        data.batch, islice(step_rows(data.rows, rows, data.costs, config.seed, data.rows), min(batches, 5000))
    ):
        tokens, slots = tokens + (batch.tokens or 0), slots + (batch.padded_tokens or 0)
    return slots / tokens
