"""The timed loop. A step runs from asking for its batches to the end of the optimizer's update."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from benchloom._core.meeting import from_all_ranks
from benchloom._core.rows import Flag, Iteration, Metric, Note, Row, Stage
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.train.feed import StepData
from benchloom.tasks.kinds.train.learner import Learner
from benchloom.tasks.kinds.train.varlen import looped_on_gpu
from benchloom.tasks.models.batch import Batch
from benchloom.tasks.models.flops import Flops
from benchloom.tasks.models.meter import Meter

_SECONDS_BETWEEN_BARS = 0.2
_BURST_SECONDS, _BURST_ROWS = 0.05, 20
_WORK = ("samples", "tokens", "padded_tokens", "target_tokens", "flops")


def timed_steps(
    trial: Trial, schedule: Iterable[bool], stream: Iterator[StepData], learner: Learner, flops: Flops
) -> Iterator[Row]:
    """A step for each item of `schedule`, which says whether it is warm-up."""
    now, skipped, scale, looped = trial.now, 0, learner.loss_scale, False
    for warmup in schedule:
        start = now()
        batches, epoch = next(stream)
        waited = now() - start
        losses = learner.step(batches)
        seconds = now() - start
        own = learner.own_seconds
        yield Iteration(
            seconds,
            warmup=warmup,
            epoch=epoch,
            data_seconds=waited,
            busy_seconds=None if own is None else waited + own,
            **_work(batches, losses, flops),
        )
        before, scale = scale, learner.loss_scale
        skipped += scale < before and not warmup
        looped = looped or any(looped_on_gpu(batch.inputs) for batch in batches)
    if looped:
        yield Flag("attention-loop")
    if skipped:
        yield Metric("skipped_updates", skipped, reduce_op="max")
        yield Flag("skipped-updates")


def in_bursts(rows: Iterable[Row]) -> Iterator[Row]:
    """Hold the rows of very short steps back for a moment. Reported singly, each would find the CPU's caches cold."""
    held: list[Row] = []
    seconds = 0.0
    try:
        for row in rows:
            held.append(row)
            seconds += row.seconds if isinstance(row, Iteration) else 0
            if seconds >= _BURST_SECONDS or len(held) == _BURST_ROWS:
                yield from held
                held, seconds = [], 0.0
    except Exception:
        yield from held
        raise
    yield from held


def narrated(rows: Iterable[Row], meter: Meter, steps: int | None, log_every: int) -> Iterator[Row]:
    """Pass the rows on, with a live line and a progress bar for all ranks together."""
    drawn = -math.inf
    for row in rows:
        yield row
        if not isinstance(row, Iteration):
            continue
        meter.add(from_all_ranks(row))  # The ranks leave this together, so the next step starts at one moment for all.
        if meter.steps % log_every == 0:
            yield Note(meter.line(meter.steps))
        if meter.steps == steps or time.monotonic() - drawn >= _SECONDS_BETWEEN_BARS:
            yield Stage("steps", meter.steps, steps)
            drawn = time.monotonic()


def _work(batches: list[Batch], losses: list[torch.Tensor], flops: Flops) -> dict[str, Any]:
    """What the batches of one step add up to."""
    work: dict[str, Any] = {}
    total, terms = 0.0, 0
    for batch, loss in zip(batches, losses, strict=True):
        amounts = batch.samples, batch.tokens, batch.padded_tokens, batch.target_tokens, flops(batch)
        for name, amount in zip(_WORK, amounts, strict=True):
            if amount is not None:
                work[name] = work.get(name, 0) + amount
        if weight := batch.weight:
            total, terms = total + loss.item() * weight, terms + weight
    work["loss"] = total / terms if terms else None
    return work
