"""The comparisons that a page leads with: against an earlier run, and against each step's baseline."""

import math
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from benchloom._analysis.report.words import joined
from benchloom._analysis.verdicts import comparison
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._campaign.cases import describe_params
from benchloom._core.errors import InputError
from benchloom._store.baseline import noted_baseline

_MOST_ROWS = 300
_TONES = {
    "slower": "bad",
    "worse": "bad",
    "faster": "good",
    "better": "good",
    "changed": "warn",
    "incomparable": "warn",
}
_REACHES = (1.05, 1.1, 1.25, 1.5, 2, 4, 10)


def verdicts(run: Path, comparisons: Comparisons, has_baselines: bool) -> SimpleNamespace:
    """Has the `comparisons`, and a `problem` if the run that this one was compared to is gone."""
    try:
        found, problem = list(filter(None, [comparisons.with_baseline])), None
    except InputError:
        if comparisons.given_baseline or not (noted := noted_baseline(run)):
            raise
        found, problem = [], f"This run was compared with run {noted.name}, which can no longer be read."
    if has_baselines:
        found.append(comparisons.of_cases)
    return SimpleNamespace(comparisons=[_shown(each) for each in found if each.rows or each.is_gate], problem=problem)


def _shown(found: comparison.Comparison) -> SimpleNamespace:
    figures = found.worst_first()
    shown = figures[:_MOST_ROWS]
    reach = _reach(shown)
    return SimpleNamespace(
        found=found,
        tone="bad" if found.regressed else "" if found.conclusion == comparison.Conclusion.UNCHANGED else "warn",
        tally=[(word, count, _TONES.get(word, "")) for word, count in Counter(row.word for row in figures).items()],
        rows=[_line(row, reach) for row in shown],
        total=len(figures),
        reach=reach,
        band=[_along(1 - found.margin, reach), _along(1 + found.margin, reach)],
    )


def _line(row: VerdictRow, reach: float) -> SimpleNamespace:
    return SimpleNamespace(
        **row._asdict(),
        word=row.word,
        note=row.note,
        tone=_TONES.get(row.word, ""),
        case=joined(describe_params(row.params), row.node, row.device),
        against=describe_params(row.differing),
        marks=[_along(each, reach) for each in (row.ratio, row.ci_low, row.ci_high) if each is not None],
    )


def _reach(rows: list[VerdictRow]) -> float:
    """The ratio at the right end of the scale. A few wide intervals run off it, rather than squeeze the rest."""
    decided = [end for row in rows if row.word in _TONES for end in (row.ci_low, row.ci_high)]
    widest = max((max(end, 1 / end) for end in [*decided, *(row.ratio for row in rows)] if end), default=1)
    return next((reach for reach in _REACHES if reach >= widest), _REACHES[-1])


def _along(ratio: float, reach: float) -> float:
    """In percent of a log scale with 1 in its middle."""
    return round(50 + 50 * math.log(min(max(ratio, 1 / reach), reach), reach), 1)
