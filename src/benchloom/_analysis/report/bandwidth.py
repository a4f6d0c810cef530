"""Bandwidth against the size of a message."""

from collections.abc import Iterator
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.document import Block, Chart, Paragraph
from benchloom._analysis.report.charts import View, pages, with_axis
from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.words import case_name, joined, metric_name
from benchloom._core.units import interval, message_size, quantity
from benchloom._store.typed import fetch

_ABOUT = "Small messages wait on latency. Where a line flattens, the link or the memory is the limit."
_POINTS = """
    from _bandwidths join _steps using (run_id, step)
    qualify min(size) over (partition by step) < max(size) over (partition by step)
"""


class _Point(NamedTuple):
    place: int
    step: str
    params: str | None
    operation: str
    size: int
    metric: str
    places: int
    value: float
    low: float | None
    high: float | None


def bandwidth(connection: DuckDBPyConnection) -> list[Block]:
    points = sorted(fetch(connection, _Point, _POINTS), key=lambda point: in_order(*point[:5]))
    charts = [Chart("bandwidth", own[0].step, list(_views(own))) for own in grouped(points, lambda point: point.step)]
    return [Paragraph(_ABOUT, "aside"), *charts] if charts else []


def _views(points: list[_Point]) -> Iterator[View]:
    if any(point.places > 1 for point in points):
        note = "A point is the median over the nodes, GPUs or pairs, and its whisker reaches the slowest and fastest."
    else:
        note = "A whisker is the 95% interval over repeats. One repeat gives none."
    for page, lines in pages(grouped(points, lambda point: (point.params, point.operation))):
        sizes = [(size, message_size(size)) for size in sorted({point.size for line in lines for point in line})]
        drawn = with_axis(list(map(_line, lines)), metric_name(points[0].metric), "B/s", may_be_log=False)
        yield {"name": page, "note": note, "sizes": sizes} | drawn


def _line(points: list[_Point]) -> View:
    return {
        "name": joined(points[0].operation, case_name(points[0].params)),
        "x": [point.size for point in points],
        "y": [point.value for point in points],
        "low": [point.low for point in points],
        "high": [point.high for point in points],
        "hover": [
            [f"{point.size:,} bytes", quantity(point.value, "B/s"), interval(point.value, point.low, point.high, "B/s")]
            for point in points
        ],
    }
