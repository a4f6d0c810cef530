"""`benchloom compare`."""

import sys
from dataclasses import replace
from typing import Annotated

import typer

from benchloom._analysis.profiles.causes import causes, slower_rows
from benchloom._analysis.profiles.explain import explain_if_readable
from benchloom._analysis.verdicts.compare import compare, margin_of, within
from benchloom._analysis.verdicts.comparison import Comparison
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._cli.options import A_RUN, Margin, Results, RowFormat, Strict
from benchloom._cli.output import Format, say, show
from benchloom._cli.terminal import draw_blocks
from benchloom._core.errors import InputError
from benchloom._core.tables import Table
from benchloom._store.files import results_folder
from benchloom._store.names import run_or_folder


def compare_runs(
    first: Annotated[str, typer.Argument(metavar="RUN", help=f"The baseline. {A_RUN}")],
    second: Annotated[
        str | None,
        typer.Argument(metavar="[RUN]", help="The run to judge. Without it, the first run's cases are compared."),
    ] = None,
    margin: Margin = None,
    strict: Strict = False,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """With one run, compare its cases with their baselines."""
    share, folder = margin_of(margin), results_folder(results)
    *baseline, run = (run_or_folder(folder, name) for name in (first, second) if name is not None)
    comparison = compare(baseline[0], run, share) if baseline else within(run, share)
    if comparison.running:
        raise InputError(f"Run {comparison.running[0]} is still running. Compare it once it has ended.")
    if second is None and not comparison.rows and not comparison.lost:
        raise InputError(f"No case of run {comparison.run_id} has a baseline with results. Name a second run.")
    if slower_rows(comparison):
        comparison = replace(comparison, causes=causes(comparison, explain_if_readable(run, *baseline)))
    show_comparison(comparison, format)
    raise typer.Exit(0 if comparison.passes(strict=strict) else 1)


def show_comparison(comparison: Comparison, format: Format) -> None:
    """Print the verdicts. A format for programs gets every row unrounded, and the rest goes to standard error."""
    if format == Format.markdown:
        sys.stdout.write(comparison.markdown())
        return
    if format == Format.table:
        draw_blocks([*comparison.sections(), *comparison.causes], sys.stdout)
    else:
        show(Table(VerdictRow._fields, comparison.rows), format)
        for each in (*comparison.lost, *comparison.unmatched):
            say(f"Failed or missing: {' '.join(filter(None, [each.step, each.case]))}: {each.reason}")
        for name, before, after in comparison.differences:
            say(f"Differs: {name}: {before or 'none'} → {after or 'none'}")
        draw_blocks(comparison.causes, sys.stderr)
    say(comparison.headline)
