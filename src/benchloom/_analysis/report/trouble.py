"""What failed, and what was no number."""

from collections.abc import Callable
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.document import Block, Cell, Link, Paragraph, Tone, left_out
from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.stored import Attempt
from benchloom._analysis.words import case_name, joined, metric_name, shortened
from benchloom._core.tables import Table
from benchloom._core.units import counted, quantity
from benchloom._store.typed import fetch

MOST_ROWS, _MOST_TRIALS, _LONGEST_CAUSE, _LONGEST_ERROR = 100, 8, 400, 4000
_NOT_FINITE = """
    with timed as (
        from (
            select trial_id, series, seconds, loss, flops from iterations
            where not isfinite(seconds) or not isfinite(loss) or not isfinite(flops)
        )
        unpivot (value for metric in (seconds, loss, flops))
    )
    select step, params, series, metric, count(*) as times, list_sort(list(distinct value)) as found
    from (select trial_id, series, metric, value from metrics union all by name from timed)
    join trials using (trial_id)
    where not isfinite(value)
    group by step, params, series, metric
"""


class _NotFinite(NamedTuple):
    step: str
    params: str | None
    series: str | None
    metric: str
    times: int
    found: list[float]


def failures(attempts: list[Attempt], link: Callable[[str | None], str | None]) -> list[Block]:
    """A broken image fails alike on every node, and is one row. `link` gives the way to a file of the run."""
    failed = (each for each in attempts if each.status not in ("ok", "superseded"))
    groups = grouped(failed, lambda each: (each.step, each.params, each.status, _fate(each), each.cause))
    rows = [_failure(alike, link) for alike in groups[:MOST_ROWS]]
    table = Table(["status", "step and case", "error", "trials, with their logs"], rows).without_empty_columns()
    about = Paragraph(
        "Trials that did not pass add nothing to any figure. Those that ended alike share a row.", "aside"
    )
    return [about, table, *left_out(len(rows), len(groups), "show --all")] if rows else []


def _fate(attempt: Attempt) -> str:
    if not attempt.was_retried:
        return ""
    return "tried again in vain" if attempt.passed_in is None else "tried again, and passed"


def _failure(alike: list[Attempt], link: Callable[[str | None], str | None]) -> tuple[str | Cell, ...]:
    first, *_ = shown = sorted(alike, key=lambda each: in_order(each.place, each.repeat, each.attempt))[:_MOST_TRIALS]
    tone: Tone = "plain" if first.status == "unsupported" else "bad" if first.passed_in is None else "warn"
    links = [
        Link(joined(each.place, f"repeat {each.repeat}", f"retry {each.attempt}" * bool(each.attempt)), link(each.log))
        for each in shown
    ]
    return (
        Cell(
            first.status, tone, joined(counted(len(alike), "attempt" if first.was_retried else "trial"), _fate(first))
        ),
        joined(first.step, first.case),
        Cell(
            shortened(first.cause, _LONGEST_CAUSE), more=shortened(first.error, _LONGEST_ERROR) * ("\n" in first.error)
        ),
        Cell("", links=links, note=f"and {len(alike) - len(shown):,} more" if alike[_MOST_TRIALS:] else ""),
    )


def not_finite(connection: DuckDBPyConnection) -> list[Block]:
    found = sorted(fetch(connection, _NotFinite, _NOT_FINITE), key=lambda each: in_order(*each[:4]))
    rows = [
        (
            joined(each.step, case_name(each.params), each.series),
            metric_name(each.metric),
            Cell(" ".join(map(quantity, each.found)), "bad"),
            f"{each.times:,}",
        )
        for each in found[:MOST_ROWS]
    ]
    about = Paragraph("These values were not finite numbers. They are stored, and are in no figure or chart.", "aside")
    table = Table(["step and case", "metric", "was", "values"], rows, right=(3,))
    return [about, table, *left_out(len(rows), len(found), 'sql "from metrics"')] if rows else []
