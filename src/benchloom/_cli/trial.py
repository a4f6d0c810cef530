"""`benchloom trial`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from benchloom._analysis import expectations
from benchloom._campaign.overrides import override, pairs
from benchloom._campaign.plan import Plan, make_plan
from benchloom._campaign.source import Source
from benchloom._cli.options import Results, RowFormat, Settings, Tags
from benchloom._cli.output import Format
from benchloom._cli.progress import showing_progress
from benchloom._cli.summary import show_summary
from benchloom._core.errors import InputError, TrialsFailedError, suggestion
from benchloom._core.kinds import KINDS
from benchloom._core.machine_lock import this_machine_alone
from benchloom.flows.single_trial import run_here


def run_trial(
    kind: Annotated[str, typer.Argument(help="A kind of step, such as gemm.")],
    settings: Settings = None,
    tags: Tags = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    plan = _plan(kind, settings or [], tags or [])
    with showing_progress(), this_machine_alone():
        run = run_here(plan, results)
    show_summary(run.folder, format, run.comparisons)
    if run.failed:
        raise TrialsFailedError("The trial did not pass.")
    faults = run.faults()
    if plan.has_expectations:
        faults += expectations.faults(expectations.of_run(run.folder), strict=False)
    if faults:
        raise TrialsFailedError(" ".join(faults))


def _plan(kind: str, settings: list[str], tags: list[str]) -> Plan:
    """Plan a campaign with one step, which is named for its kind."""
    if kind not in KINDS:
        raise InputError(f"Unknown kind '{kind}'. {suggestion(kind, KINDS)}")
    limits = KINDS[kind].config.without_ray
    source = Source("benchloom trial", Path.cwd(), {"name": "trial", "steps": {kind: {"kind": kind, **limits}}})
    for key, value in pairs("--set", settings):
        override(source, f"steps.{kind}.{key}", value)
    step = source.data["steps"][kind]
    allowed: dict[str, list[Any]] = {"kind": [kind], "matrix": [None], "repeats": [None, 1], "gpus": [None, 0, 1]}
    allowed |= {"labels": [None], "runtime_env": [None], "retries": [None, 0]}
    for key, choices in (allowed | {key: [only] for key, only in limits.items()}).items():
        if step.get(key) not in choices:
            raise InputError(f"--set {key}: a single trial cannot do this. Put it in a campaign, and run that.")
    return make_plan(source, tags)
