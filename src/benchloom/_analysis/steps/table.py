"""A step's table. It stays small however many series and nodes the step has."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from benchloom._analysis.document import Cell, Mark
from benchloom._analysis.sorting import grouped
from benchloom._analysis.steps.reading import Line, StepLines
from benchloom._analysis.steps.result import outcome
from benchloom._analysis.stored import Figure
from benchloom._analysis.verdicts.comparison import ORDER
from benchloom._analysis.verdicts.rows import TONES
from benchloom._core.tables import Table
from benchloom._core.units import ratio, scale

MOST_PLACES = 4  # Of more nodes, GPUs or pairs than this, a few stand for the rest.
_MOST_SERIES, _MOST_ROWS, _MOST_AXES, _MOST_UNDECLARED = 6, 24, 4, 3

_Column = tuple[str, Sequence[str | Cell]]


def step_table(step: StepLines) -> tuple[Table, list[str]]:
    """Return the table, and sentences that say what it leaves out."""
    lines, omissions = _benchmarks(step.lines) if step.table.is_of_suite else _largest_sizes(step.lines)
    groups = _folded(lines)
    if len(groups) < len(lines):
        omissions.append("Of many nodes or GPUs, the middle one and the worst one are shown.")
    if len(groups) > _MOST_ROWS:
        omissions.append(f"These are the first {_MOST_ROWS} of {len(groups):,} rows.")
    return _table(step, groups[:_MOST_ROWS]), omissions


def with_bars(figures: list[Figure]) -> list[Cell]:
    """Word each figure. Its bar compares it with the same figure of other cases, or else of other series."""
    has_cases = len({each.case_key for each in figures}) > 1
    marks: dict[Figure, list[Mark]] = {}
    for alike in grouped(figures, lambda each: (each.metric, each.series if has_cases else each.unit)):
        # One very wide interval must not shrink all bars to nothing.
        top = min(1.5 * max(each.value for each in alike), max(each.ci_high or each.value for each in alike))
        if len(alike) > 1 and top > 0 and all(each.value >= 0 for each in alike):
            marks |= {each: _bar(each, top) for each in alike}
    return [Cell(each.worded, marks=marks.get(each, ())) for each in figures]


def _bar(figure: Figure, top: float) -> list[Mark]:
    bar = Mark("bar", 0, figure.value / top)
    if figure.ci_low is None or figure.ci_high is None:
        return [bar]
    return [bar, Mark("whisker", max(figure.ci_low / top, 0), min(figure.ci_high / top, 1))]


def _benchmarks(lines: list[Line]) -> tuple[list[Line], list[str]]:
    """Of a suite that two cases have run, show only the one that is compared, with its worst news first."""
    compared = [line for line in lines if line.of.has_baseline and line.primary]
    is_shared_out = {each.series for each in compared}.isdisjoint(each.series for each in lines if each.of.is_baseline)
    if len({line.of.case for line in compared}) != 1 or is_shared_out:
        return lines, []
    plain = (line.without_case for line in compared)
    worst_first = sorted(plain, key=lambda line: ORDER.index(line.verdict.word if line.verdict else "no verdict"))
    return worst_first, [f"The table has the figures of {compared[0].of.case}."]


def _largest_sizes(lines: list[Line]) -> tuple[list[Line], list[str]]:
    """Of many series like all-reduce/4096, keep the largest of each operation, which shows what a device sustains."""
    names = dict.fromkeys(line.series for line in lines)
    largest = {re.sub(r"(^|/)\d+$", "/", name): name for name in names}  # The lines are in order of size.
    is_sweep = len(names) > _MOST_SERIES and not any(re.search(r"(gpu|peer|cuda)\W\d+$", name) for name in names)
    shown = [line for line in lines if line.series in largest.values()] if is_sweep else lines
    return shown, ["Of many sizes, only the largest is shown."] if len(shown) < len(lines) else []


def _folded(lines: list[Line]) -> list[list[Line]]:
    """Make one row of the lines that differ only in their place, if those are many. The worst comes first."""
    if len({line.of.place for line in lines}) <= MOST_PLACES:
        return [[line] for line in lines]
    groups = grouped(
        lines, lambda line: (line.of.params, line.series, line.primary.metric if line.primary else line.of.status)
    )
    return [sorted(group, key=lambda line: line.primary.merit if line.primary else 0) for group in groups]


def _table(step: StepLines, groups: list[list[Line]]) -> Table:
    lines = [group[len(group) // 2] for group in groups]
    primaries = [line.primary for line in lines if line.primary]
    labels, values = {primary.label for primary in primaries}, dict(zip(primaries, with_bars(primaries), strict=True))
    names_figures = len(labels) > 1 and not step.table.is_of_suite  # A benchmark's name says what it measures.
    names: list[_Column] = [
        *_case_columns(lines),
        ("benchmark" if step.table.is_of_suite else "series", [line.series for line in lines]),
        ("where", [_where(group) for group in groups]),
        ("figure", [line.primary.label if line.primary and names_figures else "" for line in lines]),
    ]
    heading = _heading(*labels) if len(labels) == 1 else "value"
    figures: list[_Column] = [
        (heading, [values[line.primary] if line.primary else line.of.status for line in lines]),
        ("95% interval", [_interval(line.primary) if line.primary else "" for line in lines]),
        ("worst", [_worst(group) for group in groups]),
        ("ratio", [ratio(line.verdict.ratio) if line.verdict else "" for line in lines]),
        ("verdict", [_verdict(group) for group in groups]),
        *_other_columns(step, lines),
    ]
    headings, cells = zip(*names, *figures, strict=True)
    right = [len(names) + index for index, (name, _) in enumerate(figures) if name not in ("worst", "verdict")]
    rows = list(zip(*cells, strict=True))
    return Table(headings, rows, right, compact=True, name_columns=len(names)).without_empty_columns()


def _case_columns(lines: list[Line]) -> list[_Column]:
    axes = dict.fromkeys(axis for line in lines for axis in line.of.axes)
    if len(axes) > _MOST_AXES:
        return [("case", [line.of.case for line in lines])]
    return [(axis, [_setting(line.of.axes.get(axis, "")) for line in lines]) for axis in axes]


def _other_columns(step: StepLines, lines: list[Line]) -> list[_Column]:
    figures = (each for line in lines if not line.score for each in line.figures.values())
    labelled = {each.metric: _heading(each.label) for each in figures if isinstance(each, Figure) and each.is_featured}
    columns: list[_Column] = [
        (heading, ["" if line.primary and line.primary.metric == metric else line.worded(metric) for line in lines])
        for metric, heading in (step.table.columns or labelled).items()
    ]
    most = step.table.most_columns or len(step.table.columns) or _MOST_UNDECLARED
    return [column for column in columns if any(column[1])][:most]


def _heading(label: str) -> str:
    return label[0].lower() + label[1:] if label[1:2].islower() else label


def _setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _where(group: list[Line]) -> str:
    if len(group) == 1:
        return group[0].of.place
    return f"middle of {len(group):,}" if group[0].primary else f"{group[0].of.place} and {len(group) - 1:,} more"


def _interval(primary: Figure) -> str:
    """Leave the unit out, as the cell to the left has it."""
    return primary.interval.removesuffix(scale(primary.value, primary.unit, primary.metric)[1])


def _worst(group: list[Line]) -> str:
    worst = group[0].primary
    return f"{worst.worded} on {worst.place}" if group[1:] and worst and worst.better else ""


def _verdict(group: list[Line]) -> str | Cell:
    words = Counter(outcome(line.verdict) for line in group if line.verdict)
    if len(words) == 1:
        [word] = words
        return Cell(word, TONES.get(word, "plain"))
    if not words:
        return "baseline" if group[0].primary and group[0].of.is_baseline else ""
    return ", ".join(f"{n} {word}" for word, n in words.most_common())
