"""`benchloom import`."""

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
from benchloom._formats.finding import FORMATS, find
from benchloom._formats.foreign import ForeignRun
from benchloom._formats.programs import read_output
from benchloom._formats.storing import store
from benchloom._store.files import results_folder

_COLUMNS = ["run_id", "campaign", "started_at", "trials", "failed", "new", "source"]


def import_results(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="A result file of SuperBench or TorchBench, or a folder of them."),
    ],
    parser: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="PARSER", help="Read a program's output, as with nccl-tests, or traces, with torch-trace."
        ),
    ] = None,
    tags: Tags = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    tags = tags or []
    for path in paths:
        refuse_url(path, "path")
    if parser == torch_trace.TOOL:
        show(Table(_COLUMNS, [_stored(torch_trace.read_traces(paths), results, dict(pairs("--tag", tags)))]), format)
    elif len(paths) > 1:
        raise InputError(f"Only --from {torch_trace.TOOL} takes several paths. Import them one at a time.")
    elif parser is not None:
        import_output(paths[0], parser, tags, results, format)
    else:
        import_path(paths[0], tags, results, format)


def import_path(path: Path, tags: list[str], results: str | None, format: Format) -> None:
    """Store each run found at the path. If one file is damaged, the others are still stored."""
    tagged, rows, errors = dict(pairs("--tag", tags)), {}, []
    for found in find(path):
        try:
            run = found.read()
        except InputError as error:
            if found.expected:
                errors.append(str(error))
            else:
                say(f"Skipped: {error}")
            continue
        if run.id not in rows:
            rows[run.id] = _stored(run, results, tagged)
    if rows:
        show(Table(_COLUMNS, list(rows.values())), format)
    if errors and path.suffix not in (".json", ".jsonl") and path.is_file():
        errors.append("If it is a program's output, name its parser, as in --from nccl-tests or --from torch-trace.")
    if errors or not rows:
        raise InputError("\n".join(errors) or f"{path} holds no results. {FORMATS}.")


def import_output(path: Path, parser: str, tags: list[str], results: str | None, format: Format) -> None:
    run = read_output(path, parser)
    show(Table(_COLUMNS, [_stored(run, results, dict(pairs("--tag", tags)))]), format)
    [trial] = run.trials
    if trial.status == "unsupported":
        raise TrialsFailedError(f"{path} is stored as an unsupported trial. {trial.error}")
    if trial.error:
        raise TrialsFailedError(f"{path} is stored as a failed trial. {trial.error}")


def _stored(run: ForeignRun, results: str | None, tags: dict[str, str]) -> tuple[object, ...]:
    failed = sum(trial.status not in ("ok", "unsupported") for trial in run.trials)
    if (outcome := store(run, results_folder(results), tags)) == "known":
        say(f"{run.source} is stored already, as run {run.id}. Nothing was changed.")
    elif outcome == "repaired":
        say(f"Run {run.id} was damaged, and has been stored again from {run.source}.")
    return run.id, run.campaign, run.started_at, len(run.trials), failed, outcome == "new", str(run.source)
