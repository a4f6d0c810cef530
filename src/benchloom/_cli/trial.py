"""`benchloom trial`."""

import os
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from benchloom import _progress
from benchloom._campaign.overrides import override, pairs
from benchloom._campaign.placement import Node, decided, plan_turns
from benchloom._campaign.plan import Plan, make_plan
from benchloom._campaign.source import Source
from benchloom._cli.output import Format
from benchloom._cli.progress import showing_progress
from benchloom._cli.summary import show_summary
from benchloom._errors import InputError, TrialsFailedError, suggestion
from benchloom._store.files import in_place_of, results_folder
from benchloom._store.run import Run, recording
from benchloom._store.trial import TrialWriter, files_folder
from benchloom.tasks.kinds import KINDS
from benchloom.tasks.rank import Rank, run_rank
from benchloom.tasks.records import Outcome
from benchloom.tasks.rows import Stage
from benchloom.tasks.system import system_info


def run_trial(kind: str, settings: list[str], tags: list[str], results: str | None, format: Format) -> None:
    plan = _plan(kind, settings, tags)
    node = _this_machine(plan.trials[0].case.config.env)
    plan_turns(plan, [node])
    with showing_progress(), recording(results_folder(results), plan, [node]) as run, redirect_stdout(sys.stderr):
        _record(run, plan, node)
    show_summary(run.folder, format)
    if run.failed:
        raise TrialsFailedError("The trial did not pass.", run.id)


def _plan(kind: str, settings: list[str], tags: list[str]) -> Plan:
    """A campaign of one step, named for its kind."""
    if kind not in KINDS:
        raise InputError(f"Unknown kind '{kind}'. {suggestion(kind, KINDS)}")
    limits = KINDS[kind].config.in_process
    source = Source("benchloom trial", Path.cwd(), {"name": "trial", "steps": {kind: {"kind": kind, **limits}}})
    for key, value in pairs("--set", settings):
        override(source, f"steps.{kind}.{key}", value)
    step = source.data["steps"][kind]
    allowed: dict[str, list[Any]] = {"kind": [kind], "matrix": [None], "repeats": [None, 1], "gpus": [None, 0, 1]}
    for key, choices in (allowed | {key: [only] for key, only in limits.items()}).items():
        if step.get(key) not in choices:
            raise InputError(f"--set {key}: a trial in one process cannot do this. Put it in a campaign, and run that.")
    return make_plan(source, tags)


def _this_machine(env: dict[str, str]) -> Node:
    os.environ.update(env)  # Before torch is imported.
    import torch

    info = system_info()
    return Node(info["host"], info["cpu"]["usable_threads"], torch.cuda.device_count(), info)


def _record(run: Run, plan: Plan, node: Node) -> None:
    [trial] = plan.trials
    case, config = trial.case, decided(trial.case.config, [node], [node])
    writer = TrialWriter(run, trial, config)
    outcome = Outcome("cancelled", "The run was stopped.")

    def report(topic: str, values: dict[str, Any]) -> None:
        writer.add(topic, values, 0, node.name)
        if topic == "progress":
            _progress.active(trial, values["line"])
            writer.flush_if_due()
        elif topic == "note":
            _progress.noted(trial, values["line"])
            writer.flush_if_due()
        elif topic == "stage":
            _progress.advanced(trial, Stage(**values))

    with tempfile.TemporaryDirectory(prefix="benchloom-") as scratch:
        order = Rank(case.kind, config, trial.repeat, scratch)
        try:
            outcome = run_rank(order, report)
            if outcome.status == "ok" and (output := files_folder(run, trial)):
                with in_place_of(output) as draft:
                    shutil.move(order.output, draft)
                writer.keep_output(output)
        finally:
            writer.finish(outcome)
