"""Stores trials that ran in this process as a run, exports it, and runs the exported script."""

import json
import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tiny import run_here

from benchloom._campaign.cases import case_id
from benchloom._campaign.inputs import Inputs
from benchloom._cli.export import export_run
from benchloom._core.kinds import KINDS
from benchloom._core.records import Outcome
from benchloom._store.trial import TrialWriter
from benchloom._store.writer import RunWriter, new_run_folder


def new_run(results="results"):
    run = RunWriter(new_run_folder(Path(results).absolute()), {}, campaign="handover")
    run.set_status("ok")
    return run


def measure(**settings):
    with tempfile.TemporaryDirectory() as scratch:
        ran = run_here("train", scratch, **settings)
    assert ran.status == "ok", ran.error
    return ran


def store(run, ran, settings, step="tune", params=None, repeat=0, stored=None, status="ok"):
    """`stored` replaces keys of the config that is stored."""
    config = KINDS["train"].config(**settings)
    names = {"case_id": case_id(step, params or {}), "step": step, "kind": "train", "params": params or {}}
    facts = {"config": config.model_dump(mode="json") | (stored or {}), "inputs": Inputs().digests(config)}
    trial = TrialWriter(run, **names, **facts, traits=config.traits(), repeat=repeat)
    for topic, rows in ran.records.items():
        for row in rows:
            trial.add(topic, row, rank=0, node="here")
    trial.finish(Outcome(status))


def export(output="out", **options):
    export_run("trl", Path(output).absolute(), **options)
    return Path(output).absolute()


def train(folder, *options, into="model"):
    """Returns the metrics that the script saved."""
    arguments = ["train.py", "--output_dir", into, "--disable_tqdm", "true", *map(str, options)]
    with mock.patch.object(sys, "argv", arguments), mock.patch.object(sys, "path", [str(folder), *sys.path]):
        runpy.run_path(str(folder / "train.py"), run_name="__main__")
    return json.loads((folder / into / "train_results.json").read_text())
