"""Two runs do not blame the code for the machine, nor the machine for the code."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from commands import query
from fleets import store
from noisy_runs import STEADY, case

from benchloom._analysis.verdicts.compare import compare
from benchloom._analysis.verdicts.comparison import Conclusion
from benchloom._core.kinds import KINDS
from benchloom.tasks.worker.machine_speed import Counters, shares

QUIET = {"probe_seconds": 0.02, "python": "3.11", "running_share": 1, "waiting_share": 0, "stolen_share": 0}
QUIET |= {"rank": 0, "process_cores": 1, "node_cores": 1}
BUSY = {"running_share": 0.5, "waiting_share": 0.5, "process_cores": 0.5, "node_cores": 2}
CROWDED = {"running_share": 0.1, "waiting_share": 0.9, "process_cores": 1.95, "node_cores": 2}
STACKED = {"running_share": 0.25, "waiting_share": 0.75, "process_cores": 1, "node_cores": 2}
ASLEEP = {"running_share": 0.002, "process_cores": 0.002, "node_cores": 0.002}


def on(name, seconds, machine, **row):
    """`machine` has what differs from a quiet one. With None, the trials noted nothing."""
    trials = case(name, STEADY * seconds, **row)
    for trial in trials if machine is not None else ():
        trial["machine_speed"] = [QUIET | machine]
        if "gpu" in machine:
            trial["ranks"][0]["device"] = "cuda:0"
            trial["telemetry"] = [{"rank": 0, "gpu_utilization": share} for share in (machine["gpu"], None)]
    return trials


# The baseline's machine, the second run's time and machine, and the verdict.
CHANGES = {
    "busy": ({}, 2, BUSY, "machine"),
    "busy, and far slower still": ({}, 3, BUSY, "slower"),
    "busy both times": (BUSY, 1.3, BUSY, "slower"),
    "idle again": (BUSY, 0.5, {}, "machine"),
    "idle again, and far faster still": (BUSY, 0.3, {}, "faster"),
    "idle again, and yet no faster": (BUSY, 1, {}, "machine"),
    "idle again, and yet slower": (BUSY, 1.3, {}, "slower"),
    "quiet": ({}, 1.05, {"probe_seconds": 0.0202}, "slower"),
    "a slower core": ({}, 1.3, {"probe_seconds": 0.026}, "machine"),
    "a slower probe of another Python": ({}, 1.3, {"probe_seconds": 0.026, "python": "3.12"}, "slower"),
    "stolen time": ({}, 1.25, {"running_share": 0.8, "stolen_share": 0.2}, "machine"),
    "its own threads crowd it": ({}, 2, BUSY | {"process_cores": 2}, "slower"),
    "they crowd it, beside a small load": ({}, 1.3, CROWDED, "slower"),
    "two threads share the core that a load leaves": ({}, 19, STACKED, "machine"),
    "they shared it in the baseline": (STACKED, 0.05, {}, "machine"),
    "they shared it in the baseline, and yet it is slower": (STACKED, 1.3, {}, "slower"),
    "asleep": (ASLEEP, 1.3, ASLEEP | {"waiting_share": 0.01, "node_cores": 2, "probe_seconds": 0.03}, "slower"),
    "it spins where it slept": (ASLEEP, 1.5, BUSY, "slower"),
    "a GPU that stayed busy": ({"gpu": 0.99}, 1.3, BUSY | {"gpu": 0.98}, "slower"),
    "a GPU that starved": ({"gpu": 0.9}, 1.5, BUSY | {"gpu": 0.6}, "machine"),
    "a GPU that the code starves": ({"gpu": 0.9}, 1.5, {"gpu": 0.6}, "slower"),
    "a GPU without telemetry": ({"gpu": None}, 1.5, BUSY | {"gpu": None}, "slower"),
    "an older baseline": (None, 2, BUSY, "slower"),
}


def test_a_change_is_put_down_to_the_machine_only_as_far_as_that_changed():
    before = store(*(trial for name, (old, *_) in CHANGES.items() for trial in on(name, 1, old)))
    after = store(*(trial for name, (_, *new, _) in CHANGES.items() for trial in on(name, *new)))
    rows = compare(before.folder, after.folder).rows
    found = {row.params["v"]: "machine" if row.machine_explains else row.verdict for row in rows}
    assert found == {name: verdict for name, (*_, verdict) in CHANGES.items()}


def test_the_machine_leaves_a_comparison_open_and_excuses_no_score():
    def run(seconds, machine, size):
        return store(*on("a", seconds, machine, reports={"size": ("lower", size)})).folder

    before = run(1, {}, 10)
    found = compare(before, run(2, BUSY, 10))
    assert (found.conclusion, found.regressed, found.passes(strict=True)) == (Conclusion.UNSURE, False, False)
    assert found.headline.startswith("Could not tell: the machine's own speed changed, which may explain 1 figure(s).")
    [row] = (row for row in found.rows if row.machine_explains)
    assert (row.verdict, row.note, row.repeats_needed) == ("inconclusive", "machine 100% slower", None)
    assert [row.metric for row in compare(before, run(2, BUSY, 15)).rows if row.regression] == ["size"]


def test_history_marks_no_step_that_the_machine_explains():
    for night in range(8):
        seconds, machine = (1, {}) if night < 5 else (2, BUSY)
        run = store(*on("machine", seconds, machine), *on("code", seconds, {}), *on("both", seconds**2, machine))
        run.write("runs", "run", [{"campaign": "c", "started_at": datetime(2026, 1, night + 1, tzinfo=UTC)}])
    marked = "select params ->> 'v', day(started_at) from history where stepped order by all"
    assert query("results", marked) == [("both", 6), ("code", 6)]


def test_only_the_kinds_that_measure_hardware_say_so():
    command = KINDS["command"].config
    assert [KINDS[kind].config.measures_hardware for kind in ("gemm", "python", "train")] == [True, False, False]
    assert [command(run=["x"], parser=each).for_rank().measures_hardware for each in ("hpl", None)] == [True, False]


@pytest.mark.parametrize(
    ("cpu", "threads", "pressure", "running", "waiting"),
    [
        (5, {"a": (5, 5)}, 0, 0.5, 0.5),
        (10, {"a": (5, 5), "b": (5, 5)}, 0, 0.25, 0.75),  # Either thread may hold up the other.
        (10, dict.fromkeys("abcde", (2, 8)), 0, 0.1, 0.9),
        (0.1, {"a": (0.1, 0.2)}, 10, 0.01, 0.02),  # It sleeps.
        (5, {}, 10, 0.5, 0.5),  # Its programs have ended, and all cores had a queue.
    ],
)
def test_shares_of_ten_seconds(cpu, threads, pressure, running, waiting):
    found = shares(Counters(0, 0, {}, {}, 0), Counters(10, cpu, threads, {}, pressure), 10, 0)
    assert (found["running_share"], found["waiting_share"]) == pytest.approx((running, waiting))


# In a process of its own, as the threads and children of the tests' process would count too.
NOTED = """
import json, os, time
from benchloom import Iteration
from benchloom.tasks.worker.machine_speed import noting_machine_speed

def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def rows(function):
    spin(0.1)  # Set-up, which counts for nothing.
    for _ in range(4):
        start = time.perf_counter()
        function(0.1)
        yield Iteration(time.perf_counter() - start)

for function in (spin, time.sleep):
    list(noting_machine_speed(rows(function), lambda _, row: print(json.dumps(row))))
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="needs the kernel's scheduler statistics")
def test_a_rank_sees_its_wait_for_a_shared_core_unless_it_sleeps():
    on_one_core = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n"
    with subprocess.Popen([sys.executable, "-c", on_one_core + "while True: pass"]) as rival:
        try:
            said = subprocess.check_output([sys.executable, "-c", on_one_core + NOTED])
        finally:
            rival.kill()
    working, sleeping = map(json.loads, said.splitlines())
    assert working["waiting_share"] > working["running_share"] / 3 > 0  # A pause of the machine would lower both.
    assert sleeping["running_share"] < 0.2
