"""Turns a benchmark's rows into records: a topic and plain values, which can cross to another process.

A topic that names a table of the store, such as `iterations` or `telemetry`, is a row of that table. `flag`, `details`
and `versions` go into the trial's row. `rendezvous`, `started`, `joining`, `joined`, `progress`, `note`, `stage`,
`strayed`, `turns`, `further_calls`, `setback`, `profiling` and `end` are for whoever watches the trial.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, Literal, NamedTuple

from benchloom._core.rows import (
    Benchmark,
    CallPath,
    Details,
    Flag,
    Iteration,
    Metric,
    Note,
    Output,
    Request,
    Row,
    ServerMetric,
    Stage,
)
from benchloom._core.throughput import Throughput

NO_PROFILE = "no_profile"  # The key of a trial's `details` that says why.
WRONG_RESULT = "wrong-result"
JOIN_SECONDS = 600
JOIN_ADVICE = (
    "If the nodes have several network interfaces, name one that reaches all of them in the step's env, "
    "as NCCL_SOCKET_IFNAME, and for CPUs as GLOO_SOCKET_IFNAME. NCCL_DEBUG: INFO logs which one NCCL chose."
)

Record = tuple[str, dict[str, Any]]
Report = Callable[[str, dict[str, Any]], None]


class Outcome(NamedTuple):
    status: str
    error: str | None = None


class Setback(NamedTuple):
    """Why a trial must start again: without lockstep, or with no more calls than its `iterations`."""

    of: Literal["lockstep", "length"]
    reason: str


class SetbackError(BaseException):
    """Carries a `Setback` out of a benchmark, whose own `except Exception` must not stop it."""


class Reporter:
    """Turns one rank's rows into records, and keeps its live line."""

    def __init__(self, report: Report) -> None:
        self._report, self._noted = report, False
        self._iterations: Counter[str] = Counter()
        self._requests = count()
        self._metrics: set[tuple[str, str]] = set()
        self._throughput = Throughput(lambda line: report("progress", {"line": line}))

    def add(self, rows: Iterable[Row]) -> None:
        """Report each row before the benchmark goes on, so that a trial which dies keeps all that it yielded."""
        report, iterations, metrics = self._report, self._iterations, self._metrics
        for row in rows:
            match row:
                case Iteration():
                    row.__post_init__()  # Its fields may have been set since it was made.
                    report("iterations", {**vars(row), "iteration": iterations[row.series]})
                    iterations[row.series] += 1
                    if not self._noted:
                        self._throughput.add(row)
                    _flag_non_finite(row.loss, report)
                case Metric():
                    row.__post_init__()
                    if (row.series, row.name) in metrics:
                        raise ValueError(f"The metric '{row.name}' was yielded twice. Give each value its own series.")
                    metrics.add((row.series, row.name))
                    values = dict(vars(row))
                    report("metrics", {"metric": values.pop("name"), **values})
                    _flag_non_finite(row.value, report)
                case Benchmark():
                    report("benchmarks", vars(row))
                case Output():
                    report("outputs", vars(row))
                case Request():
                    report("requests", {**vars(row), "request": next(self._requests), "warmup": not row.stage})
                case ServerMetric():
                    report("server_metrics", vars(row))
                case CallPath():
                    report("call_paths", vars(row))
                case Flag():
                    report("flag", vars(row))
                case Details():
                    report("details", row.facts)
                case Stage():
                    report("stage", vars(row))
                case Note():
                    report("note", {"line": row.text})
                    self._noted = True
                case _:
                    raise TypeError(f"Yield an Iteration or a Metric, or `yield from trial.measure(...)`, not {row!r}.")
        self._throughput.show()


def _flag_non_finite(value: float | None, report: Report) -> None:
    if value is not None and not math.isfinite(value):
        report("flag", {"name": "non-finite"})
