"""`benchloom run`."""

from dataclasses import replace
from typing import Annotated, Any

import typer

from benchloom._analysis.verdicts.compare import margin_of
from benchloom._campaign.plan import trial_table
from benchloom._campaign.revision_axis import compared_with
from benchloom._campaign.secrets import masked_pairs
from benchloom._cli.flows import services
from benchloom._cli.options import CompareTo, Margin, Ray, Results, RowFormat, Settings, Strict, Tags
from benchloom._cli.output import Format, show
from benchloom._cli.progress import showing_progress
from benchloom._cli.summary import show_summary
from benchloom._core.masking import masked
from benchloom._runs.handover import handed_over
from benchloom._runs.request import FlowCall, checked_request
from benchloom._store.files import results_folder


def run_campaign(
    campaign: Annotated[
        str | None, typer.Argument(help="A campaign file, or a shipped campaign such as quickstart.")
    ] = None,
    settings: Settings = None,
    tags: Tags = None,
    ray: Ray = None,
    resume: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Run the missing and failed trials of this run. It needs no campaign."),
    ] = None,
    compare_to: CompareTo = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="REVISION", help="Measure this git revision too, as the working tree's baseline."),
    ] = None,
    margin: Margin = None,
    strict: Strict = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trials in order, and run none.")] = False,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    folder, settings, tags = results_folder(results), settings or [], tags or []
    gate: dict[str, Any] = {"revisions": compared_with(against), "margin": margin_of(margin), "strict": strict}
    with showing_progress():  # Building the revisions reports its progress.
        request = checked_request(campaign, settings, tags, ray, folder, resume, compare_to, **gate, dry_run=dry_run)
    if dry_run:
        show(trial_table(request.to_run()), format)
        return
    call = FlowCall(request)
    # Prefect stores a flow's parameters.
    parameters: dict[str, Any] = {"set": masked_pairs(settings), "tag": masked_pairs(tags), "ray": masked(ray)}
    parameters |= {"config": campaign, "results": str(folder), "compare_to": compare_to}
    parameters |= {"resume": request.resumed and request.resumed.folder.name}
    try:
        call_flow(call, parameters | {"against": against, "margin": margin, "strict": strict})
    finally:
        if call.run:
            show_summary(call.run.folder, format, call.run.comparisons, strict=request.needs_verdict)


def call_flow(call: FlowCall, parameters: dict[str, Any]) -> None:
    """The flow takes its request from `call`. Its `parameters` are what Prefect shows."""
    with services(call.request.ray, call.request.results) as address, handed_over(call):
        from benchloom.flows.campaign import campaign

        call.request = replace(call.request, ray=address)
        campaign(**parameters)
