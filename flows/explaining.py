"""Profiles both sides of a slowdown, once its run has ended. Nothing that goes wrong here changes the run's answer."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path

from benchloom._analysis.document import Paragraph
from benchloom._analysis.profiles.causes import slower_rows
from benchloom._analysis.report.page import write_report
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._campaign.locations import with_locations
from benchloom._campaign.placement import plan_allocations
from benchloom._campaign.plan import Plan
from benchloom._core.errors import shortened
from benchloom._core.masking import masked_text
from benchloom._runs.attempts import found_batch_sizes
from benchloom._runs.bisect.outcome import Bisected
from benchloom._runs.bisect.range import Range
from benchloom._runs.origin import Origin
from benchloom._runs.progress import log
from benchloom._runs.request import RunRequest
from benchloom._runs.run import Run
from benchloom._runs.screening import Screening
from benchloom._runs.slowdowns import once_finished, plan_profiling, time_allowed, while_unfinished
from benchloom._store import run_paths
from benchloom._store.later_profiles import note_left_out
from benchloom._store.lock import writing
from benchloom.flows.cluster.executor import Executor
from benchloom.flows.cluster.nodes import joined, living_nodes
from benchloom.flows.cluster.staging import Staging
from benchloom.flows.scheduling.schedule import Schedule

Connect = Callable[[Plan], AbstractContextManager[Executor]]


def explain_gate(request: RunRequest, run: Run, connect: Connect) -> None:
    if request.order.revisions and (slower := slower_rows(run.comparisons.of_cases)):
        _explain(lambda: request, run.folder, run.comparisons, slower, connect)


def explain_culprit(asked: Range, found: Bisected, connect: Connect) -> Bisected:
    """The profiles go into the run that compared the culprit with its parent."""
    if not (culprit := found.culprit):
        return found
    comparisons = Comparisons(run := run_paths.run_folder(asked.results, culprit.run_id))
    figure = culprit.figure
    _explain(lambda: asked.request(culprit.parent, culprit.commit, figure), run, comparisons, [figure], connect)
    causes = list(comparisons.primary.causes)
    if comparisons.explanation.pairs:
        causes.append(Paragraph(f"Run {culprit.run_id} has these profiles, and its report their flame graph.", "note"))
    return found._replace(causes=causes)


def _explain(
    ask: Callable[[], RunRequest], run: Path, comparisons: Comparisons, slower: Sequence[VerdictRow], connect: Connect
) -> None:
    started = time.monotonic()
    with _harmless(run, slower):
        if not (request := ask()).plan.campaign.explain:
            return
        origin, allowed = Origin.load(run), time_allowed(request.plan)
        profiling = plan_profiling(with_locations(request.plan, origin.nodes), run, slower)
        note_left_out(run, while_unfinished(profiling))
        if (plan := profiling.plan).steps:
            log.info("Profiling both sides, for up to %g s. Ctrl-C skips that, as --set explain=false does.", allowed)
            with _unlogged(), connect(plan) as executor:
                _profile(plan, request, origin, run, executor, deadline=started + allowed)
            note_left_out(run, once_finished(profiling, run))
    comparisons.forget_profiles()
    with suppress(Exception, KeyboardInterrupt):  # The run has its report, or has said why not.
        write_report(run, comparisons=comparisons)


@contextmanager
def _harmless(run: Path, slower: Sequence[VerdictRow]) -> Iterator[None]:
    """End the block at any error, and also at Ctrl-C or Prefect's cancellation, and note that as the reason."""
    try:
        yield
    except BaseException as error:
        cause = shortened(masked_text(f"{type(error).__name__}: {error}")).partition("\n")[0]
        reason = f"The profiler failed: {cause}" if isinstance(error, Exception) else "The profiling was stopped."
        with suppress(OSError):
            note_left_out(run, dict.fromkeys((row.case_key for row in slower), reason))


@contextmanager
def _unlogged() -> Iterator[None]:
    """These trials' failures and their cancellation at the deadline would read as the run's own."""

    def never(_: logging.LogRecord) -> bool:
        return False

    log.addFilter(never)
    try:
        yield
    finally:
        log.removeFilter(never)


def _profile(plan: Plan, request: RunRequest, origin: Origin, run: Path, executor: Executor, deadline: float) -> None:
    names = {node.name for node in origin.nodes}
    nodes = [node for node in living_nodes(executor, origin.nodes) if node.name in names]
    with joined(executor, nodes, plan.campaign.env) as cluster, _recording(plan, run) as later:
        staging, allocations = Staging(cluster, request.inputs, origin.versions), plan_allocations(plan, cluster.nodes)
        schedule = Schedule(later, plan, allocations, cluster, staging, Screening(plan, cluster.nodes))
        timer = threading.Timer(deadline - time.monotonic(), schedule.stop)
        with ThreadPoolExecutor(len(plan.steps)) as pool:
            try:
                timer.start()
                for step in [pool.submit(copy_context().run, schedule.run_step, step.name) for step in plan.steps]:
                    step.result()
            finally:
                timer.cancel()
                schedule.stop()


@contextmanager
def _recording(plan: Plan, run: Path) -> Iterator[Run]:
    """A run with no summary or report of its own, whose trials use what the first run has made and found."""
    later = Run(run / run_paths.EXPLANATION, plan)
    later.explained, later.batch_sizes = run, found_batch_sizes(run)
    later.kept_to_revision = {trial.case.id for trial in plan.trials}
    with writing(later.folder):
        later.set_status("running")
        try:
            yield later
        finally:
            later.set_status("failed" if later.failed else "ok")
