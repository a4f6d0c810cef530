import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from benchloom._callback.pack_check import PackCheck
from benchloom._callback.passes import PassCounter
from benchloom._callback.recorder import Recorder, TrainerSettings, describe_rank
from benchloom._core.errors import InputError
from benchloom._core.meeting import from_all_ranks
from benchloom._core.rows import Iteration
from benchloom._store.files import results_folder
from benchloom.tasks.hardware.clock import Clock
from benchloom.tasks.models.meter import Meter

# The Trainer's rates of samples come from its settings, not from a count, so they are not stored beside ours.
_TRAINERS_FIGURES = ("epoch", "train_runtime", "train_loss")
_CROSS_ENTROPIES = ("nll", "chunked_nll")  # The values of `loss_type` with which TRL trains on the model's own loss.


class ThroughputCallback(TrainerCallback):
    """Times each optimizer step of a `transformers.Trainer`, and counts the samples and tokens in it.

    It prints a line every `log_every` steps, or none for 0, and adds the `train_steady_*` figures to the metrics that
    `train()` returns. They leave out the first `warmup` steps of each call, evaluation, logging and checkpoints.
    With `results`, each call is also stored in that folder as a run with this `name` and these `tags`.
    It raises `ValueError` after the first step on packs whose samples attend to each other.
    """

    def __init__(
        self,
        *,
        warmup: int = 3,
        log_every: int = 1,
        results: str | os.PathLike[str] | None = None,
        name: str = "trainer",
        tags: Mapping[str, str] | None = None,
    ) -> None:
        for key, value in {"warmup": warmup, "log_every": log_every}.items():
            if not isinstance(value, int) or value < 0:
                raise ValueError(f"{key} must be a whole number from 0, not {value!r}")
        self._warmup, self._log_every = warmup, log_every
        self._results, self._name, self._tags = results_folder(results) if results else None, name, tags or {}
        self._counter: PassCounter | None = None
        self._recorder: Recorder | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._let_go()  # An earlier call may have raised, and left its hook and its run open.
        rebuilds_loss = getattr(args, "loss_type", None) in _CROSS_ENTROPIES
        self._counter = PassCounter(kwargs["model"], rebuilds_loss=rebuilds_loss)
        self._packs = PackCheck(kwargs["model"], kwargs.get("train_dataloader"))
        self._meter, self._clock = Meter(), Clock(args.device)
        self._figures: dict[str, float] = {}
        self._in_step = False
        if self._results:
            ranks = from_all_ranks(describe_rank(args.device))
            if state.is_world_process_zero:
                settings = _settings(args, state, kwargs["model"], self._warmup)
                self._recorder = Recorder(self._results, self._name, self._tags, settings, ranks)
        self._restart()

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        assert self._counter
        self._waited = self._clock.now() - self._start  # The Trainer has fetched all the step's batches by now.
        self._counter.start()
        self._in_step = True

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        assert self._counter
        seconds, warmup = self._clock.now() - self._start, self._meter.steps < self._warmup
        row = Iteration(seconds, warmup=warmup, epoch=state.epoch, data_seconds=self._waited, **self._counter.finish())
        self._check_packs(self._counter.calls)
        self._meter.add(ranks := _known_on_all(from_all_ranks(row)))
        if self._recorder:
            self._recorder.add(ranks)
        if state.is_world_process_zero and self._log_every and state.global_step % self._log_every == 0:
            tqdm.write(self._meter.line(state.global_step))
        self._in_step = False
        self._restart()

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if self._counter and "train_loss" in logs:  # The last log, which is the very dict that `train()` returns.
            if not (steady := self._meter.steady()):
                message = f"No step was left to measure after a warmup of {self._warmup}. Train longer, or lower it."
                warnings.warn(message, stacklevel=1)
            logs |= steady
            state.log_history[-1] |= steady
            self._figures = steady | {name: logs[name] for name in _TRAINERS_FIGURES if name in logs}
        self._restart()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        if recorder := self._recorder:
            self._recorder = None
            recorder.finish(self._figures)
        self._let_go()

    def _check_packs(self, calls: list[dict[str, Any]]) -> None:
        try:
            self._packs.after_step(calls)
        except InputError as error:
            if self._recorder:
                self._recorder.fail(str(error))
            self._let_go()
            raise

    def _restart(self, *_: Any, **__: Any) -> None:
        """A step starts when whatever came before it ends, so that it includes fetching its batches."""
        if self._counter and not self._in_step:  # A user's code may log in the middle of one.
            self._start = self._clock.now()

    on_epoch_begin = on_evaluate = on_predict = on_save = _restart

    def _let_go(self) -> None:
        if self._counter:
            self._counter.close()
        if self._recorder:
            self._recorder.close()
        self._counter = self._recorder = None


def _known_on_all(ranks: list[Iteration]) -> list[Iteration]:
    """Drop a count that some rank lacks, since the sum of the others would pass for the whole step's."""
    unknown: dict[str, Any] = {
        name: None for name in ("samples", "tokens") if any(getattr(row, name) is None for row in ranks)
    }
    return [replace(row, **unknown) for row in ranks]


def _settings(args: TrainingArguments, state: TrainerState, model: torch.nn.Module, warmup: int) -> TrainerSettings:
    """Without mixed precision, the weights' own type is the precision."""
    own = "tf32" if args.tf32 else str(next(model.parameters()).dtype).removeprefix("torch.")
    return TrainerSettings(
        model=getattr(model, "name_or_path", "") or type(model).__name__,
        batch_size=state.train_batch_size or args.train_batch_size,
        gradient_accumulation=args.gradient_accumulation_steps,
        precision="bfloat16" if args.bf16 else "float16" if args.fp16 else own,
        compile=bool(args.torch_compile),
        warmup=warmup,
        resumed_at_step=state.global_step,
        seed=args.seed,
        threads=torch.get_num_threads(),
    )
