"""Runs a step's trials once they have their nodes, or records why they could not run."""

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context

from benchloom._analysis.verdicts.compare import within
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._campaign.placement import Allocation, Node, allocations_of
from benchloom._campaign.plan import Plan, PlannedStep, PlannedTrial
from benchloom._core.records import Outcome
from benchloom._runs import progress
from benchloom._runs.run import Run
from benchloom._runs.screening import Screening
from benchloom._runs.spare_repeats import SpareRepeats
from benchloom._runs.trial import TrialRecorder
from benchloom.flows.cluster.executor import NodeError
from benchloom.flows.cluster.nodes import Cluster, StoppedError
from benchloom.flows.cluster.staging import Staging
from benchloom.flows.scheduling.launcher import Launcher
from benchloom.flows.scheduling.node_queue import NodeQueue

_SPARE_THREADS = 256  # For nodes that join, and for allocations that only record why they cannot run.


class Schedule:
    def __init__(
        self,
        run: Run,
        plan: Plan,
        allocations: list[Allocation],
        cluster: Cluster,
        staging: Staging,
        screening: Screening,
    ) -> None:
        self._run, self._cluster, self.screening = run, cluster, screening
        self.spare = SpareRepeats(plan, cluster.nodes)
        self._queue = NodeQueue(plan.steps, allocations, len(cluster.nodes))
        self._pool = ThreadPoolExecutor(len(cluster.nodes) + _SPARE_THREADS)
        self._planned = Counter(trial.case.step for trial in plan.trials)
        self._launcher = Launcher(run, cluster, staging)
        self._fault: BaseException | None = None
        self._closing = threading.Lock()

    @property
    def is_stopped(self) -> bool:
        return self._cluster.stop.is_set()

    def run_step(self, name: str) -> tuple[int, int]:
        """Return how many trials did not pass, and of how many. On several nodes, repeats run side by side."""
        for allocation, nodes in self._queue.admitted(name):
            with self._closing:
                if not self._cluster.stop.is_set():
                    self._pool.submit(copy_context().run, self._take, allocation, nodes).add_done_callback(self._ended)
        if self._fault:
            raise self._fault
        return sum(trial.case.step == name for trial in self._run.failed), self._planned[name]

    def extend(self, step: PlannedStep, rounds: list[list[PlannedTrial]]) -> None:
        """Run further trials of a step, once all steps have ended."""
        self._run.planned += (count := sum(map(len, rounds)))
        progress.extended(step.name, count)
        self._queue.add(
            allocation for trials in rounds for allocation in allocations_of(step, trials, self._cluster.nodes)
        )
        self.run_step(step.name)

    def screen(self) -> None:
        """Run the later rounds of `screened-pairs`. The results are read while nothing is being timed."""
        while not self._cluster.stop.is_set() and (
            further := list(self.screening.take(self._run, self._cluster.lost(self._cluster.nodes)))
        ):
            for step, rounds in further:
                self.extend(step, rounds)

    def settle(self, is_unsettled: Callable[[VerdictRow], bool]) -> None:
        """Add repeats until no verdict needs more. The verdicts are read while nothing is being timed."""
        while self.spare:
            unsettled = list(filter(is_unsettled, within(self._run.folder).rows))
            if not (further := list(self.spare.take(unsettled, self._run.failed))):
                return
            for step, rounds in further:
                self.extend(step, rounds)

    def add_node(self, node: Node, like: Node) -> None:
        """Let a new node take any allocation that `like` could."""
        self._run.add_nodes(self._run.infos([node]))
        self._cluster.nodes.append(node)
        self._queue.add_node(node, like)

    def stop(self) -> None:
        """Cancel the trials in flight, start no more, and return when their rows are stored."""
        with self._closing:
            self._cluster.stop.set()
        self._queue.close()
        self._pool.shutdown()

    def _ended(self, allocation: Future[None]) -> None:
        """A fault of the run itself, such as a full disk, ends all of it."""
        if error := allocation.exception():
            self._fault = self._fault or error
            self._cluster.stop.set()
            self._queue.close()

    def _take(self, allocation: Allocation, nodes: list[Node]) -> None:
        left = [trial for trial in allocation.trials if not self._excused(trial, allocation.step)]
        if left and not nodes:
            self._queue.leave(allocation, nodes, again=self._apart(allocation, left))
            return
        while left and not (self._cluster.stop.is_set() or self._cluster.lost(nodes)):
            nodes, left = self._hold_and_launch(allocation, nodes, left)
        again = [Allocation(allocation.step, left, allocation.eligible, allocation.count)] if left else []
        self._queue.leave(allocation, nodes, self._cluster.lost(self._cluster.nodes), again)

    def _hold_and_launch(
        self, allocation: Allocation, nodes: list[Node], left: list[PlannedTrial]
    ) -> tuple[list[Node], list[PlannedTrial]]:
        """Return the nodes that the allocation now has, and the trials that it has yet to run."""
        others: list[Node] = []

        def is_over() -> bool:
            return self._cluster.stop.is_set() or bool(self._cluster.lost(nodes))

        def give_up(waited: int) -> bool:
            if waited % 2 == 0 and len(allocation.eligible) > allocation.count and not is_over():
                others.extend(self._swapped(allocation, nodes))
            return bool(others) or is_over()

        with self._cluster.executor.holding(nodes, give_up) as held:
            while held and left and not is_over():
                left = self._launcher.launch_next(left, nodes)
        return others or nodes, left

    def _swapped(self, allocation: Allocation, nodes: list[Node]) -> list[Node]:
        """Another campaign has some of these nodes, so look for idle ones."""
        try:
            return self._queue.swap(allocation, nodes, self._cluster.ask(nodes[0], "busy_nodes"))
        except (NodeError, StoppedError):
            return []

    def _apart(self, allocation: Allocation, trials: list[PlannedTrial]) -> list[Allocation]:
        """Too few nodes are left for these together. Some may still find theirs alone."""
        if len(trials) > 1:
            return [each for trial in trials for each in allocations_of(allocation.step, [trial], self._cluster.nodes)]
        gone = self._cluster.lost(allocation.eligible) or (trials[0].location.nodes if trials[0].location else ())
        self._record(trials[0], Outcome("failed", f"It needs a node that has left the cluster: {', '.join(gone)}."))
        return []

    def _excused(self, trial: PlannedTrial, step: PlannedStep) -> bool:
        """Record it if its node cannot run it, or a step in `needs` or the case whose output it uses did not pass."""
        inputs = trial.case.inputs.values()
        failed = self._run.failed if step.after else []
        if cause := next((f for f in failed if f.case.step in step.needs or f.case.id in inputs), None):
            self._record(trial, Outcome("blocked", f"It needs {cause.case.label}, which did not pass."))
        elif trial.location and trial.location.problem:
            self._record(trial, Outcome("unsupported", trial.location.problem))
        else:
            return False
        return True

    def _record(self, trial: PlannedTrial, outcome: Outcome) -> None:
        progress.finished(trial, TrialRecorder(self._run, trial, trial.case.config).finish(outcome))
