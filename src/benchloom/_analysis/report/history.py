"""This run's figures beside those of its campaign's other runs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from benchloom._analysis.report.charts import COLOURS, Chart
from benchloom._analysis.report.reading import NUMBERED, grouped, pages, rows
from benchloom._analysis.report.words import interval, joined, metric_name, moment, quantity
from benchloom._core.errors import InputError
from benchloom._store import run_paths
from benchloom._store.views import open_runs, run_folders

_MOST_RUNS, _MOST_LINES, _MOST_STEPS = 50, 300, 100
_MOST_BYTES, _BYTES_PER_OPENING = 50_000_000, 20_000  # Opening a file takes about as long as reading so much.

_SET_UP = """
    create temp table points as
        select *, dense_rank() over (order by case_id, node, device, series, metric) as line
        from history join (select case_id, series, metric, priority from _roles where run_id = $1 and is_chief)
            using (case_id, series, metric)
        window alike as (partition by case_id, node, device, series, metric)
        qualify bool_or(run_id = $1) over alike and count(*) over alike > 1
"""
# Lines that stepped come first. Then every metric gets one line, a second, and so on while there is room.
_POINTS = f"""
    with lines as (
        select
            line,
            count(*) over () as total,
            count(*) over (partition by step, series, metric) as alike,
            row_number() over (
                partition by step, series, metric
                order by bool_or(stepped) desc, numbered(params), numbered(node), numbered(device)
            ) as turn,
        from points group by line, priority, step, params, node, device, series, metric
        order by bool_or(stepped) desc, turn, priority, line limit {_MOST_LINES}
    )
    from points join lines using (line)
    order by step, priority, metric, numbered(series), turn, started_at, run_id
"""
_STEPS = f"""
    select *, count(*) over () as total from points where stepped
    order by started_at desc, step, priority, line limit {_MOST_STEPS}
"""


def history(run: Path, facts: SimpleNamespace) -> SimpleNamespace | None:
    """None where no figure of this run is in another. An unreadable neighbour costs only this section."""
    others = _neighbours(run, facts)
    if not (read := _affordable(others)):
        return None
    try:
        with open_runs([run, *read]) as connection:
            connection.execute(NUMBERED).execute(_SET_UP, [facts.run_id])
            runs = rows(connection, "select run_id, started_at from runs order by started_at, run_id")
            points, steps = (rows(connection, query) for query in (_POINTS, _STEPS))
    except (InputError, duckdb.IOException, duckdb.InvalidInputException) as error:
        return SimpleNamespace(charts=[], problem=str(error).partition("\n")[0])
    charts = [Chart("history", each[0].step, list(_views(each, runs, facts))) for each in grouped(points, "step")]
    counts = {"runs": len(runs), "all_runs": len(others) + 1, "lines": len({point.line for point in points})}
    return (
        SimpleNamespace(charts=charts, problem=None, steps=steps, all_lines=points[0].total, **counts)
        if points
        else None
    )


def _neighbours(run: Path, facts: SimpleNamespace) -> list[Path]:
    """The campaign's other runs, the nearest in time first."""
    distances = {}
    for folder in run_folders(run_paths.results_of(run)):
        with suppress(OSError, pa.ArrowException, ValueError, KeyError, TypeError):
            [row] = pq.ParquetFile(folder / run_paths.ROW).read().to_pylist()
            if row["campaign"] == facts.campaign and row["run_id"] != facts.run_id:
                distances[folder] = abs(row["started_at"] - facts.started_at)
    return sorted(distances, key=lambda folder: distances[folder])


def _affordable(folders: list[Path]) -> list[Path]:
    """Every run ends with a report, which must not get slower as the results folder grows."""
    spent = 0
    for count, folder in enumerate(folders):
        if count + 1 == _MOST_RUNS or spent > _MOST_BYTES:
            return folders[:count]
        spent += sum(_BYTES_PER_OPENING + file.stat().st_size for file in run_paths.table_files(folder, "iterations"))
    return folders


def _views(
    points: list[SimpleNamespace], runs: list[SimpleNamespace], facts: SimpleNamespace
) -> Iterator[dict[str, Any]]:
    places = {each.run_id: index for index, each in enumerate(runs)}
    for group in grouped(points, "metric", "series"):
        first, lines = group[0], grouped(group, "line")
        note = f"Shows {len(lines)} of {first.alike:,} lines, those that stepped first."
        for page, shown in pages(lines, COLOURS, "lines"):
            yield {
                "name": joined(metric_name(first.metric), first.series, page),
                "note": note if len(lines) < first.alike else "",
                "axis": metric_name(first.metric),
                "unit": first.unit or "",
                "metric": first.metric,
                "runs": [moment(each.started_at) for each in runs],
                "current": places[facts.run_id],
                "lines": [_line(line, places) for line in shown],
            }


def _line(points: list[SimpleNamespace], places: dict[str, int]) -> dict[str, Any]:
    return {
        "name": joined(points[0].case, points[0].node, points[0].device),
        "x": [places[point.run_id] for point in points],
        "y": [point.value for point in points],
        "low": [point.ci_low for point in points],
        "high": [point.ci_high for point in points],
        "stepped": [point.stepped for point in points],
        "hover": [_hover(point) for point in points],
    }


def _hover(point: SimpleNamespace) -> list[str]:
    ends = interval(point.value, point.ci_low, point.ci_high, point.unit, point.metric)
    return [
        joined(quantity(point.value, point.unit, point.metric), ends and f"95% interval: {ends}"),
        f"run {point.run_id}",
        joined(point.git_commit and f"commit {point.git_commit[:10]}", point.hardware),
    ]
