"""Takes one request through a cluster, with a Prefect task for each step. Both flows are built on this."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any
from uuid import UUID

from prefect import State, allow_failure, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture, as_completed
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed
from prefect.utilities.annotations import quote

from benchloom._campaign.plan import Plan
from benchloom._core.errors import TrialsFailedError
from benchloom._core.machine_lock import this_machine_alone
from benchloom._runs.request import RunRequest
from benchloom._runs.run import Run
from benchloom._services.embedded import embedded, is_embedded
from benchloom._store.writer import check_writable
from benchloom.flows.cluster.executor import Executor
from benchloom.flows.prefect_log import without_markup
from benchloom.flows.scheduling.opening import scheduled
from benchloom.flows.scheduling.schedule import Schedule


def name_flow_run(name: str) -> None:
    """Prefect names a run before it starts, when the campaign's own name has not been read."""
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(UUID(flow_run.id), without_markup(name))


def listed(value: list[str] | str | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


@contextmanager
def ray_address(given: str | None) -> Iterator[str]:
    """Where none is given, an embedded Ray runs for the block. Enter this before Ray is imported."""
    turn = this_machine_alone(shared=bool(given)) if given is None or is_embedded(given) else nullcontext()
    with turn, embedded(ray=given is None, prefect=False):
        yield given or os.environ["RAY_ADDRESS"]


def connection_to(address: str, plan: Plan) -> AbstractContextManager[Executor]:
    from benchloom.flows.cluster.on_ray import on_ray  # Ray reads its settings when it is imported.

    return on_ray(address, plan)


def run_request(request: RunRequest) -> Run:
    check_writable(request.results)
    with (
        ray_address(request.ray) as address,
        scheduled(request, connection_to(address, request.plan)) as (run, schedule),
    ):
        _run_steps(request.plan, schedule)
        if schedule.screening:
            screen_task(quote(schedule), return_state=False)
        if schedule.spare:
            settle_task(quote(request), quote(schedule), return_state=False)
    return run


def _run_steps(plan: Plan, schedule: Schedule) -> None:
    futures: dict[str, PrefectFuture[Any]] = {}
    for step in plan.steps:
        # A step runs after a failed one too, to record which of its trials are blocked.
        edges = [allow_failure(futures[name]) for name in step.after]
        named = step_task.with_options(name=step.name, task_run_name=step.name, tags=[step.cases[0].kind])
        futures[step.name] = named.submit(quote(schedule), step.name, wait_for=edges, return_state=False)
    for future in as_completed(list(futures.values())):
        with suppress(TrialsFailedError):  # Anything else is a fault of the run itself, such as a full disk.
            future.result()


@task(cache_policy=NO_CACHE, persist_result=False)
def step_task(schedule: Schedule, step: str) -> State[Any] | None:
    failed, planned = schedule.run_step(step)
    if schedule.is_stopped:
        return Cancelled(message="The run was stopped before this step had ended.")
    if not failed:
        return None
    message = f"{failed} of {planned} trials did not pass."
    return Failed(message=message, data=TrialsFailedError(message))


@task(name="screened-pairs", task_run_name="screened-pairs", cache_policy=NO_CACHE, persist_result=False)
def screen_task(schedule: Schedule) -> None:
    schedule.screen()


@task(name="repeats: auto", task_run_name="repeats: auto", cache_policy=NO_CACHE, persist_result=False)
def settle_task(request: RunRequest, schedule: Schedule) -> None:
    schedule.settle(request.is_unsettled)
