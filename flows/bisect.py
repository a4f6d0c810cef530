"""The `bisect` flow."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from benchloom._analysis.verdicts.compare import margin_of
from benchloom._core.errors import InputError
from benchloom._runs.bisect.bisection import Bisection
from benchloom._runs.bisect.opening import opened_range
from benchloom._runs.bisect.outcome import UnansweredError
from benchloom._runs.bisect.range import Range
from benchloom._runs.handover import received
from benchloom._runs.request import RunRequest
from benchloom._runs.run import Run
from benchloom._store.files import results_folder
from benchloom.flows.explaining import explain_culprit
from benchloom.flows.prefect_log import logging_to_prefect, without_markup
from benchloom.flows.running import connection_to, listed, name_flow_run, ray_address, run_request


def _run_name() -> str:
    config = flow_run.parameters.get("config")
    return without_markup(f"bisect {Path(str(config)).stem}") if config else "resume bisect"


def _run_named(request: RunRequest) -> Run:
    name_flow_run(f"bisect {request.plan.campaign.name}")
    return run_request(request)


@flow(name="bisect", flow_run_name=_run_name, persist_result=False)
def bisect(
    config: str | None = None,
    good: str | int | None = None,
    bad: str | int | None = None,
    set: list[str] | str | None = None,
    tag: list[str] | str | None = None,
    ray: str | None = None,
    results: str | None = None,
    margin: str | float | None = None,
    resume: bool = False,
) -> Any:
    """Find the commit that made a campaign slower.

    Args:
        config: A campaign file in the repository.
        good: A revision from before the slowdown.
        bad: A revision that has it. The default is HEAD.
        set: Changes to the campaign, each like steps.x.key=value.
        tag: Tags for its runs, each like key=value.
        ray: The address of a Ray cluster. The default is RAY_ADDRESS, or else an embedded one.
        results: The results folder. The default is BENCHLOOM_RESULTS, or else ./results.
        margin: A change that counts as none, like 2% or 0.02.
        resume: Go on with the last search in the results folder. Its own campaign and range are the defaults.
    """
    with logging_to_prefect():
        try:
            first, last = (None if each is None else str(each) for each in (good, bad))
            options = listed(set), listed(tag), ray, results_folder(results)
            asked = received(Range) or opened_range(
                config, first, last, *options, margin=margin_of(margin), resume=resume
            )
            with ray_address(asked.ray) as address:
                from benchloom.flows.cluster.connection import connected  # Ray reads its settings when it is imported.

                with connected(address, _run_name()):
                    found = Bisection(replace(asked, ray=address), _run_named).result()
                    found = explain_culprit(replace(asked, ray=address), found, partial(connection_to, address))
        except InputError as error:
            return Failed(message=str(error), data=error)
        except KeyboardInterrupt:  # Prefect would call it a crash. The command line raises it again.
            if not received(Range):
                raise
            return Cancelled(message="The search was interrupted.")
    description = f"Bisection of {asked.commits[0].hash[:10]}..{asked.commits[-1].hash[:10]}"
    create_markdown_artifact(found.markdown(), key="benchloom-bisection", description=description)
    if found.is_answered:
        return Completed(message=found.sentence, data=found)
    return Failed(message=found.sentence, data=UnansweredError(found))
