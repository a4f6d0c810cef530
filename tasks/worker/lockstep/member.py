"""A rank's side of a lockstep: it asks for each turn, and hands over between two iterations."""

from __future__ import annotations

import os
import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, cast

from benchloom._core.pace import Turns, paused
from benchloom._core.records import Report, Setback, SetbackError
from benchloom.tasks.worker.lockstep.background import busy_helper, process_tree
from benchloom.tasks.worker.lockstep.binding import Binding
from benchloom.tasks.worker.lockstep.protocol import Ask, Phase, Seat, address, new_socket, receive_answer, send
from benchloom.tasks.worker.lockstep.shared_files import noting_opened, unchanged

if TYPE_CHECKING:
    from benchloom._core.step import Step, TimedStep

# A shorter turn follows the machine's speed more closely. A longer one spends less of its time on cold caches.
_TURN_SECONDS = 0.025
_BUSY_SIGHTINGS = 2


class Member(Turns):
    """It is made once all members have joined. With `lockstep: true`, it looks for no reason to run alone."""

    def __init__(self, seat: Seat, config: Step, report: Report) -> None:
        super().__init__()
        config = cast("TimedStep", config)
        self.size, self._seat, self._report = seat.size, seat, report
        self.insists, self.times_by_trial = config.lockstep is True, config.times_by_trial
        self.measuring_since: float | None = None  # By its own clock.
        self._owner = os.getpid(), threading.get_ident()
        self._now: Callable[[], float] = time.perf_counter
        self._waited = self._turn_ends = 0.0
        self._series = self._looks = self._sightings = 0
        self._opened: set[str] = set()  # The files that its set-up has used.
        self._setting_up = ExitStack()
        self._binding = Binding()
        self._channel = new_socket()
        with suppress(OSError):  # Then no answer comes either.
            self._channel.connect(address(seat.name))
        self._wait_for(Phase.IMPORT if seat.is_tried else Phase.SET_UP)

    def own_seconds(self) -> float:
        return time.perf_counter() - self._waited

    def own_clock(self, now: Callable[[], float]) -> Callable[[], float]:
        self._now = now
        return lambda: now() - self._waited

    def set_up(self) -> None:
        if self._seat.is_tried:
            self._wait_for(Phase.SET_UP)
        elif not self.insists:
            self._setting_up.enter_context(noting_opened(self._opened))

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Let a slow import run beside those of the others, while nothing is timed."""
        if may_share := self._seat.is_tried and self.measuring_since is None and self._is_owner():
            self._wait_for(Phase.IMPORT)
        try:
            yield
        finally:
            if may_share:
                self._wait_for(Phase.SET_UP)

    def before_warmup(self) -> None:
        if self._is_owner():
            self._binding.update(process_tree()[1:])

    def begin_series(self) -> None:
        if self._is_owner():
            self._series += 1
            self._end_turn(0)

    def before_iteration(self, progress: float) -> None:
        if time.perf_counter() >= self._turn_ends and self._is_owner():
            self._end_turn(progress)

    def end_series(self) -> None:
        if self._is_owner():
            self._binding.release(children := process_tree()[1:])
            self._check_helpers(children)

    def hand_over(self, progress: float, child: int | None = None) -> None:
        self._setting_up.close()
        self._series = int(progress)
        self._wait_for(Phase.MEASURE, progress, child)
        if self.measuring_since is None:
            self.measuring_since = self.own_seconds()
            self._report("turns", {"took_turns": True})

    def is_at_rest(self) -> bool:
        self._binding.update(children := process_tree()[1:])
        return self.insists or not busy_helper(children)

    def insist(self) -> None:
        self.insists = True

    def leave(self) -> None:
        """Wait until all have measured, as leaving is work too. One that took no turns frees its memory at once."""
        self._setting_up.close()
        if self.measuring_since is not None:
            _check_gpu_memory()
            self._wait_for(Phase.LEAVE)

    def _is_owner(self) -> bool:
        """Another thread, or a forked child, may measure too. It does so within the rank's turn."""
        return (os.getpid(), threading.get_ident()) == self._owner

    def _end_turn(self, progress: float) -> None:
        self._now()  # The device finishes its work first.
        start, children = time.perf_counter(), process_tree()[1:]
        self._check_helpers(children)
        self._binding.update(children)
        self._waited += time.perf_counter() - start
        self.hand_over(self._series + progress)

    def _wait_for(self, phase: Phase, progress: float = 0, child: int | None = None) -> None:
        start, pids = time.perf_counter(), sorted(process_tree(), key=lambda pid: pid != child)
        cpus = os.sched_getaffinity(0)
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        with paused(self.pauses), unchanged(self._opened):
            send(self._channel, Ask(self._seat.number, int(phase), progress, pids, peak_bytes))
            obstacle = receive_answer(self._channel)
            os.sched_setaffinity(0, cpus)
        if obstacle:
            raise SetbackError(Setback("lockstep", obstacle))
        self._waited += (now := time.perf_counter()) - start
        self._turn_ends = now + _TURN_SECONDS

    def _check_helpers(self, children: list[int]) -> None:
        """A timer or a network does not freeze, so a helper's wait would pass in the others' time."""
        self._looks += 1
        if not self.insists and (helper := busy_helper(children)):
            self._sightings += 1
            if self._sightings >= max(_BUSY_SIGHTINGS, self._looks / 4):
                raise SetbackError(Setback("lockstep", f"{helper} goes on working between iterations"))


def _check_gpu_memory() -> None:
    """Short of memory, torch frees its cache and cuDNN takes a slower algorithm, and neither raises an error."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        stats = torch.cuda.memory_stats()
        if stats.get("num_alloc_retries") or stats.get("num_ooms"):
            raise SetbackError(Setback("lockstep", "the cases do not fit in the GPU's memory together"))
