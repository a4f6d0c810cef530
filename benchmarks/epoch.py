"""The estimate of an epoch beside a real one. Run it on an idle machine: python benchmarks/epoch.py

Each estimate is one short trial with the default number of steps, on a seed of its own. The real epoch is timed by
the wall clock, from its first step to the end of its save. It stops for the short trials at even intervals, with its
clock stopped too, so that a change in the machine's speed affects both sides.
"""

import argparse
import math
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from train_runs import SMALL_LLAMA, Records, skewed_packs, store, train_rank

import benchloom
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.worker.rank import Rank, run_rank

CASES: dict[str, dict[str, Any]] = {
    "packed": {},
    "packed, LoRA, chunked loss": {"lora": {"rank": 8}, "loss": "chunked"},
    "padded, batches of 1": {"batching": "padded"},
    "padded, batches of 4": {"batching": "padded", "batch_size": 4},
}
# The second figure is the estimate by the plain rate of the same steps, which has no fixed time for a step.
ESTIMATES = """
    with work as (
        select trial_id, metric, value from metrics where metric in ('epoch_flops', 'epoch_padded_tokens')
    ),
    plain as (
        select trial_id, max(value) * sum(seconds) / sum(if(metric = 'epoch_flops', flops, padded_tokens)) as stepping
        from job_iterations join work using (trial_id) where not warmup group by trial_id
    )
    select epoch_seconds, stepping + epoch_save_seconds
    from train_summary join trials using (case_id) join plain using (trial_id)
"""


def real_epoch(config: Train, scratch: Path, stops: int, meanwhile: Callable[[], None]) -> tuple[float, int]:
    """Return the epoch's seconds and its steps."""
    start = end = 0.0
    steps = made = 0

    def report(topic: str, row: dict[str, Any]) -> None:
        nonlocal start, end, steps, made
        if topic == "iterations":
            start, steps = start or time.perf_counter() - row["seconds"], steps + 1
            if made < math.floor(row["epoch"] * stops + 0.5):
                before, made = time.perf_counter(), made + 1
                meanwhile()
                start += time.perf_counter() - before
            end = time.perf_counter()
        elif row.get("metric") == "save_complete_seconds":
            end += row["value"]

    scratch.mkdir()
    if error := run_rank(Rank("train", config, 0, str(scratch)), report).error:
        raise RuntimeError(error)
    return end - start, steps


def compare(folder: Path, settings: dict[str, Any], count: int, pool: ProcessPoolExecutor) -> str:
    trials: list[Records] = []

    def estimate() -> None:
        trials.append(pool.submit(train_rank, Train(**settings, seed=len(trials)), folder / str(len(trials))).result())

    folder.mkdir()
    real, steps = real_epoch(Train(**settings, epochs=1, warmup=0), folder / "real", count, estimate)
    store(folder / "results", {f"seed {seed}": [[records]] for seed, records in enumerate(trials)})
    errors = np.array(benchloom.connect(folder / "results").sql(ESTIMATES).fetchall()).T / real - 1
    cells = (f"{sum(abs(each) <= 0.1)} of {len(each)} | {min(each):+.0%} to {max(each):+.0%}" for each in errors)
    return f"{steps} | {real:.1f} s | {' | '.join(cells)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=800)
    parser.add_argument("--estimates", type=int, default=10)
    options = parser.parse_args()
    print("| Case | Steps | Real epoch | Within 10% | Errors | Plain rate: within 10% | Its errors |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        data = skewed_packs(Path(folder), options.samples, 512)
        common = SMALL_LLAMA | {"ranks": 1, "data": data, "save": "blocking", "save_steps": 10**6}
        for name, settings in CASES.items():
            print(f"| {name} | {compare(Path(folder, name), common | settings, options.estimates, pool)} |", flush=True)


if __name__ == "__main__":
    main()
