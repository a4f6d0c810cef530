"""`benchloom bisect`."""

import sys
from dataclasses import replace
from typing import Annotated, Any

import typer

from benchloom._analysis.verdicts.compare import margin_of
from benchloom._campaign.secrets import masked_pairs
from benchloom._cli.flows import services
from benchloom._cli.options import Margin, Ray, Results, RowFormat, Settings, Tags
from benchloom._cli.output import Format, say, show
from benchloom._cli.progress import showing_progress
from benchloom._cli.terminal import draw_blocks
from benchloom._core.masking import masked
from benchloom._runs.bisect.opening import opened_range
from benchloom._runs.bisect.outcome import Bisected, UnansweredError
from benchloom._runs.bisect.range import Range
from benchloom._runs.handover import handed_over
from benchloom._store.files import results_folder


def bisect_range(
    campaign: Annotated[str | None, typer.Argument(help="A campaign file in the repository.")] = None,
    good: Annotated[str | None, typer.Option(metavar="REVISION", help="A commit from before the slowdown.")] = None,
    bad: Annotated[
        str | None, typer.Option(metavar="REVISION", help="A commit that has the slowdown. Default: HEAD.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the last search. It needs no campaign and no range.")
    ] = False,
    margin: Margin = None,
    settings: Settings = None,
    tags: Tags = None,
    ray: Ray = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    settings, tags = settings or [], tags or []
    with showing_progress():  # Bad input is refused before any service starts.
        asked = opened_range(
            campaign, good, bad, settings, tags, ray, results_folder(results), margin=margin_of(margin), resume=resume
        )
    shown = {"set": masked_pairs(settings), "tag": masked_pairs(tags)}  # Prefect stores a flow's parameters.
    parameters = {"config": asked.order.campaign, "good": good, "bad": bad, "margin": margin, "resume": resume, **shown}
    _show(found := call_flow(asked, parameters), format)
    raise typer.Exit(0 if found.is_answered else 1)


def call_flow(asked: Range, parameters: dict[str, Any]) -> Bisected:
    with services(asked.ray, asked.results) as address:
        from benchloom.flows.bisect import bisect

        try:
            with handed_over(replace(asked, ray=address)):
                found: Bisected = bisect(**parameters, ray=masked(address), results=str(asked.results))
        except UnansweredError as error:
            found = error.found
    return found


def _show(found: Bisected, format: Format) -> None:
    if format == Format.markdown:
        sys.stdout.write(found.markdown())
        return
    show(found.readable() if format == Format.table else found.table, format)
    say(found.sentence)
    if found.causes:
        say("")
        draw_blocks(found.causes, sys.stdout if format == Format.table else sys.stderr)
