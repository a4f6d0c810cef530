"""Prints a run's summary, at the run's end and for `benchloom show`."""

import shlex
import sys
from pathlib import Path
from typing import TextIO

from benchloom._analysis.summary import StepSummary, Summary, summarise
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._cli.compare import show_comparison
from benchloom._cli.output import WIDTH, Format, draw, draw_figures, paragraph, program, say, short, show
from benchloom._cli.sql import query_table
from benchloom._store import run_paths
from benchloom._store.baseline import baseline_of
from benchloom._store.files import results_folder
from benchloom._store.names import run_or_folder
from benchloom._store.views import open_runs


def show_run(name: str, results: str | None, format: Format, *, everything: bool) -> None:
    run = run_or_folder(results_folder(results), name).absolute()
    show_summary(run, format, Comparisons(run), everything=everything)


def show_summary(
    run: Path, format: Format, comparisons: Comparisons, *, strict: bool = False, everything: bool = False
) -> None:
    """Print the summary, with the verdicts if the run is a gate. Markdown opens with those, and a terminal ends so.

    A format for programs gets the run's raw rows of `summary`. Rankings and a gate's answer then go to standard error.
    """
    summary = summarise(run, comparisons, everything=everything)
    is_gate = strict or _is_gate(run)
    has_verdicts = is_gate or (everything and bool(comparisons.chief.rows))
    if format == Format.markdown:
        if has_verdicts:
            print(comparisons.chief.markdown())
        sys.stdout.write(summary.markdown())
    elif format == Format.table:
        _draw_summary(summary)
    else:
        with open_runs([run], only=["summary"]) as connection:
            show(query_table(connection, "from summary order by step, series, metric, params, node, device"), format)
        for step in (step for step in summary.steps if step.is_ranking):
            _draw_step(step, sys.stderr)
    say(_where_to_go(run, everything))
    if has_verdicts and format == Format.table:
        print()
        show_comparison(comparisons.chief, format)
    elif is_gate:
        say(comparisons.chief.headline)


def _is_gate(run: Path) -> bool:
    with open_runs([run], only=["runs"]) as connection:
        return bool(baseline_of(run) or connection.execute("from runs where against is not null").fetchall())


def _draw_summary(summary: Summary) -> None:
    if summary.caveat:
        print(paragraph(summary.caveat, sys.stdout), end="\n\n")
    for step in summary.steps:
        _draw_step(step, sys.stdout)
    for table in summary.tables:
        draw(table, sys.stdout, WIDTH)
        print()
    sys.stdout.flush()  # Where both streams go to one file, the summary comes before what follows it.


def _draw_step(step: StepSummary, stream: TextIO) -> None:
    print(paragraph(step.title, stream), file=stream)
    if step.table:
        draw_figures(step.table, stream)
    print(paragraph(step.result, stream, "  "), file=stream)
    for note in step.notes:
        print(paragraph(note, stream, "  ! "), file=stream)
    print(file=stream)


def _where_to_go(run: Path, everything: bool) -> str:
    results, report = run_paths.results_of(run), run / run_paths.REPORT
    lines = [f"Report: {short(report)}" if report.is_file() else f"Results: {short(run)}"]
    if not everything:
        option = "" if results == results_folder(None) else f" --results {shlex.quote(str(results))}"
        name = run.name + option if run.parent.name == run_paths.RUNS else shlex.quote(str(run))
        lines.append(f"Every figure: {program()} show {name} --all")
    return "\n".join(lines)
