import itertools
import math
import sys
import time
import traceback
import tracemalloc

import numpy as np
import pytest
import torch
from tiny import run_here

from benchloom import Iteration, Metric
from benchloom._core.throughput import Throughput
from benchloom.tasks.hardware.clock import Clock
from benchloom.tasks.worker.frames import in_one_chunk
from benchloom.tasks.worker.spool import parse_spool, read_spool, spool_writer


def run_function(tmp_path, body, **settings):
    (tmp_path / "mine.py").write_text(f"from benchloom import *\nimport math, torch\ndef f(trial):\n    {body}\n")
    return run_here("python", tmp_path, function="mine.py:f", **settings)


def test_measure_times_the_call_alone_and_flags_warm_up(tmp_path, monkeypatch):
    readings = iter([0, 9, 100, 101, 200, 202])
    monkeypatch.setattr(Clock, "now", lambda _: next(readings))
    ran = run_function(tmp_path, "yield from trial.measure(int, series='s', tokens=4)", warmup=1, iterations=2)
    assert ran.column("seconds") == [9, 1, 2]
    assert ran.column("warmup") == [True, False, False]
    assert (ran.column("iteration"), ran.column("tokens"), ran.column("samples")) == ([0, 1, 2], [4] * 3, [None] * 3)


def test_a_duration_starts_after_warm_up_and_replaces_iterations(tmp_path, monkeypatch):
    monkeypatch.setattr(Clock, "now", lambda _: torch.seconds)
    monkeypatch.setattr(torch, "seconds", 0, raising=False)
    body = "yield from trial.measure(lambda: setattr(torch, 'seconds', torch.seconds + 25))"
    ran = run_function(tmp_path, body, warmup=2, iterations=1, duration="1m")
    assert ran.column("warmup") == [True, True, False, False, False]


CALLS_AT_EVERY_DEPTH = """
import resource
from benchloom import Metric

def leaf(a=0, b=0, c=0, d=0, e=0, f=0, g=0, h=0, i=0, j=0, k=0, l=0): pass

def page_faults(depth):
    if depth:
        return page_faults(depth - 1)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(500):
        leaf()
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

def f(trial):
    yield Metric("faults", max(map(page_faults, range(400))))
"""


def test_a_call_maps_no_memory_at_any_depth(tmp_path):
    (tmp_path / "mine.py").write_text(CALLS_AT_EVERY_DEPTH)
    assert run_here("python", tmp_path, function="mine.py:f").metrics["faults"] < 50  # On a border, 500.


def test_a_walk_of_the_stack_allocates_little():
    @in_one_chunk
    def peak_of_first_walk():
        tracemalloc.start()
        list(traceback.walk_stack(sys._getframe()))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_of_first_walk() < 200_000  # The wrapper's frame object alone has 524 KB.


def test_the_clock_waits_for_a_gpu_before_it_reads(monkeypatch):
    events = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: events.append(str(device)))
    monkeypatch.setattr(time, "perf_counter", lambda: events.append("read"))
    Clock(torch.device("cpu")).now()
    Clock(torch.device("cuda", 1)).now()
    assert events == ["read", "cuda:1", "read"]


def test_gemm_counts_two_operations_per_term(tmp_path, monkeypatch):
    monkeypatch.setattr(Clock, "now", lambda _, ticks=itertools.count(): next(ticks))  # noqa: B008
    ran = run_here("gemm", tmp_path, sizes=[4, 10], warmup=0, iterations=1, precision="bfloat16")
    assert (ran.column("series"), ran.column("flops"), ran.column("seconds")) == (["4", "10"], [128, 2000], [1, 1])


def test_a_precision_that_the_device_lacks_is_unsupported(tmp_path):
    ran = run_here("gemm", tmp_path, precision="tf32")
    assert (ran.status, ran.records["iterations"]) == ("unsupported", [])


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_never_falls_back_to_the_cpu(tmp_path):
    ran = run_here("gemm", tmp_path, gpus=1)
    assert ran.status == "failed"
    assert "needs GPU 0" in ran.error


def test_the_seed_fixes_a_functions_random_numbers(tmp_path):
    values = [run_function(tmp_path, "return Metric('r', torch.rand(()))", seed=seed).metrics for seed in (1, 1, 2)]
    assert values[0] == values[1] != values[2]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("yield trial.measure(int)", "yield from trial.measure"),
        ("yield Iteration(-1)", "seconds must be finite and not negative"),
        ("yield Iteration(math.nan)", "seconds must be finite"),
        ("yield Iteration(1, samples=1.5)", "samples must be a whole number"),
        ("yield Metric('m', '3')", "m must be a number"),
        ("yield Metric('m', 3, better='more')", "better must be one of"),
        ("yield from [Metric('m', 3)] * 2", "yielded twice"),
        ("yield from trial.measure(lambda: (n for n in range(9)))", "only the making of a generator"),
        ("yield from trial.measure(int, warmup=True)", "takes no warmup"),
        ("row = Iteration(1); row.tokens = 3.5; yield row", "tokens must be a whole number"),
        ("return 3", "returned 3"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_a_misused_function_fails_with_the_cause(tmp_path, body, message):
    ran = run_function(tmp_path, body)
    assert ran.status == "failed"
    assert message in ran.error.splitlines()[0]


def test_a_value_that_is_not_finite_is_kept_and_flagged(tmp_path):
    ran = run_function(tmp_path, "yield Iteration(0, loss=math.inf)")
    assert (ran.status, ran.flags, ran.column("loss")) == ("ok", {"non-finite"}, [math.inf])


def test_rows_take_numpy_and_torch_scalars():
    row = Iteration(np.float32(0.5), samples=torch.tensor(3), tokens=np.int64(4))
    assert [type(value) for value in (row.seconds, row.samples, row.tokens)] == [float, int, int]
    assert Metric("m", torch.tensor(0.25)).value == 0.25


def test_the_live_line_is_total_work_over_total_time_without_warm_up():
    lines = []
    throughput = Throughput(lines.append)
    for seconds, warmup in ((50, True), (1, False), (3, False)):
        throughput.add(Iteration(seconds, tokens=100, warmup=warmup))
    throughput.show()
    assert lines[-1] == "iteration 2: 2 s each, 50 tokens/s"


@pytest.mark.parametrize("size", [1, 30, 10_000])
def test_the_spool_gives_whole_records_once(tmp_path, size):
    records = [("outputs", {"text": text}) for text in ("a\nb", "\u2028\r", "é" * 50, "\udc80")]
    with spool_writer(tmp_path / "spool") as append:
        for record in records:
            append(*record)
    with (tmp_path / "spool").open("a") as file:
        file.write('["half a rec')
    data = b""
    while chunk := read_spool(tmp_path / "spool", len(data), size):
        data += chunk
    assert parse_spool(data) == records
