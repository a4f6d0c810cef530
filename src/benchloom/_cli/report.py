"""`benchloom report`."""

from pathlib import Path
from typing import Annotated

import typer

from benchloom._analysis.all_runs.page import write_all_runs
from benchloom._analysis.report.page import write_report
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._cli.filters import Branches, Campaigns, Since, Until, WithTags, selection
from benchloom._cli.options import A_RUN, CompareTo, Results, local
from benchloom._cli.output import say
from benchloom._core.errors import InputError
from benchloom._store.files import results_folder
from benchloom._store.names import find_run, run_or_folder


def report_run(
    run: Annotated[str | None, typer.Argument(help=f"{A_RUN} Default: latest.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            callback=local,
            help="The file to write. Default: report.html in the run's folder, or with --all in the results folder.",
        ),
    ] = None,
    compare_to: CompareTo = None,
    all_runs: Annotated[bool, typer.Option("--all", help="Write one page for every campaign and run.")] = False,
    campaigns: Campaigns = None,
    tags: WithTags = None,
    branches: Branches = None,
    since: Since = None,
    until: Until = None,
    results: Results = None,
) -> None:
    folder, selected = results_folder(results), selection(campaigns, branches, tags, since, until)
    if all_runs:
        if run is not None or compare_to is not None:
            raise InputError("--all takes neither a run nor --compare-to. To choose runs, give --campaign or --since.")
        say(f"The page of all runs is {write_all_runs(folder, selected, output)}")
    elif str(selected):
        raise InputError("--campaign, --tag, --branch, --since and --until choose the runs of --all. Add --all.")
    else:
        _report_one(folder, "latest" if run is None else run, compare_to, output)


def _report_one(folder: Path, run: str, compare_to: str | None, output: Path | None) -> None:
    found = find_run(folder, run)
    baseline = None if compare_to is None else run_or_folder(folder, compare_to)
    page = write_report(found, comparisons=Comparisons(found, baseline), output=output)
    say(f"The report of run {found.name} is {page}")
