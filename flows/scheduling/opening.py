"""Sets a run up on a cluster: connects, checks, and opens its folder."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from benchloom._campaign.fingerprint import fingerprint
from benchloom._campaign.locations import with_locations
from benchloom._campaign.placement import Allocation, Node, allocations_of, hardware, plan_allocations, selected, shape
from benchloom._campaign.plan import Plan
from benchloom._core.errors import InputError
from benchloom._runs.attempts import close_unfinished
from benchloom._runs.origin import Origin
from benchloom._runs.request import RunRequest
from benchloom._runs.run import Run, recording, resuming
from benchloom._runs.screening import Screening
from benchloom._store.baseline import set_baseline
from benchloom._store.lock import writing
from benchloom._store.writer import storing
from benchloom.flows.cluster.executor import Executor
from benchloom.flows.cluster.nodes import joined, living_nodes
from benchloom.flows.cluster.preflight import Preflight
from benchloom.flows.cluster.staging import Staging
from benchloom.flows.scheduling.joining import JoiningNodes
from benchloom.flows.scheduling.schedule import Schedule


@contextmanager
def scheduled(request: RunRequest, connection: AbstractContextManager[Executor]) -> Iterator[tuple[Run, Schedule]]:
    """When the block ends, so do its trials, and the run gets its status."""
    resumed, inputs = request.resumed, request.inputs
    with ExitStack() as stack:
        if resumed:
            with storing(resumed.folder):
                stack.enter_context(writing(resumed.folder))
                close_unfinished(resumed.folder)  # First, so that an added repeat which had begun is run again.
        plan = request.to_run()
        executor = stack.enter_context(connection)
        executor.await_nodes(plan)
        nodes = _wanted(request.plan, living := living_nodes(executor, resumed.origin.nodes if resumed else ()))
        cluster = stack.enter_context(joined(executor, nodes, plan.campaign.env))
        if resumed:
            origin = resumed.origin
        else:
            plan = with_locations(plan, cluster.nodes)
            origin = Origin(request.order, fingerprint(request.plan, inputs), list(cluster.nodes), {})
        allocations = plan_allocations(plan, cluster.nodes)
        possible = allocations + [
            each for step in plan.steps for left in step.spare[:1] for each in allocations_of(step, left, cluster.nodes)
        ]
        if resumed:
            _check_hardware(plan, possible, origin.nodes, cluster.nodes)
        staging = Staging(cluster, inputs, origin.versions)
        preflight = Preflight(cluster, inputs, staging, origin.versions)
        preflight.check(possible)
        preflight.fetch(allocations)
        if resumed:
            run = stack.enter_context(resuming(resumed.folder, plan, cluster.nodes, request.order))
        else:
            run = stack.enter_context(recording(request.results, plan, cluster.nodes, origin))

        @storing(run.folder)
        def remember() -> None:
            origin.save(run.folder)

        if resumed:
            remember()
        if request.baseline:
            with storing(run.folder):
                set_baseline(run.folder, request.baseline)
        staging.on_fetch = remember
        schedule = Schedule(run, plan, allocations, cluster, staging, Screening(request.plan, origin.nodes))

        def check(allocations: list[Allocation]) -> None:
            Preflight(cluster, inputs, staging, origin.versions).check(allocations)

        stack.enter_context(
            JoiningNodes(cluster, possible, check, schedule.add_node).looked_for({n.id for n in living})
        )
        stack.callback(schedule.stop)
        yield run, schedule


def _wanted(plan: Plan, nodes: list[Node]) -> list[Node]:
    """A node that no step's labels select is left alone, and may be broken. An error about labels lists them all."""
    by_labels = {tuple(config.labels.items()): config for config in plan.configs}
    chosen = [{node.id for node in selected(config, nodes)} for config in by_labels.values()]
    return [node for node in nodes if not all(chosen) or any(node.id in ids for ids in chosen)]


def _check_hardware(plan: Plan, allocations: list[Allocation], before: list[Node], now: list[Node]) -> None:
    """Other hardware would put other figures under the same names."""
    known = set(map(hardware, before))
    for node in {node.id: node for allocation in allocations for node in allocation.eligible}.values():
        if hardware(node) not in known:
            raise InputError(
                f"The run cannot be resumed on this cluster: {node.name} has {hardware(node)}, and the run began on "
                f"{' and '.join(sorted(known))}. Give --ray a cluster like the first, or start a new run."
            )
    for case in (case for step in plan.steps for case in step.cases if case.config.placement == "any"):
        if (had := shape(case.config, before)[0]) != (has := shape(case.config, now)[0]):
            raise InputError(
                f"The run cannot be resumed on this cluster: {case.label} had {had} GPU(s) a node, and would get {has}."
            )
