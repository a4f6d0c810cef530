"""The comparisons of a page: against an earlier run, and against each step's baseline."""

from collections.abc import Iterator
from pathlib import Path

from benchloom._analysis.document import Block, Paragraph, Section
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._analysis.verdicts.comparison import Comparison
from benchloom._core.errors import InputError
from benchloom._store.baseline import noted_baseline

_MOST_ROWS = 300


def readable(run: Path, comparisons: Comparisons, *, has_baselines: bool) -> tuple[list[Comparison], list[Paragraph]]:
    """Return the comparisons, and a sentence if the run that this one was compared with is gone."""
    found, gone = [comparisons.of_cases] if has_baselines else [], []
    try:
        found[:0] = filter(None, [comparisons.with_baseline])
    except InputError:
        if comparisons.given_baseline or not (noted := noted_baseline(run)):
            raise
        text = f"This run was compared with run {noted.name}, which can no longer be read."
        gone.append(Paragraph(text, "headline", "warn"))
    return [each for each in found if each.rows or each.is_gate], gone


def sections(compared: list[Comparison]) -> Iterator[Block]:
    if compared:
        yield Paragraph(
            "A ratio is a figure over its baseline's. It is the same if its whole interval lies in the grey band of "
            f"±{100 * compared[0].margin:g}%, and inconclusive if the repeats cannot yet tell. Figures that only "
            "restate another are left out. Positive figures are geometric means here, so they can differ a little from "
            "those under Results.",
            "aside",
        )
    for each in compared:
        yield Section(f"Against {each.baseline_name}", [Paragraph(each.tally, "aside"), *each.sections(_MOST_ROWS)])
