"""Verdicts as a table. On a page, each ratio is also drawn on a log scale with 1 in its middle."""

import math

from benchloom._analysis.document import Cell, Mark
from benchloom._analysis.verdicts.rows import TONES, VerdictRow, case_of
from benchloom._campaign.cases import describe_params
from benchloom._core.tables import Table
from benchloom._core.units import quantity, ratio

_REACHES = (1.05, 1.1, 1.25, 1.5, 2, 4, 10)


def verdict_table(rows: list[VerdictRow], margin: float) -> Table:
    interval, reach = " or ".join(sorted({row.interval_name for row in rows if row.interval})), _reach(rows)
    columns = ("step", "case", "metric", "baseline", "value", "ratio", interval, "verdict", "note")
    names = _brief_names if _are_series_of_two_revisions(rows) else _names
    cells = [[row.step, *names(row), *_figures(row, _marks(row, margin, reach))] for row in rows]
    return Table(columns, cells, range(3, 7), compact=True, name_columns=3).without_empty_columns()


def _are_series_of_two_revisions(rows: list[VerdictRow]) -> bool:
    pairs = {(case_of(row), describe_params(row.differing)) for row in rows}
    return len(pairs) == 1 and all(row.series and row.params.keys() == {"revision"} for row in rows)


def _names(row: VerdictRow) -> tuple[str, str]:
    case = f"{case_of(row)} vs {describe_params(row.differing)}" if row.differing else case_of(row)
    return case, f"{row.series}: {row.metric}" if row.series else row.metric


def _brief_names(row: VerdictRow) -> tuple[str, str]:
    """A suite's long names need the room."""
    return "", row.series if row.metric == "iteration_seconds" else _names(row)[1]


def _figures(row: VerdictRow, marks: list[Mark]) -> list[str | Cell]:
    return [
        *(quantity(value, row.unit, row.metric) for value in (row.baseline_value, row.value)),
        ratio(row.ratio),
        row.interval,
        Cell(row.word, TONES.get(row.word, "plain"), marks=marks),
        "" if row.changes else row.note,
    ]


def _reach(rows: list[VerdictRow]) -> float:
    """The ratio at the right end of the scale. A few wide intervals run off it, rather than squeeze the rest."""
    decided = [end for row in rows if row.word in TONES for end in (row.ci_low, row.ci_high)]
    widest = max((max(end, 1 / end) for end in [*decided, *(row.ratio for row in rows)] if end), default=1)
    return next((reach for reach in _REACHES if reach >= widest), _REACHES[-1])


def _marks(row: VerdictRow, margin: float, reach: float) -> list[Mark]:
    def along(value: float) -> float:
        return (1 + math.log(min(max(value, 1 / reach), reach), reach)) / 2

    if row.ratio is None:
        return []
    band, dot = Mark("band", along(1 - margin), along(1 + margin)), Mark("dot", along(row.ratio), along(row.ratio))
    if row.ci_low is None or row.ci_high is None:
        return [band, dot]
    return [band, Mark("span", along(row.ci_low), along(row.ci_high)), dot]
