"""What a trial costs beyond a fresh Python process, what the services cost, and what the flow needs.

Usage: python benchmarks/orchestration.py cost | first | services | memory | nodes [--trials N].
Run it on an idle machine.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil
from local_cluster import local_cluster
from scipy import stats

import benchloom
from benchloom._services.embedded import embedded

PRODUCT = "torch.ones(64, 64) @ torch.ones(64, 64)"
FUNCTION = """
{imports}

def call():
    return {call}

def work(trial):
    yield from trial.measure(call, samples=1)

if __name__ == "__main__":
    for _ in range(13):
        call()
"""
FILES = {
    "plain.py": FUNCTION.format(imports="", call="sum(range(1000))"),
    "with_torch.py": FUNCTION.format(imports="import torch", call=PRODUCT),
    "all_cores.py": FUNCTION.format(imports="import torch; a = torch.randn(512, 512)", call="(a @ a).relu()"),
}


def start(folder: Path, env: dict[str, str], step: dict[str, Any], repeats: int) -> subprocess.Popen[bytes]:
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


def seconds_of(command: list[str], folder: Path, env: dict[str, str] | None = None) -> float:
    begun = time.perf_counter()
    subprocess.run(command, cwd=folder, env=os.environ | (env or {}), check=True, capture_output=True)
    return time.perf_counter() - begun


def described(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def cost(folder: Path, trials: int) -> None:
    """A trial and its bare counterpart take turns."""
    steps = {
        name: {"kind": "python", "function": f"{name}:work", "threads": 1} for name in ("plain.py", "with_torch.py")
    }
    counterparts = {name: [sys.executable, name] for name in steps} | {"true": [sys.executable, "-c", "pass"]}
    with own_prefect(), local_cluster({}) as cluster:
        for name, step in (steps | {"true": {"kind": "command", "run": ["true"]}}).items():
            bare, ours = [], []
            for _ in range(3):
                bare += (seconds_of(counterparts[name], folder) for _ in range(trials // 3))
                ends = finish(start(folder, cluster.env, step, trials // 3 + 1), folder)
                ours += [later - earlier for earlier, later in pairwise(ends)]
            extra = statistics.median(ours) - statistics.median(bare)
            print(
                f"{name}: a fresh Python process {described(bare)}; a trial {described(ours)}; {extra:+.2f} s",
                flush=True,
            )


def first(folder: Path, runs: int) -> None:
    """Each run starts its own services, from a home that Benchloom has never used."""
    (folder / "one.yaml").write_text(json.dumps({"steps": {"one": {"kind": "python", "function": "plain.py:work"}}}))
    command = [sys.executable, "-m", "benchloom", "run", "one.yaml"]
    seconds = [seconds_of(command, folder, {"BENCHLOOM_HOME": str(folder / f"home-{run}")}) for run in range(runs)]
    print(f"A first run of one trivial trial: {described(seconds)}")


def services(folder: Path, pairs: int) -> None:
    """One torch step on all cores, in turns under `run` with its embedded services, and under `trial`."""
    keys = {"function": "all_cores.py:work", "warmup": 200, "duration": 6}
    (folder / "all.yaml").write_text(json.dumps({"steps": {"all": {"kind": "python", **keys}}}))
    commands = {"run": ["run", "all.yaml"], "trial": ["trial", "python", *(f"--set={k}={v}" for k, v in keys.items())]}

    def speed(name: str) -> float:
        command = [sys.executable, "-m", "benchloom", *commands[name], "--format=json"]
        rows = json.loads(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)
        return next(row["value"] for row in rows if row["metric"] == "samples_per_second")

    logs = []
    for pair in range(pairs):
        speeds = {name: speed(name) for name in sorted(commands, reverse=bool(pair % 2))}
        logs.append(math.log(speeds["run"] / speeds["trial"]))
        print(f"run {speeds['run']:.1f} a second, trial {speeds['trial']:.1f}", flush=True)
    mean, reach = statistics.mean(logs), stats.t.ppf(0.975, pairs - 1) * stats.sem(logs)
    print(
        "Under run the speed is {:.3f} of trial's ({:.3f} to {:.3f}).".format(
            *map(math.exp, (mean, mean - reach, mean + reach))
        )
    )


def own_prefect() -> AbstractContextManager[object]:
    return embedded(ray=False, prefect=not os.environ.get("PREFECT_API_URL"))


def followed(folder: Path, nodes: int, trials: int) -> Iterator[tuple[int, psutil.Process]]:
    """Run trials of a program that does nothing, and yield the flow's process after each tenth of them but the last."""
    with own_prefect(), local_cluster(*[{"cpus": 1}] * nodes) as cluster:
        flow = start(folder, cluster.env, {"kind": "command", "run": ["true"]}, trials)
        for mark in range(trials // 10, trials, trials // 10):
            while (done := len(list(folder.glob("results/runs/*/trials/*.parquet")))) < mark and flow.poll() is None:
                time.sleep(1)
            yield done, psutil.Process(flow.pid)
        finish(flow, folder)
    shutil.rmtree(folder / "results")


def memory(folder: Path, trials: int) -> None:
    sizes = {}
    for done, flow in followed(folder, 2, trials):
        sizes[done] = flow.memory_info().rss
        facts = done, sizes[done] / 1e6, flow.num_threads(), flow.num_fds()
        print("After {} trials: {:.1f} MB, {} threads, {} open files".format(*facts), flush=True)
    print(f"The slope is {statistics.linear_regression(list(sizes), list(sizes.values())).slope / 1e3:.1f} KB a trial.")


def nodes(folder: Path, trials: int) -> None:
    for count in (3, 30):
        spent = {done: sum(flow.cpu_times()[:2]) for done, flow in followed(folder, count, trials)}
        slope = statistics.linear_regression(list(spent), list(spent.values())).slope
        print(f"On {count} nodes, a trial costs the flow {slope * 1e3:.0f} ms of CPU time.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    measures = {"cost": (cost, 15), "first": (first, 5), "services": (services, 10)}
    measures |= {"memory": (memory, 3000), "nodes": (nodes, 180)}
    parser.add_argument("what", choices=measures)
    parser.add_argument("--trials", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        measure, trials = measures[options.what]
        measure(Path(folder), options.trials or trials)


if __name__ == "__main__":
    main()
