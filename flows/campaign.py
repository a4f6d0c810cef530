"""The `campaign` flow."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed

from benchloom._analysis.verdicts.compare import margin_of
from benchloom._campaign.plan import trial_table
from benchloom._campaign.revision_axis import compared_with
from benchloom._core.errors import InputError, TrialsFailedError
from benchloom._core.tables import markdown
from benchloom._runs.gate import judged
from benchloom._runs.handover import received
from benchloom._runs.request import FlowCall, checked_request
from benchloom._runs.run import Run
from benchloom._store import run_paths
from benchloom._store.files import results_folder
from benchloom.flows.explaining import explain_gate
from benchloom.flows.prefect_log import logging_to_prefect, without_markup
from benchloom.flows.running import connection_to, listed, name_flow_run, ray_address, run_request


def _run_name() -> str:
    """The run keeps this name only if its campaign cannot be read."""
    given = flow_run.parameters
    return without_markup(Path(str(given["config"])).stem if given.get("config") else f"resume {given.get('resume')}")


@flow(name="campaign", flow_run_name=_run_name, persist_result=False)
def campaign(
    config: str | None = None,
    set: list[str] | str | None = None,
    tag: list[str] | str | None = None,
    ray: str | None = None,
    results: str | None = None,
    dry_run: bool = False,
    resume: str | None = None,
    compare_to: str | None = None,
    against: str | int | None = None,
    margin: str | float | None = None,
    strict: bool = False,
) -> Any:
    """Run a benchmark campaign, and return the run's id.

    Args:
        config: A campaign file, or the name of a shipped campaign.
        set: Changes to the campaign, each like steps.x.key=value.
        tag: Tags for the run, each like key=value.
        ray: The address of a Ray cluster. The default is RAY_ADDRESS, or else an embedded one.
        results: The results folder. The default is BENCHLOOM_RESULTS, or else ./results.
        dry_run: List the trials, and run none.
        resume: A run to go on with. Its own campaign is the default for config.
        compare_to: A run to compare with at the end, such as nightly@previous. A regression fails this one.
        against: A git revision to interleave with the working tree, such as main. A regression fails this run.
        margin: A change that counts as none, like 2% or 0.02.
        strict: Fail too where the comparison could not tell, or could not compare, or an expect was not judged.
    """
    with logging_to_prefect():
        try:
            call = received(FlowCall) or FlowCall(
                checked_request(
                    *(config, listed(set), listed(tag), ray, results_folder(results), resume, compare_to),
                    revisions=compared_with(against),
                    margin=margin_of(margin),
                    strict=strict,
                    dry_run=dry_run,
                )
            )
            request = call.request
            name_flow_run(request.plan.campaign.name + (", resumed" if request.resumed else ""))
            if dry_run:
                return get_run_logger().info("The trials, in order:\n%s", markdown(trial_table(request.to_run())))
            with ray_address(request.ray) as address:
                run = call.run = run_request(replace(request, ray=address))
                explain_gate(request, run, partial(connection_to, address))
            _publish_summary(run)
            faults, comparison = judged(request, run, compare_to)
            if comparison:
                description = f"Run {run.id} against {comparison.baseline_name}"
                create_markdown_artifact(comparison.markdown(), key="benchloom-verdicts", description=description)
        except InputError as error:
            return Failed(message=str(error), data=error)
        except KeyboardInterrupt:  # Prefect would call it a crash. The command line raises it again.
            if not received(FlowCall):
                raise
            return Cancelled(message="The run was interrupted.")
    return Failed(message=(fault := " ".join(faults)), data=TrialsFailedError(fault)) if faults else run.id


def _publish_summary(run: Run) -> None:
    summary = (run.folder / run_paths.SUMMARY_TEXT).read_text("utf-8")
    create_markdown_artifact(summary, key="benchloom-summary", description=f"Summary of run {run.id}")
