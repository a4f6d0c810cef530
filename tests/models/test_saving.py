"""Measuring a checkpoint, on one rank."""

import json
import os
import shutil
import signal
import threading
from types import SimpleNamespace

import pytest
import torch
import torch.distributed.checkpoint as dcp
from full_disk import room_for
from tiny import run_here
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.optim.optimizer import register_optimizer_step_pre_hook
from training import FakeTime, sample, write_packs

from benchloom._campaign.plan import load_plan
from benchloom._core.pace import Turns
from benchloom.tasks.kinds.train import saving
from benchloom.tasks.kinds.train.checkpoint import temporary_folder
from benchloom.tasks.kinds.train.config import Train
from benchloom.tasks.kinds.train.rounding import CompiledAdamW

HALF = {"precision": "bfloat16", "weight_precision": "bfloat16"}


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk" / ".metadata").write_text("the user's own")
    yield tmp_path / "disk"
    assert [file.read_text() for file in (tmp_path / "disk").iterdir()] == ["the user's own"]


@pytest.fixture
def train(tmp_path, llama, disk):
    data = write_packs(tmp_path / "packs", *([sample(9 + n)] for n in range(5)))
    common = {"model": llama, "data": data, "warmup": 0, "iterations": 2, "save_folder": str(disk)}
    return lambda **settings: run_here("train", tmp_path, **common | settings)


def after_writing(monkeypatch, then):
    """Call `then` with the folder, once a checkpoint is complete."""
    finish = dcp.FileSystemWriter.finish
    monkeypatch.setattr(dcp.FileSystemWriter, "finish", lambda own, *a, **k: (finish(own, *a, **k), then(own.path))[0])


@pytest.mark.parametrize(
    ("settings", "copies"),
    [
        ({}, 3),
        ({"lora": {"rank": 2}}, 3),
        (HALF, 3),
        ({"optimizer": "sgd", "architecture": {"tie_word_embeddings": True}, "weights": "random"}, 1),
    ],
    ids=["all weights", "lora", "bfloat16", "sgd and tied weights"],
)
def test_a_checkpoint_has_the_trained_weights_and_their_state(train, monkeypatch, tmp_path, disk, settings, copies):
    after_writing(monkeypatch, lambda folder: folder.parent == disk and shutil.copytree(folder, tmp_path / "kept"))
    ran = train(**settings)
    dcp_to_torch_save(tmp_path / "kept", tmp_path / "whole")
    saved = [tensor for name, tensor in torch.load(tmp_path / "whole").items() if not name.endswith(".step")]
    assert sum(tensor.numel() for tensor in saved) == copies * ran.details["trained_parameters"]
    assert ran.metrics["save_bytes"] == sum(file.stat().st_size for file in (tmp_path / "kept").iterdir())


def test_a_blocking_save_changes_no_other_figure(train, monkeypatch):
    with FakeTime(monkeypatch) as clock:
        after_writing(monkeypatch, lambda _: clock.pass_(40))
        plain, saved = train(save=False), train(save_steps=2, save_folder=None)
    assert saved.records["iterations"] == plain.records["iterations"]
    added = {name: value for name, value in saved.metrics.items() if name not in {*plain.metrics, "save_bytes"}}
    assert added == {
        "save_pause_seconds": 40,
        "save_complete_seconds": 40,
        "save_slowdown_seconds": 0,
        "epoch_saves": 3,
    }
    assert (saved.metrics["train_runtime"], list(saved.output.parent.glob("benchloom-checkpoint-*"))) == (2, [])


def test_training_goes_on_during_an_asynchronous_save(train, monkeypatch):
    """Staging takes 5 s. A step takes 1 s, and 3 s while the files are being written, which lasts for two steps."""
    stage, steps, done = dcp.FileSystemWriter.stage, [], threading.Event()

    def staged(writer, state):
        clock.pass_(5)
        steps.extend([2, 2])
        return stage(writer, state)

    def slowed(*_):
        if steps:
            clock.pass_(steps.pop())
            if not steps:
                done.set()

    with FakeTime(monkeypatch) as clock, register_optimizer_step_pre_hook(slowed):
        monkeypatch.setattr(saving, "time", SimpleNamespace(perf_counter=lambda: clock.now))
        monkeypatch.setattr(dcp.FileSystemWriter, "stage", staged)
        after_writing(monkeypatch, lambda _: done.wait(60))
        ran = train(save="async")
    assert (ran.metrics["save_pause_seconds"], ran.metrics["save_slowdown_seconds"]) == (5, 4)
    assert ran.metrics["save_complete_seconds"] >= 5 + 3 + 3
    assert ran.column("seconds") == [1, 1]


def test_in_lockstep_a_save_waits_for_the_other_cases_steps(train, monkeypatch):
    """A member that begins its next series gets no turn until all have ended the one before."""
    events = []
    for name in ("begin_series", "end_series"):
        monkeypatch.setattr(Turns, name, lambda _, name=name: events.append(name))
    after_writing(monkeypatch, lambda _: events.append("saved"))
    train()
    assert events == ["begin_series", "end_series", "begin_series", "saved", "end_series"]


def test_the_compiled_optimizers_state_is_that_of_torchs():
    weights = [torch.nn.Parameter(torch.ones(2, 3, dtype=dtype)) for dtype in (torch.bfloat16, torch.float32)]
    optimizers = CompiledAdamW(weights[:1], 0.1, 0), torch.optim.AdamW(weights[1:], 0.1)
    for weight, optimizer in zip(weights, optimizers, strict=True):
        weight.grad = torch.arange(6, dtype=weight.dtype).view(2, 3)
        with torch.compiler.set_stance("force_eager"):
            optimizer.step()
    ours, theirs = (optimizer.state[weight] for weight, optimizer in zip(weights, optimizers, strict=True))
    del theirs["step"]
    torch.testing.assert_close(ours, theirs, rtol=0.01, atol=0, check_dtype=False)


def assert_only_the_save_is_lost(ran, reason):
    assert (ran.status, "save_bytes" in ran.metrics, ran.metrics["train_steady_steps"]) == ("ok", False, 2)
    assert reason in ran.details["not_saved"]


def test_too_little_disk_loses_only_the_save(train, monkeypatch, disk):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert_only_the_save_is_lost(train(), f"in {disk}, which has 1 kB free. Free some space")


def test_too_little_memory_loses_only_the_save(train, monkeypatch):
    monkeypatch.setattr(saving, "free_bytes", lambda: 1000)
    assert_only_the_save_is_lost(train(save="async"), "of a node's memory, and 1 kB is free")


@pytest.mark.parametrize("mode", ["blocking", "async"])
def test_a_write_that_fails_loses_only_the_save(train, disk, mode):
    with room_for(20_000):
        ran = train(save=mode)
    assert_only_the_save_is_lost(ran, f"Writing to {disk} failed: File too large.")


def test_a_missing_folder_is_refused_before_any_step(train, disk):
    ran = train(save_folder=str(disk / "absent"))
    assert (f"no folder {disk / 'absent'}" in ran.error, ran.records["iterations"]) == (True, [])


def test_a_trial_that_is_stopped_leaves_no_files(disk):
    if not (child := os.fork()):
        try:
            with temporary_folder(disk) as folder:
                (folder / "part").touch()
                signal.raise_signal(signal.SIGTERM)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM


@pytest.mark.parametrize(
    ("settings", "repeats"),
    [
        ({}, []),
        ({"price_per_gpu_hour": 0}, [0]),
        ({"must_fit": False}, [0]),
        ({"save_steps": 50}, [0]),
        ({"save": "async"}, [0, 1, 2]),
        ({"save": False, "price_per_gpu_hour": 2}, []),
    ],
    ids=str,
)
def test_by_default_one_save_is_measured_for_a_cost_or_a_ranking(settings, repeats):
    assert list(filter(Train(model="preset:gpt2", **settings).saves_in, range(3))) == repeats


def test_the_folder_is_relative_to_the_campaign(tmp_path):
    (tmp_path / "sub").mkdir()
    step = {"kind": "train", "model": "preset:gpt2", "save_folder": "../fast"}
    (tmp_path / "sub" / "c.yaml").write_text(json.dumps({"steps": {"tune": step}}))
    assert load_plan(str(tmp_path / "sub" / "c.yaml")).trials[0].case.config.save_folder == str(tmp_path / "fast")
