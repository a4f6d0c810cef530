"""Each figure over time: a chart for each step of a campaign, with a view for each figure."""

from collections.abc import Iterator, Mapping
from datetime import UTC
from itertools import count

from benchloom._analysis.all_runs.rows import Line, ListedRun
from benchloom._analysis.all_runs.runs import run_anchor
from benchloom._analysis.document import Block, Cell, Chart, Link, Paragraph, Section
from benchloom._analysis.report.charts import View, close_axis, pages
from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.words import joined, metric_name
from benchloom._core.tables import Table
from benchloom._core.units import counted, lower_end, quantity, scale


class Figures:
    def __init__(self, lines: list[Line], runs: list[ListedRun]) -> None:
        self._runs = {run.place: run for run in runs}
        self._numbers = count(1)
        self.links: dict[int, str] = {}  # To the view that has each line.
        self.blocks: list[Block] = []
        for campaign in grouped(sorted(lines, key=_order), lambda line: line.campaign):
            self.blocks += [self._chart(step) for step in grouped(campaign, lambda line: line.step)]
            self.blocks += _latest_values(campaign, self.links)
        if self.blocks:
            about = "A diamond marks the first run at a new level. Each branch and each hardware has a line of its own."
            self.blocks.insert(0, Paragraph(f"{about} Choose a point for the way to its run.", "aside"))

    def _chart(self, lines: list[Line]) -> Chart:
        """The figure that stepped last comes first."""
        figures = grouped(lines, lambda line: (line.series, line.metric, line.unit))
        figures.sort(key=lambda alike: -max((place for line in alike for place in line.steps), default=0))
        runs = {place: _point(self._runs[place]) for place in sorted(set().union(*(line.places for line in lines)))}
        views = [view for alike in figures for view in self._views(alike)]
        return Chart("timeline", joined(lines[0].campaign, lines[0].step), views, {"runs": runs})

    def _views(self, lines: list[Line]) -> Iterator[View]:
        first, hardware_differs = lines[0], len({line.hardware for line in lines}) > 1
        for page, shown in pages(lines):
            anchor, values = f"figure-{next(self._numbers)}", [value for line in shown for value in line.values]
            self.links |= {line.line: f"#{anchor}" for line in shown}
            yield {
                "name": "◆ " * any(line.steps for line in shown) + joined(first.figure, page),
                "note": "",
                "anchor": anchor,
                "yaxis": close_axis(metric_name(first.metric), values, first.unit or "", first.metric),
                "lines": [_line(line, with_hardware=hardware_differs) for line in shown],
            }


def _order(line: Line) -> list[tuple[int, object]]:
    figure = line.series, line.speed_rank is None, line.speed_rank, line.metric
    return in_order(line.campaign, line.step, *figure, line.track, line.is_imported, line.name, line.hardware)


def _point(run: ListedRun) -> View:
    return {
        "time": run.started_at and f"{run.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
        "id": run.run_id,
        "commit": (run.git_commit or "")[:10],
        "anchor": run_anchor(run.run_id),
    }


def _line(line: Line, *, with_hardware: bool) -> View:
    """The page words a point when it is drawn, in the line's `scale`. A text for each would be most of the file."""
    lows = [
        lower_end(value, low, line.unit, line.metric) if low and low < 0 else low
        for value, low in zip(line.values, line.lows, strict=True)
    ]
    return {
        "name": joined(line.name, line.source, line.hardware if with_hardware else ""),
        "hardware": "" if with_hardware else line.hardware,
        "scale": scale(line.value, line.unit, line.metric),
        "places": line.places,
        "steps": line.steps,
        "y": line.values,
        "low": lows,
        "high": line.highs,
    }


def _latest_values(lines: list[Line], links: Mapping[int, str]) -> Iterator[Block]:
    rows = [
        (
            Cell(
                "",
                note=joined(line.step, line.name, line.source, line.hardware),
                links=[Link(line.figure, links[line.line])],
            ),
            quantity(line.value, line.unit, line.metric),
            f"{len(line.places):,}",
            f"{len(line.steps):,}",
        )
        for line in lines
    ]
    table = Table(["figure", "last value", "runs", "steps"], rows, right=(1, 2, 3))
    yield Section(f"{lines[0].campaign}: the last value of {counted(len(lines), 'line')}", [table], is_folded=True)
    if len(lines) < lines[0].all_lines:
        text = f"Draws {len(lines):,} of {lines[0].all_lines:,} lines, those that stepped first."
        yield Paragraph(f'{text} `benchloom sql "from history"` has them all.', "note")
