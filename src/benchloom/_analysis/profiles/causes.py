"""The first few rows of an explanation, which follow a slowdown's verdict."""

from collections import defaultdict

from benchloom._analysis.document import Block, Paragraph
from benchloom._analysis.profiles.cases import ProfiledCase
from benchloom._analysis.profiles.rows import ExplainedPair, Explanation
from benchloom._analysis.profiles.wording import pair_section
from benchloom._analysis.verdicts.comparison import Comparison
from benchloom._analysis.verdicts.rows import VerdictRow, case_of

_CASES, _ROWS, _NAMED = 3, 3, 3


def slower_rows(comparison: Comparison) -> list[VerdictRow]:
    """The regressions that a profile can explain: those of a speed, from one revision or run to another."""
    rows = comparison.rows if comparison.is_gate else []
    return [row for row in rows if row.regression and row.word == "slower" and row.differing.keys() <= {"revision"}]


def causes(comparison: Comparison, explanation: Explanation) -> list[Block]:
    """Empty unless a slower case has profiles, or should have had."""
    pairs, command = _slower_pairs(comparison, explanation), f"`{explanation.command}`"
    blocks: list[Block] = [pair_section(each, _ROWS, command) for each in pairs[:_CASES]]
    if pairs[_CASES:]:
        blocks.append(Paragraph(f"For the profiles of {len(pairs) - _CASES} more, run {command}.", "note"))
    return blocks + left_out(comparison, explanation)


def left_out(comparison: Comparison, explanation: Explanation) -> list[Block]:
    """Why some slower cases have no profile. Each of the first reasons gets a note."""
    explained = {each.pair.case.case_key for each in _slower_pairs(comparison, explanation)}
    cases: dict[str, list[str]] = defaultdict(list)
    for key, row in {row.case_key: row for row in slower_rows(comparison)}.items():
        if key not in explained and (reason := explanation.reasons.get(key)):
            cases[reason].append(f"{row.step} {case_of(row)}".strip())
    notes = [f"There is no profile of {_some(names)}. {reason}" for reason, names in cases.items()]
    if more := sum(map(len, list(cases.values())[_NAMED:])):
        notes[_NAMED:] = [f"There is none of {more} more slower case(s) either."]
    return [Paragraph(note, "note") for note in notes]


def _slower_pairs(comparison: Comparison, explanation: Explanation) -> list[ExplainedPair]:
    slower = {(row.case_key, row.series) for row in slower_rows(comparison)}
    # A bisection's culprit may be within the margin, and was profiled all the same.
    culprits = explanation.reasons.keys() - {key for key, _ in slower}

    def is_slower(case: ProfiledCase, baseline: ProfiledCase | None) -> bool:
        if not baseline or baseline.timed_run_id != (comparison.baseline_run_id or comparison.run_id):
            return False
        return (case.case_key, case.series) in slower or (case.is_profiled_later and case.case_key in culprits)

    return [each for each in explanation.pairs if is_slower(*each.pair)]


def _some(names: list[str]) -> str:
    return "; ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if names[_NAMED:] else "")
