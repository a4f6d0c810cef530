"""What the page opens with: which run this is, whether it passed, and how its trials went."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchloom._analysis.diagnosis.findings import DEFECTIVE, Finding
from benchloom._analysis.document import Cell, Page, Paragraph, Section, Tone
from benchloom._analysis.expectations import MET, MISSED, NOT_JUDGED
from benchloom._analysis.stored import Run
from benchloom._analysis.summary import Answer
from benchloom._analysis.verdicts.comparison import Comparison, Conclusion
from benchloom._analysis.words import moment, some
from benchloom._core.units import counted, duration
from benchloom._store import run_paths


def page(answer: Answer, headlines: list[Paragraph], findings: list[Finding], sections: list[Section]) -> Page:
    run, tiles = answer.run, list(_tiles(answer, findings))
    has_trouble = any(tile.tone == "bad" for tile in tiles)
    status = _status(run.status, {each.tone for each in headlines}, has_trouble=has_trouble)
    return Page(run.campaign, status, list(filter(None, _facts(run))), [*answer.caveats, *headlines], tiles, sections)


def checks(folder: Path, answer: Answer, compared: list[Comparison]) -> Iterator[Paragraph]:
    """What the run was to check. A bad one made it exit with 1."""
    if (note := folder / run_paths.FAULTS).is_file():
        yield Paragraph(f"It did not pass --strict. {note.read_text('utf-8', errors='replace')}", "headline", "bad")
    elif missed := sum(each.outcome == MISSED for each in answer.expectations):
        yield Paragraph(f"It missed {counted(missed, 'expectation')}.", "headline", "bad")
    for each in (each for each in compared if each.is_gate):
        tone: Tone = "bad" if each.regressed else "good" if each.conclusion == Conclusion.UNCHANGED else "warn"
        yield Paragraph(f"Against {each.baseline_name}. {each.headline}", "headline", tone)


def _status(status: str, tones: set[Tone], *, has_trouble: bool) -> Cell:
    """The stored status says only whether the trials passed."""
    if status != "ok":
        return Cell(status, "warn" if status in ("running", "cancelled") else "bad")
    if "bad" in tones:
        return Cell("did not pass", "bad")
    return Cell("undecided", "warn") if "warn" in tones else Cell(status, "plain" if has_trouble else "good")


def _facts(run: Run) -> Iterator[str | None]:
    yield from (f"Run {run.run_id}", moment(run.started_at))
    if run.started_at and run.ended_at:
        yield duration((run.ended_at - run.started_at).total_seconds())
    yield from (counted(run.nodes, "node") if run.nodes else None, some(run.devices or (), 2))
    yield run.git_commit and f"commit {run.git_commit[:10]}{' with uncommitted changes' if run.git_dirty else ''}"
    yield from (f"{key}={value}" for key, value in run.tags.items())


def _tiles(answer: Answer, findings: list[Finding]) -> Iterator[Cell]:
    last = [each for each in answer.attempts if not each.was_retried]
    statuses, outcomes = Counter(each.status for each in last), Counter(each.outcome for each in answer.expectations)
    has_failed = statuses["ok"] + statuses["unsupported"] < len(last)
    yield Cell(f"{statuses['ok']:,} of {len(last):,}", "bad" if has_failed else "plain", "trials passed")
    if outcomes:
        tone: Tone = "bad" if outcomes[MISSED] else "warn" if outcomes[NOT_JUDGED] else "good"
        yield Cell(f"{outcomes[MET]:,} of {outcomes.total():,}", tone, "expectations met")
    counts: list[tuple[int, Tone, str]] = [
        (len({each.node for each in findings if each.verdict == DEFECTIVE and each.node}), "bad", "found defective"),
        (statuses["unsupported"], "plain", "cannot run on this hardware"),
        (len(answer.attempts) - len(last), "warn", "tried again"),
        (sum(bool(each.flags) for each in last), "warn", "with a flag"),
    ]
    yield from (Cell(f"{count:,}", tone, what) for count, tone, what in counts if count)
