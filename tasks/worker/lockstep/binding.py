"""Keeps the threads of a rank that computes on every CPU on a CPU each.

Beside another busy process, Linux puts two of them on one CPU. Each then spins through its time slice while it waits
for the other, and an iteration of torch takes a hundred times as long, on one side of a pair and not on the other.
"""

import os
import time
from contextlib import suppress

from benchloom.tasks.worker import proc

_BUSY_SHARE = 0.2  # Of the busiest thread's time.
_OWN_SHARE = 0.8  # Of the rank's time. Threads and processes that come and go would inherit a single CPU.


class Binding:
    def __init__(self) -> None:
        self._cpus: list[int] = []
        self._bound: list[int] = []
        self._before: tuple[dict[int, float], float] | None = None

    def update(self, children: list[int]) -> None:
        """Bind or release the threads, by what they have done since the last call."""
        before, self._before = self._before, (_seconds_by_thread(), time.process_time() + sum(os.times()[2:4]))
        if not before:
            return
        used = {thread: seconds - before[0].get(thread, 0) for thread, seconds in self._before[0].items()}
        busy = self._bound or sorted(thread for thread in used if used[thread] > _BUSY_SHARE * max(used.values()))
        if children or sum(used.get(thread, 0) for thread in busy) < _OWN_SHARE * (self._before[1] - before[1]):
            self.release(children)
        elif not self._bound and len(busy) == len(cpus := sorted(os.sched_getaffinity(0))) > 1:
            self._cpus, self._bound = cpus, busy
            for thread, cpu in zip(busy, cpus, strict=True):
                with suppress(OSError):
                    os.sched_setaffinity(thread, {cpu})

    def release(self, children: list[int]) -> None:
        """Give all CPUs back, also to what the bound threads have started."""
        for task in (*_threads(), *children) if self._bound else ():
            with suppress(OSError):
                os.sched_setaffinity(task, self._cpus)
        self._bound, self._before = [], None


def _threads() -> list[int]:
    return [int(thread.name) for thread in proc.threads(os.getpid())]


def _seconds_by_thread() -> dict[int, float]:
    found = {}
    for thread in _threads():
        with suppress(OSError):  # Linux numbers a thread's clock like this. Its files lag by a tick.
            found[thread] = time.clock_gettime(~thread << 3 | 6)
    return found
