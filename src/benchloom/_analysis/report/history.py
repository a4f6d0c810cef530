"""This run's figures beside those of its campaign's other runs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from benchloom._analysis.document import Block, Cell, Chart, Paragraph, Tone, left_out
from benchloom._analysis.report.charts import View, pages, with_axis
from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.stored import Amount, Run
from benchloom._analysis.words import joined, metric_name, moment, version_name
from benchloom._core.errors import InputError
from benchloom._core.tables import Table
from benchloom._core.units import interval, ratio
from benchloom._store import run_paths
from benchloom._store.typed import fetch
from benchloom._store.views import open_runs, run_folders

_MOST_RUNS, _MOST_LINES, _MOST_STEPS = 50, 300, 100
_MOST_BYTES, _BYTES_PER_OPENING = 50_000_000, 20_000  # Opening a file takes about as long as reading so much.

# Lines that stepped come first. Then every metric gets one line, a second, and so on while there is room.
_POINTS = f"""
    with points as (
        from history
        join (select case_id, series, metric, priority from _roles where run_id = $1 and is_featured)
            using (case_id, series, metric)
        join _tracks using (run_id)
        where track is null or track = (select track from _tracks where run_id = $1)
        window alike as (partition by case_key, series, metric)
        qualify bool_or(run_id = $1) over alike and count(*) over alike > 1
    ),
    lines as (
        select
            line,
            count(*) over () as all_lines,
            count(*) over (partition by step, series, metric) as alike,
            row_number() over (partition by step, series, metric order by bool_or(stepped) desc, line) as turn,
        from points group by line, priority, step, series, metric
        order by bool_or(stepped) desc, turn, priority, line limit {_MOST_LINES}
    )
    from points join lines using (line) order by started_at, run_id
"""


@dataclass(frozen=True)
class _Point(Amount):
    run_id: str
    started_at: datetime
    git_commit: str | None
    hardware: str | None
    track: str | None
    is_imported: bool
    benchmark_version: str | None
    series: str
    better: str | None
    ci_low: float | None
    ci_high: float | None
    stepped: bool
    step_ratio: float | None
    priority: int | None
    line: int
    alike: int
    all_lines: int


def history(run: Path, facts: Run) -> list[Block]:
    """Nothing where no figure of this run is in another. An unreadable neighbour costs only this section."""
    others = _neighbours(run, facts)
    if not (read := _affordable(others)):
        return []
    try:
        with open_runs([run, *read], only=["history", "_roles"]) as connection:
            points = fetch(connection, _Point, _POINTS, facts.run_id)
    except (InputError, duckdb.IOException, duckdb.InvalidInputException) as error:
        cause = str(error).partition("\n")[0]
        return [Paragraph(f"The campaign's other runs could not be read. {cause}", "headline", "warn")]
    if not points:
        return []
    runs = {point.run_id: moment(point.started_at) for point in points}
    steps = sorted(grouped(points, lambda point: point.step), key=lambda step: in_order(step[0].step))
    charts = [Chart("history", step[0].step, list(_views(step, runs, facts.run_id))) for step in steps]
    return [*_about(points, len(runs), len(read) + 1, len(others) + 1), *_new_levels(points), *charts]


def _about(points: list[_Point], runs: int, runs_read: int, all_runs: int) -> Iterator[Paragraph]:
    yield Paragraph(
        f"This run's primary figures over {runs} runs of its campaign, with 95% intervals. "
        "A diamond marks the first run at a new level. Each branch and each hardware has a line of its own.",
        "aside",
    )
    if runs_read < all_runs:
        text = f"Shows, and judges levels by, the {runs_read} nearest in time of {all_runs:,} runs."
        yield Paragraph(f'{text} `benchloom sql "from history"` has them all.', "note")
    if points[0].all_lines > _MOST_LINES:
        yield Paragraph(f"Draws {_MOST_LINES} of {points[0].all_lines:,} lines, those that stepped first.", "note")


def _new_levels(points: list[_Point]) -> list[Block]:
    steps = sorted(
        (each for each in points if each.stepped), key=lambda each: (-each.started_at.timestamp(), *_order(each))
    )
    cells = [
        (
            Cell(moment(each.started_at), note=each.run_id),
            (each.git_commit or "")[:10],
            joined(each.step, each.name),
            joined(metric_name(each.metric), each.series),
            each.worded,
            Cell(ratio(each.step_ratio), _tone(each)),
        )
        for each in steps[:_MOST_STEPS]
    ]
    table = Table(["new level from", "commit", "step and case", "metric", "value", "new level over old"], cells, (4, 5))
    cut = left_out(len(cells), len(steps), 'sql "from history where stepped"')
    return [table.without_empty_columns(), *cut] if cells else []


def _tone(point: _Point) -> Tone:
    if not (point.better and point.step_ratio):
        return "plain"
    return "good" if (point.step_ratio > 1) == (point.better == "higher") else "bad"


def _order(point: _Point) -> list[tuple[int, object]]:
    return in_order(point.step, point.priority is None, point.priority, point.metric, point.series, point.name)


def _neighbours(run: Path, facts: Run) -> list[Path]:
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


def _views(points: list[_Point], runs: dict[str, str], run_id: str) -> Iterator[View]:
    """`runs` has each run's date by its id, from the earliest on."""
    places = {each: index for index, each in enumerate(runs)}
    lines = sorted(grouped(points, lambda point: point.line), key=lambda line: _order(line[0]))
    for alike in grouped(lines, lambda line: (line[0].metric, line[0].series)):
        first = alike[0][0]
        note = f"Shows {len(alike)} of {first.alike:,} lines, those that stepped first."
        for page, shown in pages(alike):
            yield {
                "name": joined(metric_name(first.metric), first.series, page),
                "note": note if len(alike) < first.alike else "",
                "runs": list(runs.values()),
                "current": places[run_id],
            } | with_axis(
                [_line(line, places, alike) for line in shown],
                metric_name(first.metric),
                first.unit or "",
                first.metric,
            )


def _line(points: list[_Point], places: dict[str, int], alike: list[list[_Point]]) -> View:
    """Its name says what sets it apart from the other lines of its case."""
    first = points[0]
    sources = [_source(line[0]) for line in alike if line[0].case_key == first.case_key]
    own = (text for text, *others in zip(_source(first), *sources, strict=True) if set(others) != {text})
    return {
        "name": joined(first.case, first.node, first.device, *own),
        "x": [places[point.run_id] for point in points],
        "y": [point.value for point in points],
        "low": [point.ci_low for point in points],
        "high": [point.ci_high for point in points],
        "stepped": [point.stepped for point in points],
        "hover": [_hover(point) for point in points],
    }


def _source(point: _Point) -> tuple[str, ...]:
    branch, imported = f"branch {point.track or 'main'}", "imported" if point.is_imported else ""
    return branch, imported, version_name(point.benchmark_version), point.hardware or ""


def _hover(point: _Point) -> list[str]:
    ends = interval(point.value, point.ci_low, point.ci_high, point.unit, point.metric)
    return [
        joined(point.worded, ends and f"95% interval: {ends}"),
        joined(moment(point.started_at), f"run {point.run_id}"),
        joined(point.git_commit and f"commit {point.git_commit[:10]}", point.hardware),
    ]
