"""What bfloat16 weights learn beside float32 weights, and what their update costs. Two parts of train.py."""

import argparse
import multiprocessing
import statistics
from collections.abc import Generator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchloom._core.trial import Trial
from benchloom.tasks.hardware.clock import Clock
from benchloom.tasks.kinds.train.builder import build_learner
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.optimizers import make_optimizers
from benchloom.tasks.kinds.train.precision import weight_type
from benchloom.tasks.kinds.train.sources import load_data
from benchloom.tasks.models.batch import Batch
from benchloom.tasks.models.blueprint import Blueprint
from benchloom.tasks.models.memory import MemoryWatch

CPU = torch.device("cpu")
HALF = {"precision": "bfloat16", "weight_precision": "bfloat16"}
NEAREST, COMPILED = "bfloat16, rounded to the nearest", "bfloat16, compiled"
SETTINGS: dict[str, dict[str, Any]] = {
    "float32": {},
    "bfloat16": HALF,
    NEAREST: HALF,
    COMPILED: HALF | {"compile": "blocks"},
}
PACK_LENGTH, HELD_OUT_PACKS, UPDATES = 96, 16, 5


class WideProducts(TorchDispatchMode):
    """Multiplies bfloat16 matrices as a GPU does, summing in float32. Most CPUs' own products take far too long."""

    def __torch_dispatch__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function.overloadpacket.__name__ in ("mm", "addmm", "bmm") and arguments[0].dtype == torch.bfloat16:
            return function(*(each.float() for each in arguments), **keywords or {}).bfloat16()
        return function(*arguments, **keywords or {})


def optimizers_for(name: str, model: Any, config: Train) -> list[Any]:
    """The optimizers for float32 weights are torch's as they come, which round to the nearest."""
    plain = config.model_copy(update={"weight_precision": "float32"})
    return make_optimizers(model, plain if name == NEAREST else config)


def returned(rows: Generator[Any, None, Any]) -> Any:
    try:
        while True:
            next(rows)
    except StopIteration as end:
        return end.value


@torch.no_grad()
def mean_loss(model: Any, batches: list[Batch]) -> float:
    total = sum(model.eval()(**batch.inputs).loss.item() * batch.weight for batch in batches)
    model.train()
    return total / sum(batch.weight for batch in batches)


def learning(scratch: Path, options: argparse.Namespace) -> None:
    """Each takes a step on each of the same packs, at the default learning rate, and is scored on other packs."""
    common = {"model": options.real_model, "data": options.files or "builtin:docstrings", "max_length": PACK_LENGTH}
    base = Train(**common, optimizer=options.optimizer, threads=torch.get_num_threads())
    trial, blueprint = Trial(CPU, 0, 1, 0, base, Clock(CPU).now, scratch / "output"), Blueprint(base)
    data = returned(load_data(trial, base, blueprint))
    rows = np.random.default_rng(0).choice(data.rows, (HELD_OUT_PACKS + options.steps, 1), replace=False)
    losses = {}
    for name in ("float32", "bfloat16", NEAREST):
        torch.manual_seed(0)
        config = base.model_copy(update=SETTINGS[name])
        with WideProducts():
            learner = build_learner(trial, config, blueprint, data)
            learner._optimizers = optimizers_for(name, learner.network, config)
            held_out = [data.batch(row) for row in rows[:HELD_OUT_PACKS]]
            losses["start"] = losses.get("start") or mean_loss(learner.network, held_out)
            for row in rows[HELD_OUT_PACKS:]:
                learner.step([data.batch(row)])
            losses[name] = mean_loss(learner.network, held_out)
        share = (losses["start"] - losses[name]) / (losses["start"] - losses["float32"])
        print(f"{name}: held-out loss {losses['start']:.4f} to {losses[name]:.4f}, {share:.1%} of float32's gain")


def cost_of_update(options: argparse.Namespace, name: str) -> tuple[float, float]:
    """The median seconds of an update after the first, and the peak bytes, with weights, gradients and state."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    config, now = Train(model=options.real_model, optimizer=options.optimizer, **SETTINGS[name]), Clock(device).now
    model = Blueprint(config).build(device, weight_type(config), None)
    for weight in model.parameters():
        weight.grad = weight.detach() / 100
    optimizers, moments = optimizers_for(name, model, config), []
    for update in range(1 + UPDATES):
        for optimizer in optimizers:
            optimizer.step()
        if not update:
            memory = MemoryWatch(device)
        moments.append(now())
    return statistics.median(np.diff(moments)), memory.peak().value


def update_costs(_: Path, options: argparse.Namespace) -> None:
    """Each gets a fresh process, whose whole memory counts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, (seconds, peak) in zip(SETTINGS, pool.map(partial(cost_of_update, options), SETTINGS), strict=True):
            print(f"{name}: an update takes {seconds * 1000:.0f} ms, and peaks at {peak / 1e9:.2f} GB")
