"""Sets a training job up, times its steps, and reports its figures."""

import gc
from collections.abc import Iterator
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

from benchloom._core.meeting import from_all_ranks
from benchloom._core.rows import Details, Flag, Metric, Note, Rerun, Row
from benchloom._core.trial import Trial
from benchloom.tasks.hardware.cudnn import cudnn_facts
from benchloom.tasks.hardware.free_memory import limited
from benchloom.tasks.hardware.precision import use_precision
from benchloom.tasks.kinds.train.builder import build_learner
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.evaluation import Evaluation
from benchloom.tasks.kinds.train.feed import Feed
from benchloom.tasks.kinds.train.learner import Learner
from benchloom.tasks.kinds.train.loop import in_bursts, narrated, timed_steps
from benchloom.tasks.kinds.train.pauses import Pauses
from benchloom.tasks.kinds.train.saving import check_save_folder, measure_saving
from benchloom.tasks.kinds.train.sources import load_data
from benchloom.tasks.kinds.train.work import epoch_metrics, training_flops
from benchloom.tasks.models.batch import Dataset
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.compiling import flagging_compilation
from benchloom.tasks.models.flops import Flops
from benchloom.tasks.models.job import joint_peak_flops
from benchloom.tasks.models.memory import MemoryWatch, flagging_retries, naming_batch_size
from benchloom.tasks.models.meter import Meter, as_metrics, metrics_block
from benchloom.tasks.models.refusal import naming_model

_MOST_OF_FREE_MEMORY = 0.9
_PROFILED_STEPS = 3


def train(trial: Trial, config: Train) -> Iterator[Row]:
    # A case that may not fit must get an error for it. The kernel would rather kill a process.
    may_overfill = not config.must_fit and trial.device.type == "cpu"
    guard = limited(trial.device, _MOST_OF_FREE_MEMORY / (config.ranks or 1)) if may_overfill else nullcontext()
    with (
        naming_batch_size(config.rows_per_batch, trial.device, must_fit=config.must_fit),
        naming_model(config.model),
        guard,
    ):
        yield from _train(trial, config)


def _train(trial: Trial, config: Train) -> Iterator[Row]:
    gc.freeze()  # Each reading of memory collects garbage, and need not go through all imported modules.
    check_save_folder(config)
    use_precision(config.precision, trial.device)
    blueprint, memory = Blueprint(config), MemoryWatch(trial.device)
    data = yield from load_data(trial, config, blueprint)  # What is wrong with it shows before a large model is loaded.
    feed, learner = Feed(trial, config, data), build_learner(trial, config, blueprint, data)
    yield from _introduction(config, blueprint, learner.network, data)
    flops, meter = training_flops(blueprint, config, data), Meter()
    costs: dict[str, float] = {**memory.deltas("init")}

    with closing(feed.stream()) as stream:
        memory = MemoryWatch(trial.device)
        trial = (pauses := Pauses(trial, memory)).trial
        peak_flops = joint_peak_flops(trial.device, config.precision)  # The ranks also leave this call together.
        start = trial.now()
        schedule = trial.schedule(feed.steps and feed.steps - config.warmup)
        rows = flagging_retries(
            flagging_compilation(timed_steps(trial, schedule, stream, learner, flops)), trial.device
        )
        if config.held_out:
            rows = Evaluation(pauses, config, blueprint, learner, data).around(rows, feed.steps)
        # Several ranks must report each step at once, since they meet to do so.
        yield from narrated(in_bursts(rows) if trial.world_size == 1 else rows, meter, feed.steps, config.log_every)
        costs |= {"train_runtime": trial.now() - start, **memory.deltas("train")}
        yield memory.peak()
        yield from _final_figures(trial, meter, costs, data.samples, peak_flops)
        if trial.rank == 0:
            yield from epoch_metrics(data, config, flops)
            yield Metric("epoch_steps", feed.epoch_steps)
    if config.saves_in(trial.repeat):
        yield from measure_saving(pauses, config, learner, feed)
    if config.profile:
        yield Rerun(partial(_further_steps, feed, learner, flops), is_warm=True, group=_PROFILED_STEPS)


def _further_steps(feed: Feed, learner: Learner, flops: Flops, trial: Trial) -> Iterator[Row]:
    """They start at the data's beginning, so that compared cases get the same batches however many they have had."""
    with closing(feed.stream()) as stream:
        yield from timed_steps(trial, trial.schedule(), stream, learner, flops)


def _introduction(config: Train, blueprint: Blueprint, model: Any, data: Dataset) -> Iterator[Row]:
    facts = blueprint.facts(model) | cudnn_facts(model.device)
    yield Details(facts | {"trained_parameters": model.num_parameters(only_trainable=True)})
    yield Note(f"{facts['model_class']} with {facts['parameters']:,} parameters, on {data.samples:,} samples")
    if config.batching == "padded" and config.batch_size == 1 and blueprint.objective.is_causal:
        yield Flag("no-padding")


def _final_figures(
    trial: Trial, meter: Meter, own_costs: dict[str, float], samples: int, peak_flops: float | None
) -> Iterator[Row]:
    """Yield the trial's closing metrics on rank 0. Each time and memory figure is the largest of any rank."""
    ranks = from_all_ranks(own_costs)
    if trial.rank > 0:
        return
    costs = {name: max(rank[name] for rank in ranks) for name in own_costs}
    figures = costs | meter.overall(costs["train_runtime"]) | meter.steady(peak_flops) | {"train_samples": samples}
    yield Note(metrics_block(figures))
    yield from as_metrics(figures)
    if peak_flops:
        yield Metric("peak_flops_per_second", peak_flops, unit="FLOP/s")
