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
from benchloom._runs.request import HANDOVER, Handover, checked_request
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
    handover = Handover(request)
    token = HANDOVER.set(handover)
    try:
        with services(request.ray, folder) as address:
            from benchloom.flows.campaign import campaign as flow

            handover.request, resume = (
                replace(request, ray=address),
                request.resumed.folder.name if request.resumed else None,
            )
            shown = masked_pairs(settings), masked_pairs(tags), masked(ray)  # Prefect stores a flow's parameters.
            flow(campaign, *shown, str(folder), dry_run, resume, compare_to, against, margin, strict)
    finally:
        HANDOVER.reset(token)
        if handover.run:
            show_summary(handover.run.folder, format, handover.run.comparisons, strict=request.needs_verdict)
