"""Watches a benchmark's rows for figures that taking turns would make wrong."""

import re
from collections import defaultdict
from collections.abc import Generator
from contextlib import closing

from benchloom._core.records import Report, Setback, SetbackError
from benchloom._core.rows import Iteration, Metric, Row
from benchloom.tasks.worker.lockstep.member import Member

Rows = Generator[Row, None, None]

_CLOCKS_DIFFER = 1.05
_OF_TIME = re.compile(
    r"second|time|duration|elapsed|latency|wall|speed|throughput|bandwidth|flop|/s|per_s|minute|hour|took|delay"
    r"|(\b|_)(rate|[mnuµ]?s|sec|secs|min|[a-z]?[bfiqrt]ps|ops|hz)(\b|_)",
    re.IGNORECASE,
)


def with_own_clock_checked(rows: Rows, member: Member, report: Report) -> Rows:
    """Only the trial's clock stands still in the others' turns. A figure from another clock would include them."""
    seconds: dict[str, float] = defaultdict(float)
    times_set_up = False
    with closing(rows):
        for row in rows:
            is_timing = isinstance(row, Metric) and not member.times_by_trial and _may_be_timing(row)
            if member.measuring_since is None:
                times_set_up |= is_timing or (isinstance(row, Iteration) and not row.warmup)
            elif isinstance(row, Metric) and is_timing and not member.insists:
                raise SetbackError(Setback("lockstep", f"the metric {row.name} may come from a clock of its own"))
            elif isinstance(row, Iteration) and not (row.warmup or member.insists or member.times_by_trial):
                seconds[row.series] += row.seconds
                if seconds[row.series] > _CLOCKS_DIFFER * (member.own_seconds() - member.measuring_since):
                    raise SetbackError(Setback("lockstep", "its iterations add up to more than its own turns"))
            yield row
    report("turns", {"times_set_up": times_set_up})


def is_peak(metric: Metric) -> bool:
    """A peak of memory, or the rated speed of a device."""
    return metric.name.startswith("peak_")


def _may_be_timing(metric: Metric) -> bool:
    return not is_peak(metric) and (metric.role == "speed" or bool(_OF_TIME.search(f"{metric.name} {metric.unit}")))
