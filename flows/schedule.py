"""Runs a step's trials when their turns come, or records why they could not run."""

import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import groupby

from ray.util.placement_group import PlacementGroup

from benchloom import _progress
from benchloom._campaign.placement import Node, Turn, decided
from benchloom._campaign.plan import PlannedStep, PlannedTrial
from benchloom._store.run import Run
from benchloom._store.trial import TrialWriter, files_folder, output_folder
from benchloom.flows.cluster import Cluster, holding
from benchloom.flows.launch import Launch
from benchloom.flows.turnstile import Turnstile
from benchloom.tasks.gate import Gate
from benchloom.tasks.records import Outcome
from benchloom.tasks.references import with_outputs


class Schedule:
    def __init__(self, run: Run, turns: list[Turn], cluster: Cluster) -> None:
        self._run, self._turns, self._cluster = run, turns, cluster
        self._stop = threading.Event()
        self._turnstile = Turnstile(turns)
        self._pools: list[ThreadPoolExecutor] = []

    def run_step(self, step: PlannedStep) -> list[PlannedTrial]:
        """Return the trials that did not pass. On several nodes, repeats run side by side."""
        pool = ThreadPoolExecutor(len(self._cluster.nodes))
        self._pools.append(pool)
        turns = [turn for turn in self._turns if turn.step is step]
        try:
            for future in [pool.submit(copy_context().run, self._take, turn) for turn in turns]:
                future.result()
        finally:
            pool.shutdown(wait=False)
        return [trial for trial in self._run.failed if trial.case.step == step.name]

    def stop(self) -> None:
        """Cancel the trials in flight, start no more, and return when their rows are stored."""
        self._stop.set()
        self._turnstile.close()
        for pool in self._pools:
            pool.shutdown()

    def _take(self, turn: Turn) -> None:
        with self._turnstile.admitted(turn) as nodes:
            if not nodes:
                return
            runnable = [trial for trial in turn.trials if not (self._blocked(trial, turn.step) or self._misfit(trial))]
            if not runnable:
                return
            with holding(nodes, self._stop) as group:
                for trials in _simultaneous(runnable):
                    if self._stop.is_set():
                        break
                    if len(trials) > 1:
                        self._launch_together(trials, nodes[0], group)
                    else:
                        self._launch(trials[0], nodes[: trials[0].case.config.nodes], group)

    def _blocked(self, trial: PlannedTrial, step: PlannedStep) -> bool:
        """Record the trial as blocked if a step in `needs`, or the case whose output it uses, did not pass."""
        inputs = trial.case.inputs.values()
        cause = next((f for f in self._run.failed if f.case.step in step.needs or f.case.id in inputs), None)
        if cause:
            writer = TrialWriter(self._run, trial, trial.case.config)
            writer.finish(Outcome("blocked", f"It needs {cause.case.label}, which did not pass."))
        return cause is not None

    def _misfit(self, trial: PlannedTrial) -> bool:
        if problem := trial.spot and trial.spot.problem:
            TrialWriter(self._run, trial, trial.case.config).finish(Outcome("unsupported", problem))
        return bool(problem)

    def _launch_together(self, trials: list[PlannedTrial], node: Node, group: PlacementGroup) -> None:
        """A trial for each of the node's GPUs, in their order."""
        agent = self._cluster.agents[node.id]
        gate = Gate(secrets.token_hex(8), len(trials))

        def launch(gpu: int) -> None:
            try:
                self._launch(trials[gpu], [node], group, gate)
            finally:
                agent.stand_in.remote(gate, gpu)

        with ThreadPoolExecutor(len(trials)) as pool:
            for future in [pool.submit(copy_context().run, launch, gpu) for gpu in range(len(trials))]:
                future.result()

    def _launch(self, trial: PlannedTrial, nodes: list[Node], group: PlacementGroup, gate: Gate | None = None) -> None:
        case = trial.case
        config = decided(case.config, nodes, self._cluster.nodes)
        writer = TrialWriter(self._run, trial, config)
        folders = {step: str(output_folder(self._run, step, case_id)) for step, case_id in case.inputs.items()}
        _progress.active(trial, "starting" if trial.spot else f"starting on {', '.join(node.name for node in nodes)}")
        launch = Launch(trial, with_outputs(config, folders), writer, group, gate)
        writer.finish(launch.run(self._cluster, nodes, self._stop, files_folder(self._run, trial)))


def _simultaneous(trials: list[PlannedTrial]) -> Iterator[list[PlannedTrial]]:
    """Only a case that is on every GPU of a node has several trials in one turn."""
    for _, (first, *others) in groupby(trials, lambda trial: trial.case.id):
        yield from [[first, *others]] if first.case.config.parallel else ([trial] for trial in (first, *others))
