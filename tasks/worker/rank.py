"""Runs one rank of a trial in this process, and reports it as a stream of records."""

from __future__ import annotations

import math
import os
import random
import sys
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from itertools import starmap
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from benchloom._core.code import Code
from benchloom._core.errors import InputError, ProgramError, UnsupportedError, WrongResultError
from benchloom._core.garbage import collecting_afterwards
from benchloom._core.meeting import Meeting, listen
from benchloom._core.pace import Length, Pause, Turns, paused
from benchloom._core.records import WRONG_RESULT, Outcome, Report, Reporter, SetbackError
from benchloom._core.rows import Rerun, Row
from benchloom._core.trial import Host, Trial
from benchloom.tasks.hardware.cpu import cpu_name
from benchloom.tasks.hardware.nvml import accelerators, visible_gpu
from benchloom.tasks.worker.forks import own_rows
from benchloom.tasks.worker.frames import in_one_chunk
from benchloom.tasks.worker.further_pass import FurtherPass
from benchloom.tasks.worker.hub import check_commits
from benchloom.tasks.worker.import_hook import around_import
from benchloom.tasks.worker.lockstep.further_calls import with_length_checked
from benchloom.tasks.worker.lockstep.member import Member
from benchloom.tasks.worker.lockstep.scrutiny import with_own_clock_checked
from benchloom.tasks.worker.machine_speed import noting_machine_speed
from benchloom.tasks.worker.order import Rank
from benchloom.tasks.worker.spool import spool_writer
from benchloom.tasks.worker.start_barrier import StartBarrier
from benchloom.tasks.worker.telemetry import watched
from benchloom.tasks.worker.timeout_clock import TimeoutClock
from benchloom.tasks.worker.visibility import hide_other_gpus
from benchloom.tasks.worker.watcher import request_path

if TYPE_CHECKING:
    import socket

    from benchloom._core.batch_size import Batched
    from benchloom._core.kinds import Run
    from benchloom._core.step import Step

__all__ = ["Rank", "run_rank", "run_spooled"]

_BARRIER_SECONDS = 120


def run_spooled(order: Rank) -> Outcome:
    """The job of a rank's interpreter. Its records go to a file, which the node's agent reads."""
    with spool_writer(order.files.spool) as append:

        def report(topic: str, values: dict[str, Any]) -> None:
            append(topic, values)
            if order.name and topic in ("progress", "note"):  # Ray's dashboard opens a log on its standard error.
                print(f"{order.name}: {values['line']}", file=sys.stderr, flush=True)

        return run_rank(order, report)


@in_one_chunk
def run_rank(order: Rank, report: Report) -> Outcome:
    """Run the benchmark and report its records. The last one is always `end`, unless the process dies."""
    os.environ.update(order.environment())
    alone = order.config.gpus == order.world_size == 1 and not order.config.uses_other_gpus
    gpu = 0 if alone and hide_other_gpus(order.gpu) else order.gpu + order.local_rank
    with ExitStack() as stack:  # A failure is reported before the process group goes, and fails the other ranks too.
        try:
            turns = Member(order.seat, order.config, report) if order.seat else Turns()
            further = FurtherPass() if order.config.is_profiled and not order.probing else None
            with _guarded(order, report, turns), closing(_start(order, gpu, report, stack, turns, further)) as rows:
                Reporter(report).add(rows)
            check_commits(order.commits)
            if further:
                further.run(report)
            turns.leave()
            outcome, bad_input = Outcome("ok"), False
        except SetbackError as error:
            report("setback", (setback := error.args[0])._asdict())
            outcome, bad_input = Outcome("cancelled", f"It starts again, as {setback.reason}."), False
        except (Exception, SystemExit) as error:
            outcome, bad_input = _failure(error), isinstance(error, InputError)
            if bad_input and error.__cause__ and order.name:  # The error has one line, and the log has the rest.
                traceback.print_exception(error.__cause__)
            if alone and gpu != order.gpu:
                outcome = _with_nodes_gpu(outcome, order.gpu)
            if isinstance(error, WrongResultError):
                report("flag", {"name": WRONG_RESULT})
            if isinstance(error, UnsupportedError) and error.lacks:
                report("details", {"lacks": error.lacks})
        report("end", {**outcome._asdict(), "time": time.time(), "bad_input": bad_input})
    return outcome


def _start(
    order: Rank, gpu: int, report: Report, stack: ExitStack, turns: Turns, further: FurtherPass | None
) -> Generator[Row, None, None]:
    """Set this process up, and hand it to the benchmark. `gpu` counts among those that this process sees."""
    config, listener = order.config, None
    if config.nodes > 1 and order.rank == 0:  # Said before the slow imports, so that all ranks do them at once.
        listener = stack.enter_context(listen(order.address))
        report("rendezvous", {"rendezvous": f"{order.address}:{listener.getsockname()[1]}"})
    if isinstance(folder := config.runtime_env.get("working_dir"), str) and "://" not in folder:
        os.chdir(folder)
    code = order.code or _installed(order.kind)
    with collecting_afterwards():  # Importing torch and transformers would spend a second on collections.
        benchmark = resolve_name(code.run)
        # A GPU's clock waits through torch, and ranks meet through it. Any other trial may never need it.
        if with_torch := code.needs_torch and (config.gpus or order.world_size > 1 or "torch" in sys.modules):
            from benchloom.tasks.worker import torch_setup
    turns.set_up()
    # The timeout runs from here: past the imports, but before a GPU or a peer can hang.
    (timeout := TimeoutClock(report)).start()
    turns.pauses.append(timeout.resting)
    random.seed(config.seed)
    stack.enter_context(around_import("numpy.random", partial(_seeding_numpy, config.seed)))
    device, names, now = (torch_setup.set_up if with_torch else _without_torch)(config, gpu)
    names["device"] = f"cuda:{order.gpu + order.local_rank}" if config.gpus else "cpu"
    if not order.probing:
        report("ranks", {"pid": os.getpid(), **names})
    if with_torch:
        _join(order, device, listener, report, stack)
    elif code.needs_torch:
        aside = timeout.resting, turns.importing
        stack.enter_context(
            around_import("torch", partial(_setting_torch_up, order, os.getpid(), report, stack, aside))
        )
    elif order.world_size > 1 and not config.runs_program:
        report("flag", {"name": "started-apart"})
    if order.barrier:
        _start_with_the_others(order.barrier, order, report)
    meeting = Meeting(order.rank, order.world_size, Path(order.scratch), listener, order.rendezvous)
    trial = Trial(
        _device=device,
        rank=order.rank,
        world_size=order.world_size,
        repeat=order.repeat,
        _config=config,
        now=turns.own_clock(now),
        output=order.output,
        hosts=tuple(starmap(Host, order.nodes)),
        _gather=stack.enter_context(meeting).gather,
        _watched=order.guard.watched if order.guard else frozenset(),
        _turns=turns,
        _series=order.series,
        _length=(length := Length(order.least_seconds, lambda go_on: report("further_calls", {"go_on": go_on}))),
    )
    rows = own_rows(_sized(benchmark, trial, order))
    if order.probing:
        return rows
    if further:
        rows = further.watch(rows, trial, Rerun(partial(_sized, benchmark, order=order)))
    if order.least_seconds:
        rows = with_length_checked(rows, length)
    if isinstance(turns, Member):
        rows = with_own_clock_checked(rows, turns, report)
    if not config.measures_hardware:
        rows = noting_machine_speed(rows, report)
    request = request_path(order.scratch, order.rank) if order.has_agent else None
    return watched(rows, report, names["device_uuid"], request, children=config.runs_program, turns=turns)


def _installed(kind: str) -> Code:
    from benchloom._core.kinds import KINDS

    return KINDS.code(kind)


def _join(order: Rank, device: Any, listener: socket.socket | None, report: Report, stack: ExitStack) -> None:
    from benchloom.tasks.worker import torch_setup

    if order.rank == 0:
        report("versions", torch_setup.VERSIONS)
    report("joining", {})
    stack.enter_context(torch_setup.process_group(order, device, listener))
    report("joined", {})


@contextmanager
def _setting_torch_up(
    order: Rank, pid: int, report: Report, stack: ExitStack, aside: Sequence[Pause]
) -> Iterator[None]:
    """Around the benchmark's own import of torch, which counts for nothing. A forked child gets no group."""
    if os.getpid() != pid:
        yield
        return
    with paused(aside), collecting_afterwards():
        yield
    from benchloom.tasks.worker import torch_setup

    torch_setup.seed_and_limit(order.config)
    _join(order, torch_setup.CPU, None, report, stack)


@contextmanager
def _seeding_numpy(seed: int) -> Iterator[None]:
    yield
    sys.modules["numpy.random"].seed(seed)


def _sized(benchmark: Run, trial: Trial, order: Rank) -> Generator[Row, None, None]:
    config = order.config
    if hasattr(config, "sizer") and (batched := cast("Batched", config)).batch_size == "auto":
        config = batched.sized((yield from resolve_name(batched.sizer)(trial, config)))
    if not order.probing:
        yield from benchmark(trial, config)


def _guarded(order: Rank, report: Report, turns: Turns) -> AbstractContextManager[None]:
    """A rank that only starts a program keeps its own imports."""
    if not order.guard:
        return nullcontext()
    from benchloom._core.guard.guard import guarding

    folder = Path(order.scratch, f"guard-{order.rank}")
    return guarding(order.guard, folder, report, turns, own=not order.config.runs_program)


def _without_torch(config: Step, gpu: int) -> tuple[Any, dict[str, str | None], Callable[[], float]]:
    """Describe the device through NVML. If CUDA may number the GPUs otherwise, name all of the node's models."""
    if not config.gpus:
        return "cpu", {"device_name": cpu_name(), "device_uuid": None}, time.perf_counter
    gpus = accelerators().get("gpus", [])
    own = visible_gpu(gpu, gpus)
    name = own.get("name") or " and ".join(sorted({each["name"] for each in gpus if "name" in each})) or None
    return f"cuda:{gpu}", {"device_name": name, "device_uuid": own.get("uuid")}, time.perf_counter


def _start_with_the_others(barrier: StartBarrier, order: Rank, report: Report) -> None:
    """Wait for the trials on the node's other GPUs, for at most half the timeout, towards which the wait counts."""
    barrier.arrive(folder := Path(order.scratch).parent, order.gpu)
    if not barrier.wait(folder, min(_BARRIER_SECONDS, (order.config.timeout or math.inf) / 2)):
        report("flag", {"name": "started-apart"})


def _with_nodes_gpu(outcome: Outcome, gpu: int) -> Outcome:
    """Add the GPU's number on its node to an error, since a rank that sees only one GPU calls it `cuda:0`."""
    headline, newline, rest = (outcome.error or "").partition("\n")
    if "cuda:0" not in headline:
        return outcome
    return outcome._replace(error=f"{headline} (This trial's cuda:0 is the node's cuda:{gpu}.){newline}{rest}")


def _failure(error: BaseException) -> Outcome:
    """Word an error so that its first line says what happened. Benchloom's own plain errors get no traceback."""
    if isinstance(error, InputError | ProgramError | UnsupportedError | WrongResultError):
        return Outcome("unsupported" if isinstance(error, UnsupportedError) else "failed", str(error))
    trace = "".join(traceback.format_exception(error)).rstrip()
    return Outcome("failed", f"{type(error).__name__}: {error}\n\n{trace}")
