"""Notes how fast the machine was for a rank, so that a comparison of two runs need not blame the code for it.

The speed of a core is probed before the benchmark starts, where the measured code cannot slow the probe. The time
spent waiting for a core comes from the kernel's counters, over the measured iterations.
"""

import math
import os
import resource
import sys
from collections.abc import Generator, Iterable
from time import perf_counter, thread_time
from typing import NamedTuple

from benchloom._core.records import Report
from benchloom._core.rows import Iteration, Row
from benchloom.tasks.worker import proc

_TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")
_MOST_HELD_UP = 0.9


class Counters(NamedTuple):
    """In seconds. Only the first two exist outside Linux."""

    wall: float
    cpu: float  # Of the rank and all its descendants, also those that have ended.
    threads: dict[str, tuple[float, float]]  # How long each living thread of theirs ran, and waited for a core.
    cores: dict[str, tuple[float, float]]  # How long each core that it may use was busy, and taken by a hypervisor.
    pressure: float  # How long some task of the machine waited for a core.


def noting_machine_speed(rows: Iterable[Row], report: Report) -> Generator[Row, None, None]:
    """The same rows. Once they have ended, it reports the rank's row of `machine_speed`."""
    probe_seconds, probe_wait = _probe()
    start, steady, seconds = _read_counters(), None, 0.0
    for row in rows:
        yield row
        if isinstance(row, Iteration) and not row.warmup:
            if steady:
                seconds += row.seconds
            else:  # The first iteration's end is the first sign that the set-up is over.
                steady = _read_counters()
    end = _read_counters()
    if not (steady and 0 < seconds <= end.wall - steady.wall):  # Rows may also be yielded long after their work.
        steady, seconds = start, max(seconds, end.wall - start.wall)
    probe = {"probe_seconds": probe_seconds, "python": sys.version}
    report("machine_speed", probe | shares(steady, end, seconds, probe_wait))


def shares(start: Counters, end: Counters, seconds: float, probe_wait: float) -> dict[str, float | None]:
    """How the rank spent the `seconds` that it measured between two readings."""
    wall, cpu = end.wall - start.wall, max(0.0, end.cpu - start.cpu)
    threads = [_since(start.threads.get(name, (0, 0)), now) for name, now in end.threads.items()]
    cores = [_since(start.cores[name], now) for name, now in end.cores.items() if name in start.cores]
    seconds = max([seconds, *map(sum, threads)])  # A row may stand for many calls.
    waits = [waited / seconds for _, waited in threads]
    # A thread that has ended has no counters, and is taken to have waited as much as others did.
    ended = max(0.0, cpu - sum(ran for ran, _ in threads))
    wait = max(probe_wait, (end.pressure - start.pressure) / wall)
    waits.append(wait * min(ended / seconds, 1 / (1 + wait)))
    # Any thread that waits may hold up the others. Among many threads one nearly always does, so that has a limit.
    waiting = max(*waits, min(1 - math.prod(1 - share for share in waits), _MOST_HELD_UP))
    busy, stolen = sum(core[0] for core in cores), sum(core[1] for core in cores)
    return {
        "running_share": min(cpu / seconds, 1 - waiting),
        "waiting_share": waiting,
        "stolen_share": stolen / (stolen + busy) if busy else 0.0,
        "process_cores": cpu / seconds,  # In lockstep, this stands for the other sides too.
        "node_cores": busy / wall if cores else None,
    }


def _since(before: tuple[float, float], now: tuple[float, float]) -> tuple[float, float]:
    return now[0] - before[0], now[1] - before[1]


def _probe() -> tuple[float, float]:
    """The CPU time of some fixed work, and its wait for a core per second of that.

    The work is one call into C that allocates little, so a tracer or another allocator does not change it.
    """
    wall, cpu = perf_counter(), thread_time()
    pow(3, 2**2400, 2**2000 - 1)
    wall, cpu = perf_counter() - wall, thread_time() - cpu
    return cpu, max(0.0, wall / cpu - 1) if cpu else 0.0


def _read_counters() -> Counters:
    descendants = proc.descendants(os.getpid())
    folders = (thread for pid in (os.getpid(), *descendants) for thread in proc.threads(pid))
    threads = {folder.name: seconds for folder in folders if any(seconds := proc.scheduled_seconds(folder))}
    # Each descendant's own time, and that of its children that have ended.
    ticks = sum(int(each) for pid in descendants for each in proc.stat(proc.PROC / str(pid))[11:15])
    own = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    cpu = sum(each.ru_utime + each.ru_stime for each in own) + ticks * _TICK_SECONDS
    pressure = proc.text(proc.PROC / "pressure/cpu").partition("\n")[0].rpartition("total=")[2]
    return Counters(perf_counter(), cpu, threads, _read_cores(), int(pressure or 0) / 1e6)


def _read_cores() -> dict[str, tuple[float, float]]:
    """A core's columns are user, nice, system, idle, iowait, irq, softirq and steal."""
    lines = proc.text(proc.PROC / "stat").splitlines()
    names = {f"cpu{core}" for core in os.sched_getaffinity(0)} if lines else set()
    cores = {name: [int(n) * _TICK_SECONDS for n in rest] for name, *rest in map(str.split, lines) if name in names}
    return {name: (sum(core[:3] + core[5:7]), core[7]) for name, core in cores.items()}
