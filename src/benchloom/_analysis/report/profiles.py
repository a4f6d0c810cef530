"""The page's profiles: what changed in each case, or where its time goes, with a flame graph."""

from benchloom._analysis.document import Block, Paragraph
from benchloom._analysis.profiles.causes import left_out
from benchloom._analysis.profiles.flames import flame_graph
from benchloom._analysis.profiles.rows import Explanation
from benchloom._analysis.profiles.wording import pair_section
from benchloom._analysis.verdicts.comparison import Comparison

_MOST_PAIRS, _MOST_ROWS = 12, 10


def profiles(explanation: Explanation, compared: list[Comparison]) -> list[Block]:
    """Those with a change come first."""
    pairs = sorted(explanation.pairs, key=lambda each: not any(row.change for row in each.rows))
    command = f"`{explanation.command} --all`"
    blocks: list[Block] = [
        block for each in pairs[:_MOST_PAIRS] for block in (pair_section(each, _MOST_ROWS, command), flame_graph(each))
    ]
    if pairs[_MOST_PAIRS:]:
        blocks.append(Paragraph(f"For {len(pairs) - _MOST_PAIRS} more, run {command}.", "note"))
    return blocks + [note for each in compared for note in left_out(each, explanation)]
