"""One run of plain Python with `profile: true`. Sleeps differ many times over, so that a busy machine does no harm."""

import json
import sys

import pytest
from commands import benchloom, local, query, write_campaign

from benchloom._formats.torch_trace import read_traces

BENCHMARKS = """\
import os, sys, time
from benchloom import Iteration, Metric

def wait(seconds):
    time.sleep(seconds)

def tiny():
    pass

def work(seconds=0.3):
    [tiny() for _ in range(7)]
    wait(seconds)

def dense(trial):
    def many():
        for _ in range(20000):
            tiny()
    yield from trial.measure(lambda: (many(), wait(0.02)))

def brief(trial):
    yield from trial.measure(lambda: sum(range(100)))

def untimed():
    time.sleep(0.3)

def measured(trial, seconds):
    watched = []
    yield from trial.measure(lambda: watched.append(bool(sys.getprofile())) or work(seconds))
    yield Metric("watched", sum(watched))
    yield Metric("packages", len({"pyinstrument", "ijson", "torch"} & sys.modules.keys()))

def scheduled(trial):
    for warmup in trial.schedule():
        untimed()
        for series in ("a", "b"):
            start = trial.now()
            work(0.1)
            yield Iteration(trial.now() - start, warmup=warmup, series=series)

def own_loop(trial, count):
    for _ in range(count):
        start = time.perf_counter()
        work(0.05)
        yield Iteration(time.perf_counter() - start)

def afterwards(trial, zipped=False):
    if zipped:
        return (row for rows in zip(*(trial.measure(tiny, series=name) for name in "ab")) for row in rows)
    return [Iteration(0.01) for _ in range(3) if not work(0.01)]

runs = []

def once(trial, then):
    runs.append(then)
    if len(runs) > 1:
        {"raises": sys.exit, "dies": os._exit, "hangs": time.sleep}[then](100)
    yield from trial.measure(tiny)

if __name__ == "__main__":
    work()
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiling")
    (folder / "bench.py").write_text(BENCHMARKS)
    common = {"profile": True, "warmup": 0, "iterations": 1}

    def python(function, **keys):
        return {"kind": "python", "function": f"bench.py:{function}", **common, **keys}

    parent = f"import subprocess; subprocess.run([{sys.executable!r}, 'bench.py'])"
    steps = {
        "measured": python("measured", matrix={"args.seconds": [0.03, 0.3]}),
        "scheduled": python("scheduled"),
        "loop": python("own_loop", args={"count": 5}),
        "lone": python("own_loop", args={"count": 1}),
        "program": {"kind": "command", "run": [sys.executable, "-c", parent], "files": ["bench.py"], **common},
        "dense": python("dense"),
        "brief": python("brief", warmup=5, iterations=5),
        "afterwards": python("afterwards"),
        "zipped": python("afterwards", args={"zipped": True}),
        "foreign": {"kind": "command", "run": ["true"], **common},
        **{then: python("once", args={"then": then}) for then in ("raises", "dies")},
        "hangs": python("once", args={"then": "hangs"}, timeout=5),
    }
    done = benchloom("run", write_campaign(folder, steps, repeats=1), env=local(), cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder / "results"


def test_the_waiting_function_comes_first_with_its_file_line_and_calls(results):
    first = """
        select step, series, name, file, line, in_project, calls from profiles
        where in_project and step not in ('dense', 'brief')
        qualify row_number() over (partition by trial_id, series order by host_seconds desc) = 1
        order by step, series
    """
    counted = [("lone", "", None), ("loop", "", 1), ("measured", "", 1), ("measured", "", 1), ("program", "", 1)]
    counted += [("scheduled", "a", 1), ("scheduled", "b", 1)]
    assert query(results, first) == [(*key, "wait", "bench.py", 4, True, calls) for *key, calls in counted]


def test_calls_are_counted_even_where_no_sample_fell(results):
    calls = "select distinct calls from profiles where name = 'tiny' and step != 'lone' order by calls"
    assert query(results, calls) == [(7,), (20000,)]


def test_small_calls_are_marked_as_slowed_by_the_sampler_and_a_wait_is_not(results):
    marked = """
        select name, sum(slowed_seconds) > 0.5 * sum(host_seconds) from call_paths inner join trials using (trial_id)
        where step = 'dense' and name in ('dense.many', 'wait') group by name order by name
    """
    assert query(results, marked) == [("dense.many", True), ("wait", False)]


def test_a_very_short_call_is_not_drowned_by_the_profilers_own_work(results):
    first = "select name, calls from profiles where step = 'brief' order by host_seconds desc limit 1"
    assert query(results, first) == [("brief.<lambda>", 1)]


def test_a_stack_has_neither_the_harness_nor_a_comprehension(results):
    stacks = "select distinct stack from call_paths inner join trials using (trial_id) where step = 'measured'"
    assert query(results, f"{stacks} and name = 'wait'") == [(["measured", "measured.<lambda>", "work"],)]
    assert query(results, "from profiles where file = 'bench.py' and name like '%listcomp%'") == []


def test_own_times_add_up_to_the_iteration_and_nothing_outside_it_counts(results):
    sums = "select sum(host_seconds) / max(iteration_seconds) from profiles group by trial_id, series"
    assert query(results, sums) == [(pytest.approx(1),)] * 9
    assert query(results, "from profiles where name = 'untimed'") == []


def test_profiled_iterations_take_turns_and_are_in_no_figure(results):
    assert query(results, "select distinct lockstep from trials where step = 'measured'") == [(True,)]
    assert query(results, "select distinct value from metrics") == [(0,)]
    rows = "select count(*) from iterations inner join trials using (trial_id) where step = 'measured'"
    assert query(results, rows) == [(2,)]
    waits = "select sum(host_seconds) filter (name = 'wait') > 0.5 * sum(host_seconds) from profiles"
    assert query(results, f"{waits} where step = 'measured' group by trial_id") == [(True,)] * 2


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ("afterwards", "No iteration could be watched"),
        ("zipped", "No iteration could be watched"),
        ("foreign", "Only Python programs are profiled"),
        ("raises", "raised SystemExit"),
        ("dies", "did not end. The process"),
        ("hangs", "did not end. The trial passed its timeout"),
    ],
)
def test_a_trial_that_cannot_be_profiled_passes_and_says_why(results, step, reason):
    [(status, said)] = query(results, f"select status, details ->> 'no_profile' from trials where step = '{step}'")
    assert (status, reason in said) == ("ok", True), said
    assert query(results, f"from summary where step = '{step}' and metric = 'median_seconds'")


def test_the_samples_stay_as_a_trace(results):
    [file] = results.glob("runs/*/profiles/loop-*/trace.json")
    assert json.loads(file.read_text())["traceEvents"]
    [[rows]] = (trial.profiles for trial in read_traces([file]).trials)
    assert max(rows, key=lambda row: row.host_seconds).name == "wait"
