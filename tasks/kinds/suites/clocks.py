"""The clocks that stand in for a benchmark's own."""

import resource
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

Clock = Callable[[], float]

_OTHER_THREADS_SHARE = 0.05


class Usage(NamedTuple):
    """What the kernel has counted for this process."""

    waits: int  # How often it gave up its core, to sleep or to wait for a disk, a thread or a child.
    preemptions: int
    thread_seconds: float
    process_seconds: float


def _usage() -> Usage:
    counts = resource.getrusage(resource.RUSAGE_SELF)
    return Usage(counts.ru_nvcsw, counts.ru_nivcsw, time.thread_time(), time.process_time())


def without_neighbours(wall: Clock, usage: Callable[[], Usage] = _usage) -> Clock:
    """A clock that stands still while another process has the core. One such pause can double a short benchmark's time.

    That is known only between two readings in which a single thread computed, and never waited.
    """
    before, since, lost = usage(), wall(), 0.0

    def read() -> float:
        nonlocal before, since, lost
        moment, now = wall(), usage()
        if now.preemptions > before.preemptions and now.waits == before.waits:
            own = now.thread_seconds - before.thread_seconds
            if now.process_seconds - before.process_seconds < own * (1 + _OTHER_THREADS_SHARE) + 1e-5:
                lost += max(0.0, moment - since - own)
        reading, before = moment - lost, now
        lost += (since := wall()) - moment  # Nor does the reading itself count.
        return reading

    return read


def waiting_for_gpu(clock: Clock) -> Clock:
    def read() -> float:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return clock()

    return read
