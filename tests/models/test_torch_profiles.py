import json
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from tiny import run_here

from benchloom._campaign.fingerprint import changes
from benchloom.tasks.profiling import measured, profiler

BENCHMARK = """\
import time
import torch

def load():
    time.sleep(0.05)
    return torch.ones(4, 8)

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))

    def forward(self, x):
        time.sleep(0.02)
        return self.layers(x).clone()

def bench(trial, compiled=False):
    net = Net().to(trial.device)
    run = torch.compile(net.layers, backend="eager") if compiled else net
    yield from trial.measure(lambda: run(load().to(trial.device)))
"""
DEVICES = [0, pytest.param(1, marks=pytest.mark.gpu)]
SHAPE = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "vocab_size": 32}
LLAMA = {"model": "preset:llama-small", "sequence_length": 4, "architecture": SHAPE, "warmup": 1, "iterations": 2}


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    """Three steps a session, however long they take, as a lone step that is interrupted cannot align the clocks."""
    monkeypatch.setattr(measured, "_SECONDS", 600)
    for module in (measured, profiler):
        monkeypatch.setattr(module, "MOST_STEPS", 3)
    if dynamo := sys.modules.get("torch._dynamo.utils"):  # A rank is a fresh process, which has compiled nothing.
        dynamo.counters.clear()


@pytest.fixture(autouse=True)
def _clear_of_the_edges(monkeypatch):
    """torch's clock is aligned only to tens of microseconds, so a call at an iteration's very edge may be missed."""

    def padded(own):
        time.sleep(0.002)
        seconds = now(own)
        time.sleep(0.002)
        return seconds

    now = profiler.Profiler._now
    monkeypatch.setattr(profiler.Profiler, "_now", padded)


def profiled(kind, folder, **settings):
    ran = run_here(kind, folder, profile=True, **settings)
    assert (ran.error, ran.details.get("no_profile")) == (None, None)
    for series in set(ran.column("series")):
        rows = [row for row in ran.records["call_paths"] if row["series"] == series]
        assert sum(row["host_seconds"] for row in rows) == pytest.approx(rows[0]["iteration_seconds"])
    assert sys.getprofile() is None
    return ran


def totals(ran, column, series=""):
    found = Counter()
    for row in ran.records["call_paths"]:
        if row["series"] == series:
            found[row["name"]] += row[column] or 0
    return found


def of_function(folder, **settings):
    Path("net.py").write_text(BENCHMARK)
    return profiled("python", folder, function=f"{Path('net.py').absolute()}:bench", warmup=1, iterations=1, **settings)


@pytest.mark.parametrize("gpus", DEVICES)
def test_a_function_that_uses_torch_has_operators_modules_and_its_slow_functions(tmp_path, gpus):
    ran = of_function(tmp_path, gpus=gpus)
    rows, calls = ran.records["call_paths"], totals(ran, "calls")
    assert [calls[name] for name in ("aten::linear", "aten::clone", "Net.layers.1", "load")] == pytest.approx(
        [2, 1, 1, 1]
    )
    slowest = sorted((row for row in rows if row["in_project"]), key=lambda row: -row["host_seconds"])[:2]
    assert {(row["name"], row["file"], row["line"], row["stack"][-1]) for row in slowest} == {
        ("load", "net.py", 4, "bench.<lambda>"),
        ("Net.forward", "net.py", 13, "Net"),
    }
    assert all({"Net", "Net.layers"} < set(row["stack"]) for row in rows if row["name"] == "aten::linear")
    assert any(row["device_seconds"] and "aten::linear" in row["stack"] for row in rows) == bool(gpus)


def test_compiled_code_is_not_compiled_again(tmp_path):
    from torch._dynamo.utils import counters

    try:
        assert totals(of_function(tmp_path, args={"compiled": True}), "calls")["aten::linear"] == pytest.approx(2)
        assert counters["stats"]["unique_graphs"] == 1
        assert counters["frames"]["total"] <= 2  # It looks at the model, and at the tests' own audit hook.
    finally:
        counters.clear()


@pytest.mark.parametrize("gpus", DEVICES)
@pytest.mark.parametrize("kind", ["train", "infer"])
def test_a_model_is_profiled_and_keeps_its_figures(tmp_path, kind, gpus):
    plain, ran = run_here(kind, tmp_path, gpus=gpus, **LLAMA), profiled(kind, tmp_path, gpus=gpus, **LLAMA)
    assert [ran.column(name) for name in ("loss", "tokens")] == [plain.column(name) for name in ("loss", "tokens")]
    assert (ran.metrics.keys(), len(ran.records["telemetry"]) > 0) == (plain.metrics.keys(), True)
    calls = totals(ran, "calls")
    assert calls["LlamaForCausalLM.model.layers.0.mlp"] == pytest.approx(1)
    assert calls["Optimizer.step#AdamW.step"] == pytest.approx(int(kind == "train"))
    assert bool(totals(ran, "device_seconds").total()) == bool(gpus)
    events = json.loads((ran.output / "trace.json").read_text())["traceEvents"]
    assert any("Input Dims" in event.get("args", {}) for event in events)


@pytest.mark.parametrize("gpus", DEVICES)
def test_each_series_of_a_microbenchmark_has_one_call_an_iteration(tmp_path, gpus):
    ran = profiled("gemm", tmp_path, sizes=[32, 64], gpus=gpus, warmup=0, iterations=1)
    assert [totals(ran, "calls", series)["aten::mm"] for series in ("32", "64")] == pytest.approx([1, 1])
    assert {file.name for file in ran.output.iterdir()} == {"trace-32.json", "trace-64.json"}


def test_generating_is_profiled(tmp_path, t5, news):
    ran = profiled(
        "seq2seq", tmp_path, model=t5, task="summarization", data=news, limit=2, generation={"max_new_tokens": 2}
    )
    assert totals(ran, "calls")["T5Stack"] == pytest.approx(1)


def test_a_run_from_when_profile_was_not_a_neutral_key_can_be_resumed():
    before, now = (
        {"steps": {"a": {"repeats": 1, "cases": {"a": {"kind": "train"} | keys}}}} for keys in ({"profile": False}, {})
    )
    assert changes(before, now) == []
