"""Watches a rank from within, between its iterations, so that no timed span pays for it."""

import os
import time
from array import array
from collections import defaultdict
from collections.abc import Generator, Iterable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import quantiles
from typing import Any

from benchloom._core.pace import Turns
from benchloom._core.records import Report
from benchloom._core.rows import Flag, Iteration, Row
from benchloom.tasks.hardware.nvml import sensors
from benchloom.tasks.worker.sampler import Sampler, Subject
from benchloom.tasks.worker.watcher import asking_to_be_watched

_DRIFT, _DRIFT_ITERATIONS, _DRIFT_SECONDS = 1.05, 15, 1


def watched(
    rows: Iterable[Row],
    report: Report,
    gpu_uuid: str | None,
    request: Path | None = None,
    *,
    children: bool = False,
    turns: Turns | None = None,
) -> Generator[Row, None, None]:
    """The same rows, and then any flags. It samples after the first measured iteration, and at the end.

    With a `request`, the node's agent samples once a second. Without one, the rank does that too, and also in
    lockstep, where the agent samples only a turn that lasts for seconds.
    """
    turns = turns or Turns()
    if not (first := sensors(gpu_uuid)()) and gpu_uuid:
        report("flag", {"name": "no-telemetry"})
    subject = Subject(os.getpid(), gpu_uuid, first.get("energy_joules"), children, turns.size)
    sampler, drift, second, has_measured = Sampler(subject, report), _Drift(), int(time.time()), False
    samples_itself = not request or turns.size > 1
    try:
        with asking_to_be_watched(request, subject) if request else nullcontext(nullcontext) as unwatched:
            turns.pauses += sampler.skipping, unwatched
            turns.unwatched += partial(sampler.skipping, is_frozen=False), unwatched
            for row in rows:
                yield row
                if isinstance(row, Iteration):
                    drift.add(row)
                    if not (row.warmup or has_measured) or (samples_itself and int(time.time()) != second):
                        sampler.sample(series=row.series)
                        second, has_measured = int(time.time()), has_measured or not row.warmup
    finally:  # The last state matters most where the trial failed.
        sampler.sample(series=None)
    if drift.found():
        yield Flag("drifted")


class _Drift:
    """Whether a series of equal work ended at another speed than it began."""

    def __init__(self) -> None:
        self._seconds: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._work: dict[str, tuple[Any, ...] | None] = {}

    def add(self, row: Iteration) -> None:
        if not row.warmup:
            work = row.samples, row.tokens, row.padded_tokens, row.flops, row.bytes
            if self._work.setdefault(row.series, work) == work:
                self._seconds[row.series].append(row.seconds)
            else:
                self._work[row.series] = None

    def found(self) -> bool:
        return any(self._work[series] and _drifted(seconds) for series, seconds in self._seconds.items())


def _drifted(seconds: "array[float]") -> bool:
    """The first and last thirds differ in their medians, and their middle halves do not meet."""
    if len(seconds) < _DRIFT_ITERATIONS or sum(seconds) < _DRIFT_SECONDS:
        return False
    third = len(seconds) // 3
    fast, slow = sorted((quantiles(seconds[:third]), quantiles(seconds[-third:])), key=lambda each: each[1])
    return slow[1] > _DRIFT * fast[1] and slow[0] > fast[2]
