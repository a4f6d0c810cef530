"""`benchloom run`."""

from dataclasses import replace
from typing import Any

from benchloom._analysis.verdicts.compare import margin_of
from benchloom._campaign.plan import trial_table
from benchloom._campaign.revision_axis import compared_with
from benchloom._campaign.secrets import masked_pairs
from benchloom._cli.flows import services
from benchloom._cli.output import Format, show
from benchloom._cli.progress import showing_progress
from benchloom._cli.summary import show_summary
from benchloom._core.masking import masked
from benchloom._runs.handover import handed_over
from benchloom._runs.request import FlowCall, checked_request
from benchloom._store.files import results_folder


def run_campaign(
    campaign: str | None,
    settings: list[str],
    tags: list[str],
    ray: str | None,
    results: str | None,
    format: Format,
    resume: str | None,
    compare_to: str | None,
    *,
    against: str | None,
    margin: str | None,
    strict: bool,
    dry_run: bool,
) -> None:
    folder = results_folder(results)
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
