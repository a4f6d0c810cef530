"""`benchloom explain`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from benchloom._analysis.markdown import markdown
from benchloom._analysis.profiles.explain import explain, has_profiles
from benchloom._analysis.profiles.rows import ExplainedPair, ProfileRow
from benchloom._analysis.profiles.wording import caveats, pair_section, summary, title
from benchloom._cli.options import A_RUN, Results, RowFormat
from benchloom._cli.output import Format, say, show
from benchloom._cli.terminal import draw_blocks
from benchloom._core.errors import InputError
from benchloom._core.masking import masked
from benchloom._core.tables import Table
from benchloom._store.files import results_folder
from benchloom._store.names import newest_first, run_or_folder

_ROWS_SHOWN = 15
_ADVICE = "Set profile: true on a timed step, or import a trace with --from torch-trace."


def explain_runs(
    first: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help=f"The baseline. {A_RUN} Default: the newest with a profile.")
    ] = None,
    second: Annotated[
        str | None,
        typer.Argument(metavar="[RUN]", help="The run to explain. Without it, the first run's cases are explained."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Print every row, also those that did not change.")] = False,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    """With one run, explain its cases against their baselines, or alone."""
    folder = results_folder(results)
    named = [run_or_folder(folder, name) for name in (first, second) if name is not None]
    *baseline, run = named or [_newest_profiled(folder)]
    if baseline and baseline[0].samefile(run):
        raise InputError(f"Both names mean run {run.name}, and a run says nothing about itself. Name another.")
    if baseline and not has_profiles(baseline[0]):
        raise InputError(f"Run {baseline[0].name} has no profile. {_ADVICE}")
    found = explain(run, *baseline)
    if not found.pairs and baseline and has_profiles(run):
        raise InputError(f"No case has a profile in both runs. To see those of one, name only it. {_ADVICE}")
    if not found.pairs:
        raise InputError(f"Run {run.name} has no profile. {next(iter(found.reasons.values()), _ADVICE)}")
    if format.is_for_people:
        _draw(found.pairs, format, everything=everything)
    else:
        _print_rows(found.pairs, format, everything=everything)
    profiled = {case.case_key for each in found.pairs for case in each.pair if case}
    for reason in dict.fromkeys(reason for key, reason in found.reasons.items() if key not in profiled):
        say(f"Some cases have no profile. {reason}")


def _newest_profiled(results: Path) -> Path:
    """After a bisection, the latest run is seldom the one that has the culprit's profiles."""
    latest = run_or_folder(results, "latest")
    if (run := next(filter(has_profiles, newest_first(results)), latest)) != latest:
        say(f"The latest run has no profile, so this is run {run.name}.")
    return run


def _draw(pairs: list[ExplainedPair], format: Format, *, everything: bool) -> None:
    sections = [pair_section(each, None if everything else _ROWS_SHOWN, "this again with --all") for each in pairs]
    if format == Format.markdown:
        sys.stdout.write(markdown(sections))
    else:
        draw_blocks(sections, sys.stdout)


def _print_rows(pairs: list[ExplainedPair], format: Format, *, everything: bool) -> None:
    """Programs get the rows unrounded, and the sentences go to standard error."""
    rows = [
        (*row, each.totals.unexplained_share, case.step, masked(case.params), *case.place)
        for each in pairs
        for case in [each.pair.case]
        for row in (each.rows if everything else each.findings)
    ]
    show(Table([*ProfileRow._fields, "unexplained_share", "step", "params", "node", "device", "series"], rows), format)
    for each in pairs:
        say(" ".join([f"{title(each)}:", summary(each), *caveats(each)]))
