"""`benchloom import`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchloom._campaign.overrides import pairs
from benchloom._cli.options import Results, RowFormat, Tags
from benchloom._cli.output import Format, say, show
from benchloom._core.errors import InputError, TrialsFailedError
from benchloom._core.paths import refuse_url
from benchloom._core.tables import Table
from benchloom._formats import torch_trace
from benchloom._formats.finding import FORMATS, SUITES, find
from benchloom._formats.foreign import ForeignRun
from benchloom._formats.programs import read_output
from benchloom._formats.storing import store
from benchloom._store.files import results_folder

_COLUMNS = ["run_id", "campaign", "started_at", "trials", "failed", "new", "source"]
_RUNS_PER_NOTE = 50
_Row = tuple[object, ...]


def import_results(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="A result file of asv, pytest-benchmark, SuperBench or TorchBench, or a folder of them.",
        ),
    ],
    parser: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="PARSER",
            help="Read a program's output, as with nccl-tests; traces, with torch-trace; "
            "or only the results of asv or of pytest-benchmark.",
        ),
    ] = None,
    campaign: Annotated[
        str | None, typer.Option(metavar="NAME", help="The campaign whose history the runs join. Default: by the tool.")
    ] = None,
    tags: Tags = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    for path in paths:
        refuse_url(path, "path")
    stored = partial(_stored, results=results, campaign=campaign, tags=dict(pairs("--tag", tags or [])))
    if parser == torch_trace.TOOL:
        show(Table(_COLUMNS, [stored(torch_trace.read_traces(paths))]), format)
    elif parser is None or parser in SUITES:
        _import_paths(paths, parser, stored, format)
    elif len(paths) > 1:
        raise InputError(f"--from {parser} takes one path. Import them one at a time.")
    else:
        _import_output(paths[0], parser, stored, format)


def _import_paths(paths: list[Path], tool: str | None, stored: Callable[[ForeignRun], _Row], format: Format) -> None:
    """Store each run found at the paths. If one file is damaged, the others are still stored."""
    rows: dict[str, _Row] = {}
    errors: list[str] = []
    for path in paths:
        for run in _runs(path, tool, errors):
            if run.id not in rows:
                rows[run.id] = stored(run)
                if len(rows) % _RUNS_PER_NOTE == 0:
                    say(f"{len(rows):,} runs so far. If you stop, the next import goes on from here.")
    if rows:
        show(Table(_COLUMNS, list(rows.values())), format)
    if errors:
        raise InputError("\n".join(dict.fromkeys(errors)))


def _runs(path: Path, tool: str | None, errors: list[str]) -> Iterator[ForeignRun]:
    """Yield the runs at the path, and add to `errors` what could not be read."""
    earlier_errors, has_runs = len(errors), False
    for found in find(path, tool):
        try:
            run = found.read()
        except InputError as error:
            if found.expected:
                errors.append(str(error))
            else:
                say(f"Skipped: {error}")
            continue
        has_runs = True
        yield run
    if len(errors) == earlier_errors and not has_runs:
        errors.append(f"{path} holds no results of {tool}." if tool else f"{path} holds no results. {FORMATS}.")
    elif not (has_runs or tool) and path.suffix not in (".json", ".jsonl") and path.is_file():
        errors.append("If it is a program's output, name its parser, as in --from nccl-tests or --from torch-trace.")


def _import_output(path: Path, parser: str, stored: Callable[[ForeignRun], _Row], format: Format) -> None:
    run = read_output(path, parser)
    show(Table(_COLUMNS, [stored(run)]), format)
    [trial] = run.trials
    if trial.status == "unsupported":
        raise TrialsFailedError(f"{path} is stored as an unsupported trial. {trial.error}")
    if trial.error:
        raise TrialsFailedError(f"{path} is stored as a failed trial. {trial.error}")


def _stored(run: ForeignRun, results: str | None, campaign: str | None, tags: dict[str, str]) -> _Row:
    if campaign and campaign != run.campaign:
        run = replace(run, campaign=campaign, content=[campaign, run.content])
    failed = sum(trial.status not in ("ok", "unsupported") for trial in run.trials)
    if (outcome := store(run, results_folder(results), tags)) == "known":
        say(f"{run.source} is stored already, as run {run.id}. Nothing was changed.")
    elif outcome == "repaired":
        say(f"Run {run.id} was damaged, and has been stored again from {run.source}.")
    return run.id, run.campaign, run.started_at, len(run.trials), failed, outcome == "new", str(run.source)
