"""Prints a run's summary, at the run's end and for `benchloom show`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from benchloom._analysis.markdown import markdown
from benchloom._analysis.summary import summarise
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._cli.compare import show_comparison
from benchloom._cli.options import A_RUN, Results, RowFormat
from benchloom._cli.output import Format, program, say, short, show
from benchloom._cli.sql import query_table
from benchloom._cli.terminal import draw_blocks
from benchloom._store import run_paths
from benchloom._store.files import results_folder
from benchloom._store.names import run_or_folder
from benchloom._store.views import open_runs


def show_run(
    run: Annotated[str, typer.Argument(help=A_RUN)] = "latest",
    everything: Annotated[bool, typer.Option("--all", help="Also print every figure, verdict and failure.")] = False,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    folder = run_or_folder(results_folder(results), run).absolute()
    show_summary(folder, format, Comparisons(folder), everything=everything)


def show_summary(
    run: Path, format: Format, comparisons: Comparisons, *, strict: bool = False, everything: bool = False
) -> None:
    """Print the summary, with the verdicts if the run is a gate. Markdown opens with those, and a terminal ends so.

    A format for programs gets the run's raw rows of `summary`. Rankings and a gate's answer then go to standard error.
    """
    answer = summarise(run, comparisons, everything=everything)
    is_gate = strict or answer.is_gate
    has_verdicts = is_gate or (everything and bool(comparisons.primary.rows))
    if format == Format.markdown:
        if has_verdicts:
            print(comparisons.primary.markdown())
        sys.stdout.write(markdown(answer.blocks))
    elif format == Format.table:
        draw_blocks(answer.blocks, sys.stdout)
    else:
        with open_runs([run], only=["summary"]) as connection:
            show(query_table(connection, "from summary order by step, series, metric, params, node, device"), format)
        draw_blocks((step.section for step in answer.steps if step.is_ranking), sys.stderr)
    say(_where_to_go(run, everything))
    if has_verdicts and format == Format.table:
        print()
        show_comparison(comparisons.primary, format)
    elif is_gate:
        draw_blocks(() if format == Format.markdown else comparisons.primary.causes, sys.stderr)
        say(comparisons.primary.headline)


def _where_to_go(run: Path, everything: bool) -> str:
    results, report = run_paths.results_of(run), run / run_paths.REPORT
    lines = [f"Report: {short(report)}" if report.is_file() else f"Results: {short(run)}"]
    if not everything:
        option = "" if results == results_folder(None) else f" --results {shlex.quote(str(results))}"
        name = run.name + option if run.parent.name == run_paths.RUNS else shlex.quote(str(run))
        lines.append(f"Every figure: {program()} show {name} --all")
    return "\n".join(lines)
