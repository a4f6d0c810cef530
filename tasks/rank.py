"""Runs one rank of a trial in this process, and reports it as a stream of records."""

import math
import os
import random
import socket
import time
import traceback
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from benchloom._errors import InputError, UnsupportedError, WrongResultError
from benchloom.tasks.files.hub import check_commits
from benchloom.tasks.gate import Gate
from benchloom.tasks.kinds import KINDS
from benchloom.tasks.machine.telemetry import watched
from benchloom.tasks.machine.versions import versions
from benchloom.tasks.records import WRONG_RESULT, Outcome, Report, report_rows
from benchloom.tasks.rows import Row
from benchloom.tasks.runtime_env import is_local
from benchloom.tasks.step import Step
from benchloom.tasks.trial import Trial

_GATE_SECONDS = 120


@dataclass(frozen=True)
class Rank:
    """An order to run one rank. `config` has its `gpus`, `ranks` and `threads` decided."""

    kind: str
    config: Step
    repeat: int
    scratch: str  # A folder for this trial on this node.
    rank: int = 0
    address: str = "127.0.0.1"  # Of this node.
    rendezvous: str | None = None  # HOST:PORT of rank 0, for the other ranks of a trial on several nodes.
    gpu: int = 0  # That of this node's first rank.
    gate: Gate | None = None
    commits: dict[str, str] = field(default_factory=dict)  # Of the hub's models that it loads.

    @property
    def world_size(self) -> int:
        return self.config.nodes * (self.config.ranks or 1)

    @property
    def local_rank(self) -> int:
        return self.rank % (self.config.ranks or 1)

    @property
    def output(self) -> Path:
        return Path(self.scratch, "output")

    def environment(self) -> dict[str, str]:
        """Variables to set before torch is imported. The step's own `env` has the last word."""
        threads = str(self.config.threads)
        variables = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"), threads)
        if not self.config.gpus:
            variables["CUDA_VISIBLE_DEVICES"] = ""
        if self.world_size > 1:
            variables |= {
                "RANK": str(self.rank),
                "LOCAL_RANK": str(self.local_rank),
                "WORLD_SIZE": str(self.world_size),
                "LOCAL_WORLD_SIZE": str(self.config.ranks),
            }
        own = self.config.runtime_env.get("env_vars")
        return {k: v for k, v in variables.items() if not (isinstance(own, dict) and k in own)} | self.config.env


def run_rank(order: Rank, report: Report) -> Outcome:
    """Whatever the benchmark does, short of killing the process, the last record is `end`."""
    os.environ.update(order.environment())
    with ExitStack() as stack:  # A failure is reported before the process group goes, and fails the other ranks too.
        try:
            with closing(_start(order, report, stack)) as rows:
                report_rows(rows, report)
            check_commits(order.commits)
            outcome, bad_input = Outcome("ok"), False
        except (Exception, SystemExit) as error:
            outcome, bad_input = _failure(error), isinstance(error, InputError)
            if isinstance(error, WrongResultError):
                report("flag", {"name": WRONG_RESULT})
        report("end", {**outcome._asdict(), "time": time.time(), "bad_input": bad_input})
    return outcome


def _start(order: Rank, report: Report, stack: ExitStack) -> Generator[Row, None, None]:
    """Set this process up, and hand it to the benchmark."""
    listener = None
    if order.config.nodes > 1 and order.rank == 0:  # Said before the slow imports, so that all ranks do them at once.
        listener = socket.create_server((order.address, 0))
        report("rendezvous", {"address": f"{order.address}:{listener.getsockname()[1]}"})
    if isinstance(folder := order.config.runtime_env.get("working_dir"), str) and is_local(folder):
        os.chdir(folder)
    import numpy as np
    import torch

    from benchloom.tasks.clock import Clock
    from benchloom.tasks.device import describe, select_device
    from benchloom.tasks.distributed import process_group

    if order.rank == 0:
        imported = {"torch": str(torch.__version__), "torch_commit": torch.version.git_version}
        report("versions", versions(every=bool(order.config.runtime_env)) | imported)
    benchmark = KINDS[order.kind].load()
    # The timeout runs from here: past the imports, but before a GPU or a peer can hang.
    report("started", {})
    device = select_device(order.gpu + order.local_rank if order.config.gpus else None)
    report("ranks", {"pid": os.getpid(), **(names := describe(device))})
    torch.set_num_threads(order.config.threads or 1)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(order.config.seed)
    stack.enter_context(process_group(order, device, listener))
    trial = Trial(device, order.rank, order.world_size, order.repeat, order.config, Clock(device), order.output)
    if order.gate:
        _start_with_the_others(order.gate, order, trial, report)
    return watched(benchmark(trial, order.config), report, names["device_uuid"])


def _start_with_the_others(gate: Gate, order: Rank, trial: Trial, report: Report) -> None:
    """The wait counts towards the timeout, so one GPU that hangs must not use up that of the others."""
    trial._clock.now()  # This makes the GPU's context, which takes seconds.
    gate.arrive(folder := Path(order.scratch).parent, order.gpu)
    if not gate.wait(folder, min(_GATE_SECONDS, (order.config.timeout or math.inf) / 2)):
        report("flag", {"name": "started-apart"})


def _failure(error: BaseException) -> Outcome:
    """The first line says what happened. A traceback follows unless the error is one of our own plain ones."""
    if isinstance(error, InputError | UnsupportedError | WrongResultError):
        return Outcome("unsupported" if isinstance(error, UnsupportedError) else "failed", str(error))
    trace = "".join(traceback.format_exception(error)).rstrip()
    return Outcome("failed", f"{type(error).__name__}: {error}\n\n{trace}")
