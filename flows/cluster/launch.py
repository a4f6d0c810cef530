"""Takes one trial through an executor: starts its ranks, stores their rows as they come, and leaves no process."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from benchloom._campaign.placement import Node
from benchloom._campaign.plan import PlannedTrial
from benchloom._core.batch_size import needs_size
from benchloom._core.errors import InputError, StorageError
from benchloom._core.kinds import KINDS
from benchloom._core.machine_lock import inside_the_lock
from benchloom._core.records import JOIN_ADVICE, JOIN_SECONDS, Outcome
from benchloom._core.step import Step
from benchloom._runs.run import Run
from benchloom._runs.trial import RankState, TrialRecorder, files_folder
from benchloom._store.run_paths import output_folder
from benchloom._store.writer import storing
from benchloom.flows.cluster.deaths import death
from benchloom.flows.cluster.executor import NodeError
from benchloom.flows.cluster.full_disks import with_full_disk
from benchloom.flows.cluster.nodes import POLL_SECONDS, Cluster, StoppedError
from benchloom.flows.cluster.staging import Staging
from benchloom.tasks.worker.job import Ended, Job
from benchloom.tasks.worker.order import Rank
from benchloom.tasks.worker.rank import run_spooled
from benchloom.tasks.worker.spool import parse_spool

_STOPPED = Outcome("cancelled", "The run was stopped.")
_LEAVING_SECONDS = 10  # For a rank that has reported its end to run its exit handlers.
_LONGEST_LOOK_SECONDS = 2
_LOCKSTEP_FLUSH_SECONDS = 10  # Writing would take a core from only one side.
_FURTHER_CALLS_SECONDS = 20  # They are meant to take one.
_ENDING_SECONDS = 30  # For its supervisor to end it.


@dataclass
class _Process:
    order: Rank
    node: Node
    said: RankState
    task: Future[Ended] = field(default_factory=Future)
    is_submitted: bool = False
    offsets: list[int] = field(default_factory=lambda: [0, 0, 0, 0])  # In its two spools, and its two logs.

    @property
    def failed(self) -> bool:
        return bool(self.said.end) and self.said.end["status"] != "ok"


class _Timeout:
    """Counts the time during which all ranks are past their imports."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = self.left = seconds or math.inf
        self._counted_at, self._reported = math.inf, 0.0

    def correct(self, used_seconds: float) -> None:
        """A rank in lockstep stops and goes on many times between two looks, so it keeps the count itself."""
        if used_seconds != self._reported:
            self.left, self._counted_at, self._reported = self._seconds - used_seconds, math.inf, used_seconds

    def count(self, is_running: bool) -> None:
        now = time.monotonic()
        self.left -= max(0, now - self._counted_at)
        self._counted_at = now if is_running else math.inf


class Launch:
    def __init__(
        self,
        run: Run,
        trial: PlannedTrial,
        config: Step,
        recorder: TrialRecorder,
        cluster: Cluster,
        nodes: Sequence[Node],
        halt: threading.Event | None = None,
    ) -> None:
        """`halt` cancels this trial, as the cluster's `stop` cancels all."""
        self._halted = halt or threading.Event()
        self._run, self._trial, self._config, self._recorder = run, trial, config, recorder
        self._cluster, self._nodes = cluster, nodes
        self._processes: list[_Process] = []
        self._originals: dict[str, str] = {}
        self._timeout, self._began = _Timeout(config.timeout), time.monotonic()
        self._probing = needs_size(config)  # Then its ranks only find the batch size.
        self._id = recorder.writer.id + ("-probes" if self._probing else "")
        recorder.ranks.clear()

    def run(self, staging: Staging, pace: Mapping[str, Any]) -> Outcome:
        """Run the trial to its end. Its nodes must be held. `pace` has further fields of its `Rank`."""
        try:
            return with_full_disk(self._outcome(staging, pace), self._cluster, self._nodes)
        finally:
            for node in self._nodes:
                self._cluster.tell(node, "close_trial", self._id)

    def _outcome(self, staging: Staging, pace: Mapping[str, Any]) -> Outcome:
        try:
            self._prepare(staging, pace)
            try:
                outcome = self._watch()
            finally:
                self._halt()
            if outcome.status == "ok" and not self._probing and (output := files_folder(self._run, self._trial)):
                with storing(self._run.folder):
                    output = staging.bring_back(self._nodes[0], self._processes[0].order.output, output)
                self._recorder.keep_output(output)
            return outcome
        except StoppedError:
            return _STOPPED
        except StorageError:
            raise
        except (NodeError, InputError) as error:
            self._run.had_bad_input |= isinstance(error, InputError)
            return Outcome("failed", str(error))

    def _prepare(self, staging: Staging, pace: Mapping[str, Any]) -> None:
        """Stage the inputs and prepare the ranks. Every node has its files before any rank starts."""
        trial, trial_id = self._trial, self._id
        run = self._run.explained or self._run.folder
        outputs = {step: output_folder(run, step, case) for step, case in trial.case.inputs.items()}
        guard, export = trial.case.guard, trial.case.revision.export if trial.case.revision else None
        staged = self._cluster.on_each(
            self._nodes, lambda node: staging.stage(self._config, outputs, node, trial_id, export)
        )
        shared: dict[str, Any] = {
            "code": KINDS.code(trial.case.kind),
            "commits": staging.commits(self._config),
            "probing": self._probing,
            "nodes": tuple((node.name, node.address) for node in self._nodes),
            "has_agent": True,
            "gpu": (trial.location and trial.location.gpu) or 0,
            **pace,
        }
        self._recorder.writer.row["inputs"] = staging.digests(self._config)
        for node, (config, originals, copy) in zip(self._nodes, staged, strict=True):
            self._originals |= originals
            shared["guard"] = replace(guard, export=copy) if guard and copy else guard
            scratch, config = self._cluster.ask(node, "open_trial", trial_id), config.for_rank()
            for rank in range(len(self._processes), len(self._processes) + (config.ranks or 1)):
                order = Rank(trial.case.kind, config, trial.repeat, scratch, rank, node.address, **shared)
                self._processes.append(_Process(order, node, self._recorder.ranks[rank]))

    def _watch(self) -> Outcome:
        # On several nodes, the other ranks start when rank 0 has said where to meet.
        for process in self._processes if len(self._nodes) == 1 else self._processes[:1]:
            self._submit(process)
        while True:
            self._poll()
            if any(process.failed for process in self._processes):
                self._poll()  # A rank's death fails those that wait on it, and may be known a moment later.
                return self._failure(min((p for p in self._processes if p.failed), key=lambda p: p.said.end["time"]))
            if all(process.said.end for process in self._processes):
                return Outcome("ok")
            if self._is_stopped():
                return _STOPPED
            self._start_the_others()
            if (first := self._processes[0]).order.seat:
                self._timeout.correct(first.said.used_seconds)
            self._timeout.count(all(process.said.started for process in self._processes))
            if self._timeout.left < 0:
                overdue = f"The trial passed its timeout of {self._config.timeout:g} s."
                return Outcome("timeout", overdue + self._advice(*self._processes))
            if self._is_stuck_in_further_call():
                return Outcome("timeout", "A call past its iterations did not return.")
            if self._is_stuck_joining():
                return Outcome(
                    "failed", f"The trial did not start in {JOIN_SECONDS} s.{self._advice(*self._processes)}"
                )
            self._cluster.check(self._nodes)

    def _is_stopped(self) -> bool:
        return self._cluster.stop.is_set() or self._halted.is_set()

    def _start_the_others(self) -> None:
        if rendezvous := self._processes[0].said.rendezvous:
            for process in (process for process in self._processes if not process.is_submitted):
                process.order = replace(process.order, rendezvous=rendezvous)
                self._submit(process)

    def _is_stuck_in_further_call(self) -> bool:
        """It may wait for an input that never comes. In lockstep, the conductor sees that."""
        first = self._processes[0]
        since = None if first.order.seat else first.said.further_calls_since
        return since is not None and time.monotonic() - since > _FURTHER_CALLS_SECONDS

    def _is_stuck_joining(self) -> bool:
        """Whether the ranks have waited too long to connect.

        torch's own timeout does not cover the start of NCCL. A step's `timeout` replaces this limit.
        """
        since = [process.said.joining_since for process in self._processes if process.said.joining_since]
        return not self._config.timeout and bool(since) and time.monotonic() - max(since) > JOIN_SECONDS

    def _advice(self, *processes: _Process) -> str:
        """Advice on the network, if ranks were ended while connecting across nodes.

        They could not give it themselves.
        """
        if len(self._nodes) > 1 and any(process.said.joining_since for process in processes):
            return f" The ranks had not yet connected across nodes. {JOIN_ADVICE}"
        return ""

    def _failure(self, first: _Process) -> Outcome:
        error = (f"Rank {first.order.rank}: " if len(self._processes) > 1 else "") + first.said.end["error"]
        for copy, original in self._originals.items():
            error = error.replace(copy, original)
        return Outcome(first.said.end["status"], error)

    def _poll(self) -> None:
        running = [process for process in self._processes if process.is_submitted and not process.said.end]
        done = self._wait([process.task for process in running], self._seconds_to_next_look(running))
        for process, data in zip(running, self._read(running), strict=True):
            self._store(process, data)
            if process.task in done and not process.said.end:
                self._read_to_end(process)
            if process.task in done and not process.said.end:
                error = death(process.task, process.node, self._advice(process), self._config.memory_advice)
                process.said.end = {"status": "failed", "error": error, "time": 0}

    def _seconds_to_next_look(self, running: list[_Process]) -> float:
        """Each look takes some milliseconds from the trial's node, so a long trial gets fewer."""
        if len(running) < len(self._processes):  # A rendezvous is awaited, or the end of the other ranks.
            return POLL_SECONDS
        age = math.inf if running[0].order.seat else time.monotonic() - self._began  # A look would hit only one side.
        by_age = min(age / 4, _LONGEST_LOOK_SECONDS)
        return min(max(self._cluster.look_seconds, by_age), max(POLL_SECONDS, self._timeout.left))

    def _wait(self, tasks: list[Future[Ended]], seconds: float) -> set[Future[Ended]]:
        """Return the tasks that are done, as soon as there is one, or the run is stopped, or the time is up."""
        for _ in range(round(seconds / POLL_SECONDS)):
            done = futures.wait(tasks, POLL_SECONDS, futures.FIRST_COMPLETED).done
            if done or not tasks or self._is_stopped():
                break
        return done

    def _submit(self, process: _Process) -> None:
        order, executor = process.order, self._cluster.executor
        name = self._trial.label + (f" rank {order.rank}" if order.world_size > 1 else "")
        job = Job.of(
            name,
            partial(run_spooled, order if executor.shows_output else replace(order, name=name)),
            variables=order.environment() | inside_the_lock(),
            runtime_env=order.config.runtime_env,
            files=order.files,
            packages=None if order.rank else KINDS.packages(order.kind),
        )
        cpus = 0 if order.barrier or order.seat else self._config.threads or 1  # These share the node's CPUs.
        process.task, process.is_submitted = executor.submit(job, process.node, cpus), True

    def _read(self, processes: list[_Process]) -> list[list[bytes]]:
        asked = [self._cluster.tell(p.node, "read_rank", p.order.files, p.offsets) for p in processes]
        return [self._cluster.answer(process.node, each) for process, each in zip(processes, asked, strict=True)]

    def _read_to_end(self, process: _Process) -> None:
        """Read all that an ended rank has written. For a rank that still writes, this could go on past its timeout."""
        while any(data := self._read([process])[0]):
            self._store(process, data)
            if sum(map(len, data)) < 2**20:  # A process that could not be killed may be printing.
                return

    def _store(self, process: _Process, data: list[bytes]) -> None:
        process.offsets = [offset + len(each) for offset, each in zip(process.offsets, data, strict=True)]
        for topic, values in parse_spool(data[0] + data[1]):
            self._recorder.add(topic, values, rank=process.order.rank, node=process.node.name)
        for stream, printed in enumerate(data[2:]):
            self._recorder.log.add(process.order.rank if len(self._processes) > 1 else None, stream, printed)
        self._recorder.writer.flush_if_due(_LOCKSTEP_FLUSH_SECONDS if process.order.seat else 1)

    def _halt(self) -> None:
        """End whatever still runs, and collect its last rows. Nothing is left to take a core from the next trial."""
        started = [process for process in self._processes if process.is_submitted]
        if all(process.said.end for process in started) and not self._cluster.stop.is_set():
            futures.wait([process.task for process in started], _LEAVING_SECONDS)
        asked = [None if p.task.done() else self._cluster.tell(p.node, "stop_rank", p.order.files) for p in started]
        for process, stopping in zip(started, asked, strict=True):
            with suppress(NodeError, StoppedError):  # A lost node has neither process nor rows.
                self._await_end(process, stopping)
                self._cluster.check([process.node])
                self._read_to_end(process)
        self._recorder.log.flush()

    def _await_end(self, process: _Process, stopping: Future[Any] | None) -> None:
        cluster, task = self._cluster, process.task
        with suppress(NodeError, StoppedError):
            if stopping and cluster.answer(process.node, stopping):
                cluster.wait(process.node, task, _ENDING_SECONDS, grace=_ENDING_SECONDS)
        if task.cancel() or task.exception():  # It never began, or its worker is gone.
            cluster.check([process.node])
            cluster.ask(process.node, "await_gone", process.order.files)
        elif found := task.result().versions:
            row = self._recorder.writer.row
            row["versions"] = found | row.get("versions", {})
