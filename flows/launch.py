"""Takes one trial through Ray: starts its ranks, stores their rows as they come, and leaves no process."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from benchloom import _progress
from benchloom._campaign.placement import Node
from benchloom._campaign.plan import PlannedTrial
from benchloom._store.files import in_place_of
from benchloom._store.trial import TrialWriter
from benchloom.flows.cluster import Cluster, lost
from benchloom.tasks.gate import Gate
from benchloom.tasks.rank import Rank
from benchloom.tasks.records import Outcome
from benchloom.tasks.remote import rank_task
from benchloom.tasks.rows import Stage
from benchloom.tasks.spool import parse_spool
from benchloom.tasks.step import Step

_POLL_SECONDS = 0.5
_AGENT_SECONDS = 60
# The turn holds all of the node's GPUs. Ranks pick theirs by index and see the others, which NCCL's fast paths need.
_RAY_SETTINGS = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


@dataclass
class _Process:
    order: Rank
    node: Node
    agent: Any
    task: Any = None
    offset: int = 0
    pid: int | None = None
    end: dict[str, Any] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return bool(self.end) and self.end["status"] != "ok"


class Launch:
    def __init__(
        self, trial: PlannedTrial, config: Step, writer: TrialWriter, group: PlacementGroup, gate: Gate | None
    ) -> None:
        self._trial, self._config, self._writer, self._group, self._gate = trial, config, writer, group, gate
        self._processes: list[_Process] = []
        self._deadline: float | None = None
        self._halted = False

    def run(self, cluster: Cluster, nodes: Sequence[Node], stop: threading.Event, output: Path | None) -> Outcome:
        """`nodes` are those of the group's first bundles. The trial's files, if `output` is given, are put there."""
        try:
            if outcome := _node_loss(nodes):
                return outcome
            self._prepare(cluster, nodes)
            try:
                outcome = self._watch(nodes, stop)
            finally:
                self._halt()
            if output and outcome.status == "ok":
                self._fetch(output)
            return outcome
        except RayError as error:
            return Outcome("failed", f"Lost touch with {', '.join(node.name for node in nodes)}: {error}")
        finally:
            for process in self._processes[:: self._config.ranks]:
                process.agent.close_trial.remote(process.order.scratch)

    def _prepare(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        for node in nodes:
            agent = cluster.agents[node.id]
            scratch = _ask(agent.open_trial)
            for _ in range(self._config.ranks or 1):
                rank = len(self._processes)
                order = Rank(self._trial.case.kind, self._config, self._trial.repeat, scratch, rank, node.address)
                if self._trial.spot:
                    order = replace(order, gpu=self._trial.spot.gpu or 0, gate=self._gate)
                self._processes.append(_Process(order, node, agent))

    def _watch(self, nodes: Sequence[Node], stop: threading.Event) -> Outcome:
        # On several nodes, the other ranks start when rank 0 has said where to meet.
        for process in self._processes if len(nodes) == 1 else self._processes[:1]:
            self._submit(process)
        while True:
            self._poll()
            if any(process.failed for process in self._processes):
                self._poll()  # A rank's death fails those that wait on it, and may be known a moment later.
                first = min((p for p in self._processes if p.failed), key=lambda p: p.end["time"])
                who = f"Rank {first.order.rank}: " if len(self._processes) > 1 else ""
                return Outcome(first.end["status"], who + first.end["error"])
            if all(process.end for process in self._processes):
                return Outcome("ok")
            if stop.is_set():
                return Outcome("cancelled", "The run was stopped.")
            if self._deadline and time.monotonic() > self._deadline:
                return Outcome("timeout", f"The trial passed its timeout of {self._config.timeout:g} s.")
            if outcome := _node_loss(nodes):
                return outcome

    def _poll(self) -> None:
        running = [process for process in self._processes if process.task and not process.end]
        done = ray.wait([process.task for process in running], timeout=_POLL_SECONDS)[0] if running else []
        for process in running:
            self._read(process, to_end=process.task in done)
            if process.task in done and not process.end:
                process.end = {"status": "failed", "error": _death(process), "time": 0}

    def _submit(self, process: _Process) -> None:
        order = process.order
        name = self._trial.label + (f" rank {order.rank}" if order.world_size > 1 else "")
        process.task = rank_task.options(
            name=name,
            num_cpus=0 if self._gate else self._config.threads or 1,  # A node may have fewer CPUs than GPUs.
            runtime_env={"env_vars": _RAY_SETTINGS | order.environment()},
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, order.rank // (order.config.ranks or 1)),
        ).remote(order, name)

    def _read(self, process: _Process, *, to_end: bool) -> None:
        """Chasing a rank that is still writing could go on for ever, past its timeout."""
        while True:
            data = _ask(process.agent.read_spool, process.order, process.offset)
            process.offset += len(data)
            for topic, values in parse_spool(data):
                self._handle(process, topic, values)
            self._writer.flush_if_due()
            if not (data and to_end):
                return

    def _handle(self, process: _Process, topic: str, values: dict[str, Any]) -> None:
        self._writer.add(topic, values, process.order.rank, process.node.name)
        match topic:
            case "rendezvous" if not self._halted:
                for other in self._processes[1:]:
                    other.order = replace(other.order, rendezvous=values["address"])
                    self._submit(other)
            case "started":
                process.pid = values["pid"]
                if self._config.timeout and all(other.pid for other in self._processes):
                    self._deadline = time.monotonic() + self._config.timeout
            case "progress" if process.order.rank == 0:
                _progress.active(self._trial, ("rank 0: " if len(self._processes) > 1 else "") + values["line"])
            case "note" if process.order.rank == 0:
                _progress.noted(self._trial, values["line"])
            case "stage" if process.order.rank == 0:
                _progress.advanced(self._trial, Stage(**values))
            case "end":
                process.end = values

    def _halt(self) -> None:
        """End whatever still runs, and collect its last rows. A gentle cancel would not reach a rank inside C code."""
        self._halted = True
        started = [process for process in self._processes if process.task]
        for process in started:
            if not process.end:
                ray.cancel(process.task, force=True)
        for process in started:
            with suppress(RayError):  # A lost node has neither process nor rows.
                if process.pid:
                    _ask(process.agent.end_rank, process.pid, bool(process.end))
                self._read(process, to_end=True)
                ray.get(process.task, timeout=_POLL_SECONDS)  # Ray prints the error of a task that nobody asked about.

    def _fetch(self, output: Path) -> None:
        first = self._processes[0]
        with in_place_of(output) as draft:
            for name in _ask(first.agent.list_output, first.order):
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                with (draft / name).open("wb") as file:
                    while chunk := _ask(first.agent.read_output, first.order, name, file.tell()):
                        file.write(chunk)
        self._writer.keep_output(output)


def _node_loss(nodes: Sequence[Node]) -> Outcome | None:
    gone = lost(nodes)
    return Outcome("failed", f"Node {', '.join(gone)} has left the cluster.") if gone else None


def _death(process: _Process) -> str:
    headline = f"The process died on {process.node.name}: it crashed, was killed or ran out of memory."
    if batch_size := getattr(process.order.config, "batch_size", None):
        headline += f" Its batch_size is {batch_size}."
    try:
        ray.get(process.task)
    except RayError as error:
        return f"{headline}\n\n{error}"
    return headline


def _ask(method: Any, *arguments: Any) -> Any:
    return ray.get(method.remote(*arguments), timeout=_AGENT_SECONDS)
