"""Kills a worker, an actor, a node or the flow with SIGKILL at seeded moments, resumes, and checks what was stored.

Usage: python benchmarks/faults.py [--moments 32] [--seed 0] [--victims flow node].
Exits with 1 if anything was lost, doubled or left.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from local_cluster import LocalCluster, local_cluster
from tokenizers import Tokenizer, models, pre_tokenizers

import benchloom
from benchloom._campaign.plan import load_plan
from benchloom._services.embedded import embedded

# With the statuses that the run may then have. A kill can come just after a trial, or hit an idle node.
VICTIMS = {"flow": ("crashed", "ok"), "worker": ("failed", "ok"), "node": ("failed", "ok"), "actor": ("ok",)}
ITERATIONS = 10
# Each leaves a child. `side` runs in lockstep, and `work` notes each start in a place that Benchloom knows nothing of.
FUNCTION = """
import os, subprocess, time

def side(trial, number):
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    yield from trial.measure(lambda: time.sleep(0.1), samples=1)

def work(trial, starts, packs=None):
    if trial.rank == 0:
        with open(starts, "a") as file:
            print(os.getpid(), file=file)
    subprocess.Popen(["sleep", "3600"])
    assert packs is None or os.listdir(f"{packs}/data")
    yield from trial.measure(lambda: time.sleep(0.1), samples=1)
"""


@dataclass
class Bench:
    cluster: LocalCluster
    folder: Path  # No node sees it.
    starts: Path

    def start(self, results: Path, *arguments: str) -> subprocess.Popen[bytes]:
        """A run that hangs is ended, and so fails."""
        command = [sys.executable, "-m", "benchloom", "run", *arguments, "--results", str(results)]
        with results.with_suffix(".log").open("ab") as log:
            flow = subprocess.Popen(command, env=os.environ | self.cluster.env, cwd=self.folder, stdout=log, stderr=log)
        watch = threading.Timer(600, flow.terminate)
        watch.daemon = True
        watch.start()
        return flow


def write_campaign(bench: Bench) -> None:
    tokenizer = Tokenizer(models.WordLevel({"<end>": 0, "word": 1}, unk_token="word"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    (folder := bench.folder / "tokenizer").mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    about = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<end>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(about))
    (bench.folder / "texts.txt").write_text("".join("word " * count + "\n" for count in range(1, 30)))
    (bench.folder / "mine.py").write_text(FUNCTION)
    work = {"kind": "python", "function": "mine.py:work", "warmup": 0, "iterations": ITERATIONS, "threads": 1}
    args = {"starts": str(bench.starts)}
    steps = {
        "texts": {"kind": "pack", "data": "texts.txt", "tokenizer": "tokenizer", "max_length": 64, "workers": 1},
        "pair": work | {"args": args, "nodes": 2},
        "reads": work | {"args": args | {"packs": {"step": "texts"}}, "repeats": 2},
        "turns": work | {"function": "mine.py:side", "matrix": {"args.number": [0, 1]}, "repeats": 2},
    }
    (bench.folder / "campaign.yaml").write_text(json.dumps({"steps": steps}))


def query(results: Path, sql: str) -> list[tuple[Any, ...]]:
    with benchloom.connect(results) as connection:
        return connection.execute(sql).fetchall()


def candidates(victim: str, bench: Bench, flow: subprocess.Popen[bytes]) -> list[psutil.Process]:
    if victim == "flow":
        return [psutil.Process(flow.pid)]
    if victim == "node":
        return [raylet for raylet in bench.cluster.raylets if is_alive(raylet)]
    ours = {process: title for process, title in bench.cluster.of_runs().items() if title.startswith("ray::")}
    return [process for process, title in ours.items() if ("NodeAgent" in title) == (victim == "actor")]


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def run_and_kill(bench: Bench, results: Path, victim: str | None, delay: float, dice: random.Random) -> float | None:
    """The seconds from the run's opening to the kill, or with no `victim` to its end. None if the run ended first."""
    bench.starts.write_text("")
    with bench.start(results, "campaign.yaml") as flow:
        while flow.poll() is None and not any(results.glob("runs/*/runs/run.parquet")):
            time.sleep(0.02)
        opened = time.monotonic()
        while flow.poll() is None and not any(results.glob("runs/*/summary/summary.md")):
            if victim and time.monotonic() - opened > delay and (found := candidates(victim, bench, flow)):
                with suppress(psutil.NoSuchProcess):
                    dice.choice(found).kill()
                    return time.monotonic() - opened
            time.sleep(0.02)
        length = time.monotonic() - opened
        if flow.wait():
            sys.exit(f"A run that was not harmed failed:\n{results.with_suffix('.log').read_text()}")
        return None if victim else length


def faults(bench: Bench, results: Path, victim: str) -> Iterator[str]:
    """Resume the run, and say what is wrong with it."""
    passed = set(query(results, "select trial_id from trials where status = 'ok'"))
    kept = "select trial_id from trials where status = 'ok' or (status = 'superseded' and step = 'turns')"
    [(status,)] = query(results, "select status from runs")
    if status not in VICTIMS[victim]:
        yield f"the run shows as {status}"
    if left := left_over(bench):
        yield f"left before the resume: {left}"
    if code := bench.start(results, "--resume", "latest").wait():
        yield f"the resume exited with {code}"
    planned = Counter((trial.case.id, trial.repeat) for trial in load_plan(str(bench.folder / "campaign.yaml")).trials)
    if Counter(query(results, "select case_id, repeat from trials where status = 'ok'")) != planned:
        yield "not every case and repeat has exactly one ok trial"
    if not passed <= set(query(results, kept)):
        yield "a finished trial was lost"
    checks = {
        "the run is not ok": "from runs where status != 'ok'",
        "a finished trial ran again": """from trials a join trials b using (case_id, repeat)
            where a.status = 'ok' and b.attempt >= a.attempt and a.trial_id != b.trial_id""",
        "the sides of a repeat did not run together": """from trials a join trials b using (step, repeat, status)
            where step = 'turns' and status = 'ok' and (a.lockstep != b.lockstep or (a.lockstep
                and a.ended_at < b.started_at))""",
        "an attempt has iterations and no row": "from iterations anti join trials using (trial_id)",
        "an ok trial lacks iterations": f"""from trials where status = 'ok' and kind = 'python' and {ITERATIONS}
            * (config ->> 'nodes')::int != (select count(*) from iterations i where i.trial_id = trials.trial_id)""",
        "a figure counts a failed attempt": "from summary where repeats != if(step in ('reads', 'turns'), 2, 1)",
    }
    yield from (fault for fault, sql in checks.items() if query(results, sql))
    if victim != "actor" and query(results, "from trials where step = 'turns' and status = 'ok' and not lockstep"):
        yield "a side ran alone"
    [(attempts,)] = query(
        results, "select count(*) from trials where step in ('pair', 'reads') and status != 'blocked'"
    )
    if len(bench.starts.read_text().split()) > attempts:
        yield "the function ran more often than the rows say"
    if left := left_over(bench):
        yield f"left after the resume: {left}"


def left_over(bench: Bench) -> list[str]:
    deadline = time.monotonic() + 30
    while (left := bench.cluster.of_runs()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return sorted(left.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--moments", type=int, default=32)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--victims", nargs="+", choices=VICTIMS, default=list(VICTIMS))
    options = parser.parse_args()
    dice, bad = random.Random(options.seed), 0
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.NamedTemporaryFile() as starts,
        embedded(ray=False, prefect=not os.environ.get("PREFECT_API_URL")),
        local_cluster({}, {}, {}, hidden=[Path(folder)]) as cluster,
    ):
        write_campaign(bench := Bench(cluster, Path(folder), Path(starts.name)))
        length = run_and_kill(bench, bench.folder / "unharmed", None, 0, dice) or 0
        for moment in range(options.moments):
            victim, delay, killed = options.victims[moment % len(options.victims)], dice.uniform(0, length), None
            while killed is None:
                results = Path(tempfile.mkdtemp(dir=folder))
                killed, delay = run_and_kill(bench, results, victim, delay, dice), delay * 0.7
            if victim == "node":
                cluster.add()
            before = query(results, "select (from runs select status), count(*) filter (status = 'ok') from trials")[0]
            found = list(faults(bench, results, victim))
            verdict = "; ".join(found) or "whole after the resume"
            print(f"{victim} killed at {killed:.1f} s: {before[0]} with {before[1]} ok trial(s), {verdict}", flush=True)
            if found:
                bad += 1
                print(results.with_suffix(".log").read_text(), file=sys.stderr)
    print(f"{options.moments - bad} of {options.moments} runs were whole.")
    sys.exit(bool(bad))


if __name__ == "__main__":
    main()
