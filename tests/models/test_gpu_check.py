"""`make gpu-check` says what went wrong, and goes on. `.ci/run` runs the whole of it, scaled down."""

import subprocess
import sys

import gpu_check
import pytest
from commands import eventually, write_campaign
from fleets import command, store, trial
from gpu_check import Machine
from gpu_table import Figure

from benchloom._campaign.plan import load_plan


def test_it_goes_on_after_a_stage_raises_or_hangs_and_exits_with_1(tmp_path, monkeypatch):
    def raises(_):
        yield Figure("first")
        raise OSError("no luck\nat all")

    def once_it_hangs(*arguments, **options):
        """So the stage's limit need not leave time for Python to start."""
        process = popen(*arguments, **options)
        eventually(sign.exists)
        return process

    def hangs(machine):
        script = "import signal; signal.signal(2, signal.SIG_DFL); print('so far'); open(%r, 'w'); signal.pause()"
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "Popen", once_it_hangs)
            code, printed = machine.run("hangs", "-uc", script % str(sign))
        yield gpu_check.failed(Figure(printed.strip()), code, "hangs")

    popen, sign = subprocess.Popen, tmp_path / "hanging"
    monkeypatch.setattr(gpu_check, "STAGES", {"raises": raises, "hangs": hangs, "last": lambda _: [Figure("last")]})
    monkeypatch.setattr(gpu_check, "STAGE_SECONDS", {"cpu": 0.1})
    monkeypatch.setattr(gpu_check, "this_machine", lambda folder: Machine("some CPU", "cpu", folder))
    monkeypatch.setattr(sys, "argv", ["gpu_check", "--out", str(tmp_path)])
    assert gpu_check.main() == 1
    heading, _, _, _, *rows, _ = next(tmp_path.glob("*/table.md")).read_text().splitlines()
    assert heading.endswith("No GPU code ran.")
    assert [[cell.strip() for cell in row.split("|") if cell.strip()] for row in rows] == [
        ["first", "ok"],
        ["raises", "failed", "OSError: no luck"],
        ["so far", "failed", "It exited with -2. See hangs.log."],
        ["last", "ok"],
    ]


@pytest.mark.parametrize(("teraflops", "outcome"), [(780, "ok"), (760, "missed"), (830, "missed")])
def test_the_slowest_gpu_must_be_within_3_percent_of_the_reference(tmp_path, teraflops, outcome):
    products = (trial("a", gpu, 1 / rate) for gpu, rate in enumerate([900, teraflops]))
    store(*products, results="node-check")
    gemm, copy = gpu_check._beside_references(Machine("NVIDIA H100 80GB HBM3", "gpu", tmp_path))
    assert (gemm.measured, gemm.outcome, copy.outcome) == (f"{teraflops} TFLOP/s", outcome, "failed")


@pytest.mark.parametrize(("ours", "outcome"), [(59.0, "missed"), (120.0, "ok")])
def test_a_speed_up_must_reach_its_aim(ours, outcome):
    assert Figure.beside("fast", ours, "samples/s", "generate", 10.0, at_least=6).outcome == outcome


def test_the_campaign_for_a_gpu_has_a_plan(tmp_path):
    path = write_campaign(tmp_path, gpu_check._steps(Machine("H100", "gpu", tmp_path)))
    assert [trial.case.kind for trial in load_plan(str(path)).trials] == ["pack", "train", "train", "seq2seq", "gemm"]
    settings = [f"--set=steps.{key}={value}" for key, value in gpu_check.SHORT_NODE_CHECK["gpu"].items()]
    assert command("run", "node-check", "--dry-run", *settings).exit_code == 0
