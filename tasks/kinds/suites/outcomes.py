"""Takes a suite through its benchmarks, and sees to those that fail."""

import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

from benchloom._core.crowding import may_be_crowding
from benchloom._core.errors import InputError, ProgramError, shortened
from benchloom._core.rows import Benchmark, Row
from benchloom._core.trial import Trial

# It runs the benchmarks of these names, or all. With False, it takes no turns.
Run = Callable[[Collection[str] | None, bool], Iterable[Row]]

_AFTER_ALL = 1e12


def suite_rows(trial: Trial, run: Run, nothing_found: str) -> Iterator[Row]:
    """A benchmark that may have failed only because another case was set up too is tried again, alone."""
    outcomes: dict[str, Benchmark] = {}

    def figures(rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            if isinstance(row, Benchmark):
                outcomes[row.series] = row
            else:
                yield row

    trial._turns.hand_over(0)
    needs_all = trial._series is None or "" in trial._series  # A figure of the whole trial has no series.
    yield from figures(run(None if needs_all else trial._series, True))
    failed = [each for each in outcomes.values() if each.status == "failed" and trial._turns.size > 1]
    if crowded := {each.series: each.error for each in failed if _may_be_crowding(each.error or "")}:
        trial._turns.hand_over(_AFTER_ALL)
        yield from figures(run(crowded, False))
        for each in (outcomes[series] for series in crowded if outcomes[series].status == "ok"):
            each.error = f"It ran alone, as it failed in lockstep: {crowded[each.series]}"
    yield from outcomes.values()
    _check_some_ran(list(outcomes.values()), nothing_found)


def failure(series: str, error: BaseException, version: str | None = None) -> Benchmark:
    traceback.print_exception(error)
    trace = "".join(traceback.format_exception(error)).rstrip()
    return Benchmark(series, "failed", shortened(f"{type(error).__name__}: {error}\n\n{trace}"), version)


def _may_be_crowding(error: str) -> bool:
    return may_be_crowding(error) or "SIGKILL" in error.partition("\n")[0]


def _check_some_ran(outcomes: list[Benchmark], nothing_found: str) -> None:
    if not outcomes:
        raise InputError(nothing_found)
    if not (statuses := Counter(each.status for each in outcomes))["ok"]:
        first = min(outcomes, key=lambda each: each.status != "failed")
        counts = " and ".join(f"{count} {status}" for status, count in statuses.items())
        raise ProgramError(f"No benchmark gave a figure, with {counts}. {first.series}: {first.error}")
