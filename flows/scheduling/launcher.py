"""Runs the trials of a repeat on the nodes that it holds: in lockstep, on all of a node's GPUs at once, or alone."""

import secrets
import threading
from collections import Counter
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from itertools import pairwise, takewhile
from typing import Any, NamedTuple, TypeVar

from benchloom._campaign.lockstep import groups
from benchloom._campaign.placement import Node, decided
from benchloom._campaign.plan import PlannedTrial, TrialKey
from benchloom._core.batch_size import needs_size
from benchloom._core.records import WRONG_RESULT, Outcome, Setback
from benchloom._core.step import Step, TimedStep
from benchloom._runs import progress
from benchloom._runs.run import Run
from benchloom._runs.trial import TrialRecorder
from benchloom.flows.cluster.executor import NodeError
from benchloom.flows.cluster.launch import Launch
from benchloom.flows.cluster.nodes import Cluster, StoppedError
from benchloom.flows.cluster.staging import Staging
from benchloom.flows.scheduling.batch_sizes import BatchSizes
from benchloom.flows.scheduling.setbacks import Setbacks, crowding, setback_of
from benchloom.tasks.worker.lockstep.protocol import AGENT_ENDED, NO_ROOM, STALLED, Seat
from benchloom.tasks.worker.start_barrier import StartBarrier

_T = TypeVar("_T")
_LOOK_SECONDS = 5
# Calls past a step's `iterations` may be the true cause of these, which running alone would not remove.
_OF_FURTHER_CALLS = {
    STALLED: Setback("length", "a further call waited for seconds"),
    NO_ROOM: Setback("length", "further calls may have filled the memory"),
}


class _Attempt(NamedTuple):
    """A trial that has ended, and whose row is not stored yet."""

    trial: PlannedTrial
    recorder: TrialRecorder
    outcome: Outcome


class Launcher:
    def __init__(self, run: Run, cluster: Cluster, staging: Staging) -> None:
        self._run, self._cluster, self._staging = run, cluster, staging
        self._retried: Counter[TrialKey] = Counter()
        self._sizes, self._setbacks = BatchSizes(run.batch_sizes), Setbacks()

    def launch_next(self, trials: list[PlannedTrial], nodes: list[Node]) -> list[PlannedTrial]:
        """Run the first trial, with those that go with it. Return the trials that are left, or must run again."""
        first, able = trials[0], [trial for trial in trials if not self._setbacks.why_alone(trial.case)]
        if together := next((group for group in groups(able) if first in group), None):
            again = self._in_lockstep(together, nodes[0])
        elif len(together := _on_every_gpu(trials)) > 1:
            again = self._side_by_side(together, nodes)
        else:
            again = self._alone(first, nodes[: first.case.config.nodes])
        return again + [trial for trial in trials if trial not in together]

    def _alone(self, trial: PlannedTrial, nodes: list[Node], barrier: StartBarrier | None = None) -> list[PlannedTrial]:
        attempt = self._attempt(trial, self._begin(trial, nodes, barrier), nodes, barrier=barrier)
        if setback := setback_of(attempt.recorder, attempt.outcome):
            return self._start_again([attempt], setback, [trial])
        if trial.case.has_rivals and isinstance(trial.case.config, TimedStep):
            why = self._setbacks.why_alone(trial.case) or "no other case was left to take turns with"
            attempt.recorder.ran_alone(why)
        return self._store([attempt], nodes)

    def _side_by_side(self, trials: list[PlannedTrial], nodes: list[Node]) -> list[PlannedTrial]:
        barrier = StartBarrier(secrets.token_hex(8), len(trials))

        def launch(trial: PlannedTrial) -> list[PlannedTrial]:
            try:
                return self._alone(trial, nodes, barrier)
            finally:
                self._cluster.tell(nodes[0], "mark_ready", barrier, trial.location and trial.location.gpu)

        return [trial for again in _at_once(launch, trials) for trial in again]

    def _in_lockstep(self, trials: list[PlannedTrial], node: Node) -> list[PlannedTrial]:
        name, broken, first = secrets.token_hex(8), threading.Event(), trials[0]
        recorders = [self._begin(trial, [node]) for trial in trials]
        setbacks: list[tuple[Setback, list[PlannedTrial]]] = []

        def launch(trial: PlannedTrial) -> _Attempt:
            seat = Seat(name, trials.index(trial), len(trials), self._is_tried(trial))
            try:
                attempt = self._attempt(trial, recorders[seat.number], [node], seat=seat, halt=broken)
            finally:
                self._cluster.tell(node, "leave_lockstep", name, seat.number)
            attempt.recorder.writer.row["ended_at"] = datetime.now(UTC)
            if setback := setback_of(attempt.recorder, attempt.outcome):
                give_up(setback, trials)
            elif attempt.outcome.status != "ok" and (setback := self._crowding(attempt.outcome, node, name)):
                give_up(setback, [trial])
            return attempt

        def give_up(setback: Setback, affected: list[PlannedTrial]) -> None:
            setbacks.append((setback, affected))
            broken.set()

        def check_agent() -> None:
            """An agent that Ray has started again wakes nobody."""
            with suppress(NodeError, StoppedError):
                if not self._cluster.ask(node, "has_lockstep", name):
                    give_up(Setback("lockstep", AGENT_ENDED), trials)

        seed = f"{first.case.config.seed}/{first.case.step}/{first.repeat}"
        self._cluster.tell(node, "open_lockstep", name, len(trials), seed)
        try:
            attempts = _at_once(launch, trials, check_agent)
        finally:
            self._cluster.tell(node, "close_lockstep", name)
        if setbacks:
            return self._start_again(attempts, *setbacks[0])
        self._note_turns(attempts)
        _date_in_sequence([each.recorder for each in attempts if not each.recorder.ranks[0].took_turns])
        return self._store(attempts, [node])

    def _is_tried(self, trial: PlannedTrial) -> bool:
        """A revision's first trial is watched for every file that it reads, so it must have the node to itself."""
        case = trial.case
        is_known = isinstance(case.config, TimedStep) and case.config.times_by_trial and not case.guard
        return is_known or self._run.explained is not None or case.id in self._setbacks.tried

    def _crowding(self, outcome: Outcome, node: Node, name: str) -> Setback | None:
        try:
            return crowding(outcome, saw_oom_kill=self._cluster.ask(node, "saw_oom_kill", name))
        except (NodeError, StoppedError):
            return None

    def _note_turns(self, attempts: list[_Attempt]) -> None:
        took_turns = [attempt for attempt in attempts if attempt.recorder.ranks[0].took_turns]
        for trial, recorder, outcome in attempts:
            if not recorder.ranks[0].took_turns:
                is_ok = outcome.status == "ok"
                recorder.ran_alone("it does not measure through Trial" if is_ok else "it ended before its first turn")
            elif len(took_turns) == 1:
                recorder.ran_alone("no other case took turns")
            else:
                recorder.writer.row["lockstep"] = True
                if outcome.status == "ok" and not recorder.ranks[0].times_set_up:
                    self._setbacks.tried.add(trial.case.id)

    def _begin(self, trial: PlannedTrial, nodes: list[Node], barrier: StartBarrier | None = None) -> TrialRecorder:
        config = decided(trial.case.config, nodes, self._cluster.nodes)
        recorder, names = TrialRecorder(self._run, trial, config), ", ".join(node.name for node in nodes)
        on_each_gpu = trial.location and trial.location.gpu is not None and config.parallel
        if on_each_gpu and (barrier.trials if barrier else 1) < nodes[0].gpus:
            recorder.writer.flags.add("started-apart")  # A retry or a resume, without the load of the other GPUs.
        if why := self._setbacks.why_fixed(trial.case):
            recorder.writer.row["details"]["fixed_length"] = why
        progress.active(trial, "starting" if trial.location else f"starting on {names}")
        recorder.begin(names)
        return recorder

    def _attempt(
        self,
        trial: PlannedTrial,
        recorder: TrialRecorder,
        nodes: list[Node],
        *,
        barrier: StartBarrier | None = None,
        seat: Seat | None = None,
        halt: threading.Event | None = None,
    ) -> _Attempt:
        def launch(config: Step) -> Outcome:
            pace: dict[str, Any] = {"seat": seat, "least_seconds": self._setbacks.least_seconds(trial.case)}
            pace |= {"barrier": None if needs_size(config) else barrier, "series": trial.series}
            return Launch(self._run, trial, config, recorder, self._cluster, nodes, halt).run(self._staging, pace)

        config = decided(trial.case.config, nodes, self._cluster.nodes)
        return _Attempt(trial, recorder, self._sizes.launch(launch, trial.case.id, config, recorder.writer.row))

    def _start_again(
        self, attempts: list[_Attempt], setback: Setback, affected: list[PlannedTrial]
    ) -> list[PlannedTrial]:
        """What they measured may be wrong, so it goes. The trials that take their place say why."""
        if any(each.recorder.ranks[0].made_further_calls for each in attempts):
            setback = _OF_FURTHER_CALLS.get(setback.reason, setback)
        self._setbacks.learn(setback, (trial.case for trial in affected))
        again = []
        for trial, recorder, outcome in attempts:
            if WRONG_RESULT in recorder.writer.flags:  # It gets no second chance.
                progress.finished(trial, recorder.finish(outcome))
            else:
                recorder.discard()
                again.append(trial)
        return again

    def _store(self, attempts: list[_Attempt], nodes: list[Node]) -> list[PlannedTrial]:
        """Return the trials to try again. If one of a lockstep is, so are those that passed beside it."""
        stored = [each._replace(outcome=each.recorder.finish(each.outcome)) for each in attempts]
        retried = [each.trial for each in stored if self._gets_retry(each, nodes)]
        again = []
        for trial, _, outcome in stored:
            if trial in retried:
                progress.retried(trial, outcome)
            elif not (retried and outcome.status == "ok"):
                progress.finished(trial, outcome)
                continue
            again.append(trial)
        return again

    def _gets_retry(self, attempt: _Attempt, nodes: list[Node]) -> bool:
        """A device that computed a wrong result gets no second chance."""
        if attempt.outcome.status not in ("failed", "timeout") or WRONG_RESULT in attempt.recorder.writer.flags:
            return False
        self._cluster.examine(nodes)
        self._retried[attempt.trial.key] += 1
        return self._retried[attempt.trial.key] <= attempt.trial.case.config.retries


def _date_in_sequence(recorders: list[TrialRecorder]) -> None:
    """Trials that took no turns ran one after the other, though their processes were started together."""
    for earlier, later in pairwise(recorder.writer.row for recorder in recorders):
        later["started_at"] = earlier["ended_at"]
        later["ended_at"] = max(later["ended_at"], later["started_at"] + timedelta.resolution)


def _on_every_gpu(trials: list[PlannedTrial]) -> list[PlannedTrial]:
    """The next to start. Only a case that is on every GPU of a node has several trials in one allocation."""
    case = trials[0].case
    return list(takewhile(lambda trial: trial.case.id == case.id, trials)) if case.config.parallel else trials[:1]


def _at_once(
    launch: Callable[[PlannedTrial], _T], trials: list[PlannedTrial], look: Callable[[], None] = lambda: None
) -> list[_T]:
    """Launch each trial in a thread of its own, and call `look` now and then until all have ended."""
    with ThreadPoolExecutor(len(trials)) as pool:
        launched = [pool.submit(copy_context().run, launch, trial) for trial in trials]
        while futures.wait(launched, _LOOK_SECONDS).not_done:
            look()
        return [each.result() for each in launched]
