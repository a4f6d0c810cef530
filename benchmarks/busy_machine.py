"""Two separate runs, one on a quiet machine and one beside a load: is the code blamed for the machine?

python benchmarks/busy_machine.py [--rounds 5] [--workloads cpu sleep program threads]    # Linux, on a quiet machine
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from benchloom._analysis.verdicts.compare import compare
from benchloom._core.tables import Table, markdown

# The command line on the local executor, which spares each of the many runs the start of Ray and Prefect.
COMMAND = [sys.executable, "-P", str(Path(__file__).parents[1] / "tests/support/without_services.py")]
FUNCTIONS = """
import json, os, time
WORK = float(os.environ["WORK"])
ROWS = [{"id": n, "name": str(n)} for n in range(500)]

def cpu(trial):
    return trial.measure(lambda: [json.loads(json.dumps(ROWS)) for _ in range(round(20 * WORK))])

def sleep(trial):
    return trial.measure(lambda: time.sleep(0.02 * WORK))

def threads(trial):
    import torch
    x = torch.randn(384, 384)
    return trial.measure(lambda: [x @ x for _ in range(round(10 * WORK))])
"""
PROGRAM = "import os; sum(n * n for n in range(int(2e6 * float(os.environ['WORK']))))"
STEPS = {
    "cpu": {"kind": "python", "function": "bench.py:cpu", "threads": 1},
    "sleep": {"kind": "python", "function": "bench.py:sleep", "threads": 1},
    "program": {"kind": "command", "run": [sys.executable, "-S", "-c", PROGRAM]},
    "threads": {"kind": "python", "function": "bench.py:threads", "threads": 2},
}
# Each is the work, and the number of busy processes on the two cores.
RUNS = {
    "same code": (1, 0),
    "same code, one core busy": (1, 1),
    "same code, both cores busy": (1, 3),
    "30% more work": (1.3, 0),
    "five times the work, both cores busy": (5, 3),
}


@contextmanager
def load(processes):
    with ExitStack() as stack:
        for _ in range(processes):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]))
            stack.callback(process.kill)
        yield


def run(folder, steps, repeats, work, busy):
    steps = {name: step | {"duration": 0.5, "warmup": 1, "env": {"WORK": str(work)}} for name, step in steps.items()}
    (folder / "campaign.yaml").write_text(json.dumps({"repeats": repeats, "steps": steps}))
    before, env = set(folder.glob("results/runs/*")), os.environ | {"TEST_NODES": "[{}]"}
    with load(busy):
        subprocess.run([*COMMAND, "run", "campaign.yaml"], cwd=folder, env=env, check=True, capture_output=True)
    [new] = set(folder.glob("results/runs/*")) - before
    return new


def comparisons(steps, repeats):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("bench.py").write_text(FUNCTIONS)
        quiet = run(folder, steps, repeats, 1, 0)
        runs = {title: run(folder, steps, repeats, *setting) for title, setting in RUNS.items()}
        yield from ((title, compare(quiet, each)) for title, each in runs.items())
        yield "same code, after a busy baseline", compare(runs["same code, both cores busy"], quiet)


def table(steps, rounds, repeats):
    found = defaultdict(list)
    for _ in range(rounds):
        for title, comparison in comparisons(steps, repeats):
            for row in comparison.worst_first():
                found[row.step, title].append(row)
    rows = []
    for (step, title), each in sorted(found.items(), key=lambda item: item[0][0]):
        words = Counter("the machine" if row.machine_explains else row.word for row in each)
        times = median(row.ratio if row.better == "lower" else 1 / row.ratio for row in each)
        tally = ", ".join(f"{count} {word}" for word, count in words.most_common())
        rows.append([step, title, f"{times:.2f}", f"{median(row.machine_ratio for row in each):.2f}", tally])
    return Table(["Workload", "Second run", "Ratio of times", "Machine's ratio", "Verdicts"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--workloads", nargs="+", choices=STEPS, default=list(STEPS))
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    print(markdown(table({name: STEPS[name] for name in options.workloads}, options.rounds, options.repeats)))
