"""Each iteration's time and loss, thinned to what a browser can draw."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.document import Block, Chart, Paragraph
from benchloom._analysis.report.charts import COLOURS, View, pages, with_axis
from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.stored import Placed
from benchloom._analysis.words import joined
from benchloom._core.units import counted
from benchloom._store.typed import fetch, fetch_column
from benchloom._store.views import open_runs

_ABOUT = (
    "A line is one trial that passed. Hollow points on a dotted line are its warm-up, which no figure includes. "
    "Drag to zoom, and double-click to go back. A series of one iteration is not drawn."
)
_MOST_LINES, _MOST_POINTS, _MOST_POINTS_PER_LINE = 3000, 150_000, 1000

# Every case gets its slowest trial, then its fastest, and so on inwards while there is room.
_LINES = f"""
    create temp table candidates as
        select
            *,
            count(*) over alike as trials,
            row_number() over (alike order by mean_seconds desc, trial_id) as rank,
            least(2 * rank - 1, 2 * (trials - rank + 1)) as turn,
        from (
            select trial_id, series, max(length) as length, max(mean_seconds) as mean_seconds
            from (
                select trial_id, series, max(iteration) + 1 as length, avg(seconds) filter (not warmup) as mean_seconds
                from iterations group by trial_id, series, rank having count(*) > 1
            )
            group by trial_id, series
        )
        join (select trial_id, case_key, repeat from trials where status = 'ok') using (trial_id)
        join _cases using (case_key)
        join _steps using (run_id, step)
        window alike as (partition by case_id, series);
    create temp table lines as
        select *, (row_number() over ())::integer as line from candidates where turn <= {COLOURS}
        order by turn, place, series, params limit {_MOST_LINES};
"""
# A stretch of iterations keeps its lowest and its highest, so a spike still shows, and each point is a real one.
# The ranks are combined by the number of their line: `job_iterations` groups by three texts, in thrice the memory.
_POINTS = """
    with timed as (
        select
            line, iteration,
            bool_or(warmup) as warmup, max(seconds) as seconds, _job_loss(loss, target_tokens, samples) as loss,
        from iterations join lines using (trial_id, series)
        group by line, iteration
    ),
    readings as (
        select *, if(length > $1, iteration * ($1 // 2) // length, iteration) as stretch
        from (from timed join (select line, length from lines) using (line))
        unpivot (value for metric in (seconds, loss))
        where isfinite(value)
    ),
    stretches as (
        select
            line, metric,
            unnest(list_distinct([
                arg_min({iteration: iteration, warmup: warmup, value: value}, value),
                arg_max({iteration: iteration, warmup: warmup, value: value}, value)
            ])) as point,
        from readings group by line, metric, warmup, stretch
    ),
    points as (
        select
            line, metric,
            list(point.iteration order by point) as iterations,
            list(point.warmup order by point) as warmups,
            list(point.value order by point) as values,
        from stretches group by line, metric
    )
    select * rename (place as step_place) from lines join points using (line)
"""
_LEFT_OUT = "select count(*) from (select case_id, series from candidates except select case_id, series from lines)"


@dataclass(frozen=True)
class _Line(Placed):
    step_place: int
    repeat: int
    series: str
    metric: str
    trials: int
    length: int
    iterations: list[int]
    warmups: list[bool]
    values: list[float]


class _Group(NamedTuple):
    """The lines of one case in one run."""

    name: str
    lines: list[_Line]


def iterations(connection: DuckDBPyConnection, baseline: Path | None) -> list[Block]:
    """A chart per step. `baseline` is a run to overlay."""
    [lines] = fetch_column(connection.execute(_LINES), int, "select count(*) from lines")
    [left_out] = fetch_column(connection, int, _LEFT_OUT)
    most = min(_MOST_POINTS // max(lines * (2 if baseline else 1), 1), _MOST_POINTS_PER_LINE)
    groups = _groups(connection, most, "this run" if baseline else "")
    if baseline:
        with open_runs([baseline]) as other:
            before = {_what(group): [group] for group in _groups(other.execute(_LINES), most, "baseline")}
        groups = [each for group in groups for each in (group, *before.get(_what(group), ()))]
    steps = grouped(groups, lambda group: group.lines[0].step)
    charts = [Chart("iterations", step[0].lines[0].step, list(_views(step, most))) for step in steps]
    cut = f'{left_out:,} series found no room here. `benchloom sql "from job_iterations"` has them all.'
    return [Paragraph(_ABOUT, "aside"), *[Paragraph(cut, "note")] * bool(left_out), *charts] if charts else []


def _groups(connection: DuckDBPyConnection, most: int, run: str) -> list[_Group]:
    lines = fetch(connection, _Line, _POINTS, most)
    lines.sort(key=lambda each: in_order(each.step_place, each.metric == "loss", each.series, each.name, each.repeat))
    cases = grouped(lines, lambda each: (each.step, each.metric, each.series, each.params))
    return [_Group(joined(own[0].case, run), own) for own in cases]


def _what(group: _Group) -> tuple[str | None, ...]:
    first = group.lines[0]
    return first.step, first.metric, first.series, first.params


def _views(groups: list[_Group], most: int) -> Iterator[View]:
    names = {"seconds": "Time", "loss": "Loss"} if any(each.lines[0].metric == "loss" for each in groups) else {}
    for alike in grouped(groups, lambda group: (group.lines[0].metric, group.lines[0].series)):
        first = alike[0].lines[0]
        axis, unit = ("Loss", "") if first.metric == "loss" else ("Time per iteration", "s")
        for page, cases in pages(alike, "cases"):
            lines = [_line(line, case.name, alone=len(cases) == 1) for case in cases for line in case.lines]
            note = " ".join(_omissions([case.lines for case in cases], most))
            yield {"name": joined(names.get(first.metric), first.series, page), "note": note} | with_axis(
                lines, axis, unit
            )


def _line(line: _Line, case: str, *, alone: bool) -> View:
    """A colour tells cases apart, or the trials of a case that is alone."""
    trial = joined(case, line.node, line.device, f"repeat {line.repeat}")
    return {
        "group": trial if alone else case,
        "name": trial,
        "x": line.iterations,
        "y": [float(f"{value:.5g}") for value in line.values],
        "warmup": list(map(int, line.warmups)),
    }


def _omissions(cases: list[list[_Line]], most: int) -> Iterator[str]:
    shown, trials = sum(map(len, cases)), sum(case[0].trials for case in cases)
    if shown < trials:
        yield f"Shows {shown:,} of {counted(trials, 'trial')}: each case's slowest, and its fastest if there is room."
    if (longest := max(line.length for case in cases for line in case)) > most:
        yield (
            f"Thinned from up to {longest:,} iterations a line: each of {most // 2} stretches "
            "keeps its lowest and highest point, so a line shows the range and not the typical value."
        )
