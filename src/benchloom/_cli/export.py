"""`benchloom export`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from benchloom._analysis.superbench.results import of_run
from benchloom._cli.options import A_RUN, Results, local
from benchloom._cli.output import say
from benchloom._core.errors import InputError, suggestion
from benchloom._formats.duckdb_file import write_duckdb
from benchloom._formats.fastseq import write_fastseq
from benchloom._formats.superbench.results import write_results
from benchloom._formats.torchbench.exporting import write_torchbench
from benchloom._store.files import making, remove, results_folder
from benchloom._store.names import find_run
from benchloom._store.views import open_runs, run_folders

_TOOLS = ("superbench", "torchbench", "fastseq", "duckdb", "trl")
_LOST = "select count(*) from _last_trials where status != 'ok' and kind != 'torchbench'"


def export_run(
    to: Annotated[
        str, typer.Option(metavar="TOOL", help="The format: superbench, torchbench, fastseq, duckdb or trl.")
    ],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", callback=local, help="A new or empty folder, or FILE.duckdb."),
    ],
    run: Annotated[str | None, typer.Argument(help=f"{A_RUN} Default: latest, or every run for duckdb.")] = None,
    iter_metrics: Annotated[
        bool, typer.Option("--output-iter-metrics", help="For torchbench, add each iteration's latency.")
    ] = False,
    step: Annotated[
        str | None, typer.Option(metavar="NAME", help="For trl, the train step, if there are several.")
    ] = None,
    case: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For trl, a case's id, or its AXIS=VALUE pairs. Default: the winner."),
    ] = None,
    results: Results = None,
) -> None:
    if to not in _TOOLS:
        raise InputError(f"--to {to}: there is no such format. {suggestion(to, _TOOLS)}")
    if iter_metrics and to != "torchbench":
        raise InputError("--output-iter-metrics is for --to torchbench. Remove it.")
    if (step or case) and to != "trl":
        raise InputError("--step and --case are for --to trl. Remove them.")
    folder = results_folder(results)
    runs = (run is None and to == "duckdb" and run_folders(folder)) or [find_run(folder, run or "latest")]
    try:
        if os.path.lexists(output) and (not output.is_dir() or any(output.iterdir())):
            raise InputError(f"{output} {'is not empty' if output.is_dir() else 'exists'}. Choose another --output.")
        if to == "duckdb" and (output.is_dir() or output.suffix not in (".duckdb", ".db")):
            output /= "results.duckdb"
        with nullcontext() if to == "duckdb" else _whole_or_nothing(output):
            if to == "trl":
                from benchloom._formats.trl.exporting import write_trl  # No other format needs torch.

                lines = write_trl(runs[0], output, step, case)
            else:
                _write(runs, to, output, iter_metrics)
                lines = [f"{len(runs)} runs are in {output}" if runs[1:] else f"Run {runs[0].name} is in {output}"]
    except OSError as error:
        raise InputError(f"{output} cannot be written to: {error.strerror}.") from None
    for line in lines:
        say(line)


@contextmanager
def _whole_or_nothing(folder: Path) -> Iterator[None]:
    """The folder is new or empty, so all that is in it after a failure is half an export."""
    with making(folder):
        try:
            yield
        except BaseException:
            for path in folder.iterdir():
                remove(path)
            raise


def _write(runs: list[Path], to: str, output: Path, iter_metrics: bool) -> None:
    if to == "superbench":
        write_results(of_run(runs[0]), output)
        return
    with open_runs(runs) as connection:
        if to == "duckdb":
            write_duckdb(connection, output)
        elif to == "fastseq":
            write_fastseq(connection, output)
        else:
            write_torchbench(connection, output, iter_metrics=iter_metrics)
            [(lost,)] = connection.execute(_LOST).fetchall()
            if lost:
                say(f"{lost} trial(s) did not pass, and are in no file.")
