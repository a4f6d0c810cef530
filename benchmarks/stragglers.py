"""How often a planted straggler is named, with its cause. Run it on two idle cores: python benchmarks/stragglers.py

A run is one real trial of two ranks, with the default number of steps. The same two processes serve all runs.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from train_runs import SMALL_LLAMA, Records, skewed_packs, store, train_rank

import benchloom
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.packs import PackedSamples

CAUSES = ("device", "batches", "loader")
SOUND = {"sound": {}, "sound, uneven": {"batching": "padded", "batch_size": 2}}
LOADING_SECONDS = 0.04
REDONE_PRODUCTS = 6


def slow_product(layer: torch.nn.Module, inputs: tuple[torch.Tensor, ...], _: torch.Tensor) -> None:
    if isinstance(layer, torch.nn.Linear) and not inputs[0].is_meta:  # FLOPs are counted on the meta device.
        for _again in range(REDONE_PRODUCTS):
            torch.nn.functional.linear(inputs[0].detach(), layer.weight.detach())


def planted(plant: str) -> AbstractContextManager[Any]:
    batch = PackedSamples.batch
    if plant == "device":
        return torch.nn.modules.module.register_module_forward_hook(slow_product)
    if plant == "batches":
        return mock.patch.object(PackedSamples, "batch", lambda data, rows: batch(data, np.repeat(rows, 2)))
    if plant == "loader":
        return mock.patch.object(PackedSamples, "batch", lambda *both: time.sleep(LOADING_SECONDS) or batch(*both))
    return nullcontext()


def run(config: Train, scratch: Path, rank: int, plant: str) -> Records:
    with planted(plant):
        return train_rank(config, scratch, rank)


def named(folder: Path, results: Path, runs: int) -> dict[str, list[tuple[int, str, float]]]:
    """Make all runs, and return each one's rows of `stragglers`. The plant is on rank 0 and rank 1 in turn."""
    common, cases = SMALL_LLAMA | {"ranks": 2, "data": skewed_packs(folder, 1000, 256)}, {}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for number, strategy, plant in product(range(runs), ("ddp", "fsdp"), (*CAUSES, *SOUND)):
            config = Train(**common, **SOUND.get(plant, {}), strategy=strategy, seed=number)
            name = f"{strategy} {plant} {number}"
            ranks = [pool.submit(run, config, folder / name, rank, plant * (rank == number % 2)) for rank in (0, 1)]
            cases[name] = [[rank.result() for rank in ranks]]
    store(results, cases)
    rows = benchloom.connect(results).sql("select step, rank, cause, lost_share from stragglers").fetchall()
    return {name: [row[1:] for row in rows if row[0] == name] for name in cases}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--results", type=Path, help="A new folder in which to keep the rows.")
    runs = (options := parser.parse_args()).runs
    with tempfile.TemporaryDirectory() as folder:
        found = named(Path(folder), options.results or Path(folder, "results"), runs)
    print("| Strategy | Plant | Right | Wrong rank or cause | None named | Median share lost |")
    print("|---|---|---:|---:|---:|---:|")
    for strategy, plant in product(("ddp", "fsdp"), (*CAUSES, *SOUND)):
        answers = [found[f"{strategy} {plant} {number}"] for number in range(runs)]
        right = [
            rows[0][2] for number, rows in enumerate(answers) if [row[:2] for row in rows] == [(number % 2, plant)]
        ]
        none, share = answers.count([]), f"{np.median(right):.0%}" if right else ""
        cells = f"`{strategy}`", plant, len(right) if plant in CAUSES else "", runs - none - len(right), none, share
        print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    main()
