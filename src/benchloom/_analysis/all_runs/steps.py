"""The steps: where a figure moved to a new level, and between which commits."""

from collections.abc import Mapping

from benchloom._analysis.all_runs.rows import Shift
from benchloom._analysis.all_runs.runs import run_link
from benchloom._analysis.document import Block, Cell, Link, Paragraph, Tone, left_out
from benchloom._analysis.words import joined, moment
from benchloom._core.tables import Table
from benchloom._core.units import counted, quantity, ratio

_MOST_STEPS, _LASTING_RUNS = 1000, 3


def steps(shifts: list[Shift], charts: Mapping[int, str]) -> list[Block]:
    """`charts` has the link to each line that is drawn."""
    rows = [
        (
            Cell(
                "", note=joined(each.step, each.name, each.hardware), links=[Link(each.figure, charts.get(each.line))]
            ),
            _change(each),
            commits(each),
            Cell("", note=joined(each.campaign, each.source), links=[run_link(each.run_id, moment(each.started_at))]),
        )
        for each in shifts[:_MOST_STEPS]
    ]
    about = Paragraph(
        "A step is a lasting change of a figure, beyond its noise and the margin. "
        "Its commits reach from the last run at the old level to the first run at the new one.",
        "aside",
    )
    cut = left_out(len(rows), len(shifts), 'sql "from history where stepped"')
    return [about, Table(["figure", "change", "commits", "first run"], rows), *cut] if rows else []


def commits(shift: Shift) -> str:
    """The range as `git log` takes it, where there is one."""
    old, new = ((commit or "")[:10] for commit in (shift.previous_commit, shift.git_commit))
    if old and new:
        text = f"{old}..{new}" if old != new else f"both at {new}"
    else:
        text = f"up to {new}" if new else f"after {old}" if old else "not recorded"
    return text + ", with uncommitted changes" * bool(shift.git_dirty)


def levels(shift: Shift) -> str:
    old, new = (quantity(level, shift.unit, shift.metric) for level in (shift.old_level, shift.new_level))
    return f"{old} → {new}"


def doubt(shift: Shift) -> str:
    return f"seen in {counted(shift.runs_after, 'run')} so far" if shift.runs_after < _LASTING_RUNS else ""


def _change(shift: Shift) -> Cell:
    tone: Tone = "plain" if shift.is_worse is None else "bad" if shift.is_worse else "good"
    word = {"plain": "changed", "bad": "worse", "good": "better"}[tone]
    size = shift.step_ratio and f": {ratio(shift.step_ratio)}\N{MULTIPLICATION SIGN}"
    return Cell(word + (size or ""), tone, joined(levels(shift), doubt(shift), "" if shift.holds else "since undone"))
