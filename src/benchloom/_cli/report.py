"""`benchloom report`."""

from pathlib import Path
from typing import Annotated

import typer

from benchloom._analysis.report.page import write_report
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._cli.options import A_RUN, CompareTo, Results, local
from benchloom._cli.output import say
from benchloom._store.files import results_folder
from benchloom._store.names import find_run, run_or_folder


def report_run(
    run: Annotated[str, typer.Argument(help=A_RUN)] = "latest",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            callback=local,
            help="The file to write. Default: report.html in the run's folder.",
        ),
    ] = None,
    compare_to: CompareTo = None,
    results: Results = None,
) -> None:
    folder = results_folder(results)
    found = find_run(folder, run)
    baseline = None if compare_to is None else run_or_folder(folder, compare_to)
    page = write_report(found, comparisons=Comparisons(found, baseline), output=output)
    say(f"The report of run {found.name} is {page}")
