"""What a trial costs beyond its function in a fresh Python process, and whether the flow's memory stays flat.

Usage: python benchmarks/orchestration.py cost [--trials 15] | memory [--trials 1000]. Run it on an idle machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import psutil
from local_cluster import local_cluster

import benchloom
from benchloom._services.embedded import embedded

FUNCTION = """
import torch

def product():
    return torch.ones(64, 64) @ torch.ones(64, 64)

def work(trial, case=0):
    yield from trial.measure(product, samples=1)

if __name__ == "__main__":
    for _ in range(13):
        product()
"""


def start(folder: Path, env: dict[str, str], cases: int, repeats: int) -> subprocess.Popen[bytes]:
    step = {"kind": "python", "function": "mine.py:work", "threads": 1, "matrix": {"args.case": list(range(cases))}}
    (folder / "campaign.yaml").write_text(json.dumps({"repeats": repeats, "steps": {"mine": step}}))
    command = [sys.executable, "-m", "benchloom", "run", "campaign.yaml", "--results", "results"]
    with (folder / "log").open("w") as log:
        return subprocess.Popen(command, env=os.environ | env, cwd=folder, stdout=log, stderr=log)


def finish(flow: subprocess.Popen[bytes], folder: Path) -> list[float]:
    """The moment at which each trial of the latest run ended."""
    if flow.wait():
        sys.exit((folder / "log").read_text())
    latest = "select epoch(ended_at) from trials where run_id = (select max(run_id) from runs) order by ended_at"
    with benchloom.connect(folder / "results") as connection:
        return [moment for (moment,) in connection.execute(latest).fetchall()]


def cost(folder: Path, trials: int) -> None:
    """Each repeat reserves the node anew, which is the dearest way to run trials. The two sides take turns."""
    bare, ours = [], []
    with local_cluster({}) as cluster:
        for _ in range(3):
            for _ in range(trials // 3):
                begun = time.perf_counter()
                subprocess.run([sys.executable, "mine.py"], cwd=folder, check=True)
                bare.append(time.perf_counter() - begun)
            ends = finish(start(folder, cluster.env, 1, trials // 3 + 1), folder)
            ours += [later - earlier for earlier, later in pairwise(ends)]
    for name, seconds in (("A fresh Python process", bare), ("From one trial's end to the next one's", ours)):
        print(f"{name}: median {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")
    extra, ratio = statistics.median(ours) - statistics.median(bare), statistics.median(ours) / statistics.median(bare)
    print(f"Orchestration: {extra:.2f} s a trial, a ratio of {ratio:.2f}")


def memory(folder: Path, trials: int) -> None:
    with local_cluster({}, {}) as cluster:
        flow = start(folder, cluster.env, 10, trials // 10)
        process, mark = psutil.Process(flow.pid), 1
        while flow.poll() is None and mark < 10:
            time.sleep(1)
            if (done := len(list(folder.glob("results/runs/*/trials/*.parquet")))) >= mark * trials / 10:
                facts = process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()
                print("After {} trials: {:.1f} MB, {} threads, {} open files".format(done, *facts), flush=True)
                mark += 1
        ends = finish(flow, folder)
    print(f"{len(ends)} trials passed in {(ends[-1] - ends[0]) / 60:.1f} min on two nodes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cost", "memory"])
    parser.add_argument("--trials", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, embedded(ray=False, prefect=not os.environ.get("PREFECT_API_URL")):
        Path(folder, "mine.py").write_text(FUNCTION)
        measure, trials = (cost, 15) if options.what == "cost" else (memory, 1000)
        measure(Path(folder), options.trials or trials)


if __name__ == "__main__":
    main()
