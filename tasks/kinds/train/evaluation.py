"""Measures the loss of the held-out samples before, between and after the timed steps."""

import hashlib
import math
from collections.abc import Iterable, Iterator

import torch
from torch.distributed.fsdp import FSDPModule

from benchloom._core.errors import InputError
from benchloom._core.meeting import from_all_ranks
from benchloom._core.rows import Details, Iteration, Metric, Note, Row
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.learner import Learner
from benchloom.tasks.kinds.train.packs import PackedSamples, Samples
from benchloom.tasks.kinds.train.pauses import Pauses
from benchloom.tasks.models.batch import Batch, Dataset
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.memory import is_out_of_memory


class Evaluation:
    def __init__(self, pauses: Pauses, config: Train, blueprint: Blueprint, learner: Learner, data: Dataset) -> None:
        assert isinstance(data, PackedSamples | Samples)
        self._pauses, self._trial, self._config = pauses, pauses.trial, config
        self._objective, self._learner, self._data = blueprint.objective.name, learner, data
        self._losses: dict[int, float] = {}  # By the number of steps taken.
        self._targets = 0

    def around(self, rows: Iterable[Row], steps: int | None) -> Iterator[Row]:
        """Pass the steps' rows on, and evaluate between them. That is more often at first, when the loss falls fast."""
        step, seconds, passed = 0, 0.0, 0
        yield self._evaluate(step)
        for row in rows:
            yield row
            if isinstance(row, Iteration):
                step, seconds = step + 1, seconds + row.seconds * (not row.warmup)
                done = step / steps if steps else max(from_all_ranks(seconds)) / (self._config.duration or math.inf)
                before, passed = passed, math.floor(self._config.evaluations * math.sqrt(min(done, 1)) + 1e-9)
                if passed > before:
                    yield self._evaluate(step)
        if step not in self._losses:
            yield self._evaluate(step)
        if self._trial.rank == 0:
            yield from self._figures(step)

    def _evaluate(self, step: int) -> Note:
        with self._pauses.untimed():
            nats, targets = zip(*from_all_ranks(self._own_sums()), strict=True)
        self._targets = sum(targets)
        self._losses[step] = loss = sum(nats) / self._targets
        return Note(f"{f'after step {step}' if step else 'before training'}: held_out_loss={loss:.4f}")

    def _own_sums(self) -> tuple[float, int]:
        """The summed loss of this rank's share, and its targets. Nothing is compiled, and no random number is used."""
        model, device, nats, targets = self._learner.network, self._trial.device, 0.0, 0
        own_random_numbers = torch.random.fork_rng([device] if device.type == "cuda" else [])
        model.eval()
        with torch.no_grad(), torch.compiler.set_stance("force_eager"), own_random_numbers:
            for batch in self._own_batches():
                batch.move(device)
                loss = self._loss(batch)
                if batch.weight:
                    nats, targets = nats + loss * batch.weight, targets + batch.weight
        model.train()
        if isinstance(model, FSDPModule):
            model.reshard()  # A forward pass leaves the outermost weights gathered.
        return nats, targets

    def _own_batches(self) -> Iterator[Batch]:
        """Every rank makes as many passes, as FSDP gathers the weights in each."""
        batches, rank, ranks = self._data.held_out(), self._trial.rank, self._trial.world_size
        for first in range(0, len(batches), ranks):
            yield batches[first + rank] if first + rank < len(batches) else batches[first].idle()

    def _loss(self, batch: Batch) -> float:
        try:
            return self._learner.loss_of(batch).item()
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error) and max(map(sum, batch.shapes), default=0) > sum(self._data.largest):
                raise InputError(
                    f"A held-out sample of {batch.tokens} tokens is too long to evaluate here. Lower held_out_length."
                ) from None
            raise

    def _figures(self, steps: int) -> Iterator[Row]:
        samples, digest = self._data.tokens.held_out, hashlib.sha256(self._objective.encode())
        for tokens in sorted(sample.input_ids.tobytes() + sample.labels.tobytes() for sample in samples):
            digest.update(tokens)
        facts = {
            "samples": len(samples),
            "target_tokens": self._targets,
            "digest": digest.hexdigest()[:16],
            "rows": self._data.tokens.held_out_rows,
            "curve": [{"step": n, "loss": loss if math.isfinite(loss) else None} for n, loss in self._losses.items()],
        }
        yield Details({"held_out": facts})
        yield Metric("initial_held_out_loss", self._losses[0])
        yield Metric("held_out_loss", self._losses[steps], better="lower")
