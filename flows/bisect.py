"""The `bisect` flow."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from benchloom._analysis.verdicts.compare import margin_of
from benchloom._core.errors import InputError
from benchloom._runs.bisect.bisection import Bisection
from benchloom._runs.bisect.outcome import UnansweredError
from benchloom._runs.bisect.range import Range
from benchloom._runs.progress import handled_by
from benchloom._services.embedded import existing_ray
from benchloom._store.files import results_folder
from benchloom.flows.running import PrefectHandler, listed, ray_address, run_request


def _run_name() -> str:
    return f"bisect {Path(str(flow_run.parameters['config'])).stem}"


@flow(name="bisect", flow_run_name=_run_name, persist_result=False)
def bisect(
    config: str,
    good: str | int,
    bad: str | int = "HEAD",
    set: list[str] | str | None = None,
    tag: list[str] | str | None = None,
    ray: str | None = None,
    results: str | None = None,
    margin: str | float | None = None,
) -> Any:
    """Find the commit that made a campaign slower.

    Args:
        config: A campaign file in the repository.
        good: A revision from before the slowdown.
        bad: A revision that has it.
        set: Changes to the campaign, each like steps.x.key=value.
        tag: Tags for its runs, each like key=value.
        ray: The address of a Ray cluster. The default is RAY_ADDRESS, or else an embedded one.
        results: The results folder. The default is BENCHLOOM_RESULTS, or else ./results.
        margin: A change that counts as none, like 2% or 0.02.
    """
    with handled_by(PrefectHandler(logging.INFO)):
        try:
            options = listed(set), listed(tag), existing_ray(ray), results_folder(results), margin_of(margin)
            asked = Range.received() or Range.checked(config, str(good), str(bad), *options)
            with ray_address(asked.ray) as address:
                from benchloom.flows.cluster.connection import connected  # Ray reads its settings when it is imported.

                with connected(address, _run_name()):
                    found = Bisection(replace(asked, ray=address), run_request).result()
        except InputError as error:
            return Failed(message=str(error), data=error)
    create_markdown_artifact(found.markdown(), key="benchloom-bisection", description=f"Bisection of {good}..{bad}")
    if found.is_answered:
        return Completed(message=found.sentence, data=found)
    return Failed(message=found.sentence, data=UnansweredError(found))
