"""A faster case gets more calls in its second. That is right only if no figure depends on their number."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing

from benchloom._core.errors import WrongResultError
from benchloom._core.pace import Length
from benchloom._core.records import Setback, SetbackError
from benchloom._core.rows import Details, Iteration, Metric, Row
from benchloom.tasks.worker.lockstep.scrutiny import Rows, is_peak

_UNEVEN = "its loops and its series do not have the same iterations"
_GROWTH = 3  # More than a machine's own speed explains.
_FEWEST_CALLS = 5  # At each end of a series. A busy machine may well hold up fewer in a row.


def with_length_checked(rows: Rows, length: Length) -> Rows:
    seconds: dict[str, array[float]] = defaultdict(lambda: array("d"))
    with closing(rows):
        try:
            for row in rows:
                if isinstance(row, Iteration) and not row.warmup:
                    seconds[row.series].append(row.seconds)
                if length.is_exceeded and (reason := _against_row(row, length, seconds)):
                    raise SetbackError(Setback("length", reason))
                yield row
        except Exception as error:
            if length.is_exceeded and not isinstance(error, WrongResultError):
                raise SetbackError(Setback("length", f"further calls raised {type(error).__name__}")) from error
            raise
    if length.is_exceeded and (reason := _against_series(seconds.values(), length)):
        raise SetbackError(Setback("length", reason))
    if length.calls:
        yield Details({f"calls/{series}": calls for series, calls in length.calls.items()})


def _against_row(row: Row, length: Length, seconds: Mapping[str, Sequence[float]]) -> str | None:
    """If several loops share a series, the loop with the quickest calls would have most of its rows."""
    if isinstance(row, Metric) and not is_peak(row):
        return f"the metric {row.name} may depend on the number of calls"
    if isinstance(row, Iteration) and row.loss is not None:
        return "the loss may depend on the number of calls"
    if isinstance(row, Iteration) and len(seconds.get(row.series, ())) > max(length.iterations):
        return _UNEVEN
    return None


def _against_series(series: Iterable[Sequence[float]], length: Length) -> str | None:
    """A row for a whole loop would always take a second. A loop may be left before its last iteration's row."""
    counts = set()
    for seconds in series:
        counts |= {len(seconds), len(seconds) + 1}
        end = max(len(seconds) // 10, _FEWEST_CALLS)
        if len(seconds) >= 4 * _FEWEST_CALLS and min(seconds[-end:]) > _GROWTH * min(seconds[:end]):
            return "a call takes longer with the number of calls"
    return None if counts.issuperset(length.iterations) else _UNEVEN
