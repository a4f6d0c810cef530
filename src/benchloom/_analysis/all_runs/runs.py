"""Each run's outcome and short answer. Those are in the page, so that it needs no other file."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchloom._analysis.all_runs.rows import ListedRun
from benchloom._analysis.document import Block, Cell, Link, Paragraph
from benchloom._analysis.markdown import sentences
from benchloom._analysis.report.page import link_to
from benchloom._analysis.verdicts.comparison import Conclusion
from benchloom._analysis.words import joined, moment, shortened
from benchloom._core.tables import Table
from benchloom._core.units import counted
from benchloom._store import run_paths

_MOST_FAILED, _LEAD_CHARACTERS, _ANSWER_CHARACTERS = 100, 160, 2000


@dataclass(frozen=True)
class Outcome:
    run: ListedRun
    status: Cell
    lead: str  # The one thing to know of it.
    answer: list[str]
    report: str | None  # The way from the page to its report.

    @property
    def has_failed(self) -> bool:
        return self.status.tone == "bad"


def run_anchor(run_id: str) -> str:
    """Hexadecimal keeps any id fit for a link, where it is not already."""
    return f"run-{run_id if run_id.isascii() and run_id.replace('-', '').isalnum() else run_id.encode().hex()}"


def run_link(run_id: str, text: str) -> Link:
    return Link(text, f"#{run_anchor(run_id)}")


def outcome(run: ListedRun, page_folder: Path) -> Outcome:
    """Only a report below the page's folder gets a link. Any other is left behind when that folder is published."""
    folder = Path(os.path.abspath(run_paths.run_of(run.filename)))  # noqa: PTH100 - a link must not follow symlinks.
    is_gate = run.against is not None or (folder / run_paths.BASELINE).exists()
    verdict = " ".join(sentences(_text(folder / run_paths.VERDICTS_TEXT))[:2]) if is_gate else ""
    faults, said = _text(folder / run_paths.FAULTS), sentences(_text(folder / run_paths.SUMMARY_TEXT))
    answer = list(filter(None, [*_troubles(run, faults), verdict, *said])) or [_passed(run)]
    report = link_to(folder, page_folder, run_paths.REPORT) if folder.is_relative_to(page_folder) else None
    return Outcome(run, _status(run, verdict, faults), answer[0].partition("\n")[0], answer, report)


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8", errors="replace")
    except OSError:
        return ""


def _passed(run: ListedRun) -> str:
    return f"{run.passed:,} of {counted(run.trials, 'trial')} passed."


def _troubles(run: ListedRun, faults: str) -> Iterator[str]:
    if run.cause:
        yield f"{_passed(run)} {shortened(run.cause.strip(), _ANSWER_CHARACTERS // 2)}"
    if run.benchmark_cause:
        cause = shortened(run.benchmark_cause.strip(), _ANSWER_CHARACTERS // 2)
        yield f"{counted(run.failed_benchmarks, 'benchmark')} failed. {cause}"
    if run.status not in ("ok", "failed"):
        yield "It is still running." if run.status == "running" else f"It ended as {run.status}."
    if run.missed:
        yield f"It missed {counted(run.missed, 'expectation')}."
    if faults:
        yield f"It did not pass --strict. {faults}"


def _status(run: ListedRun, verdict: str, faults: str) -> Cell:
    """The stored status says only whether the trials passed."""
    if run.status != "ok":
        return Cell(run.status, "warn" if run.status in ("running", "cancelled") else "bad")
    if run.damaged:
        return Cell("damaged", "bad")
    if run.missed or faults or verdict.startswith(Conclusion.SLOWER):
        return Cell("did not pass", "bad")
    if verdict.startswith((Conclusion.NOT_COMPARED, Conclusion.UNSURE)):
        return Cell("undecided", "warn")
    return Cell("ok", "plain" if run.against and not verdict else "good")  # A bisection's probe is no gate.


def failed_runs(outcomes: list[Outcome]) -> list[Block]:
    failed = [each for each in outcomes if each.has_failed]
    rows = [
        (
            Cell("", note=_origin(each.run), links=[run_link(each.run.run_id, _when(each.run))]),
            each.status,
            shortened(each.lead, 2 * _LEAD_CHARACTERS),
        )
        for each in failed[:_MOST_FAILED]
    ]
    cut = Paragraph(f"Shows the newest {len(rows):,} of {len(failed):,}. The table of runs has them all.", "note")
    return [Table(["run", "status", "why"], rows), *[cut] * (len(rows) < len(failed))] if rows else []


def every_run(outcomes: list[Outcome]) -> list[Block]:
    rows = [(_identity(each.run), each.status, _answer(each)) for each in outcomes]
    about = Paragraph("The newest run comes first. Open an answer for the commands that show all of it.", "aside")
    return [about, Table(["run", "status", "answer"], rows)]


def _when(run: ListedRun) -> str:
    return moment(run.started_at) or run.run_id


def _identity(run: ListedRun) -> Cell:
    return Cell(_when(run), note=_origin(run), anchor=run_anchor(run.run_id))


def _origin(run: ListedRun) -> str:
    commit = run.git_commit and run.git_commit[:10] + " with uncommitted changes" * bool(run.git_dirty)
    purpose = "bisection" if "bisect_probe" in run.tags else run.against and f"against {run.against}"
    return joined(run.campaign, run.git_branch, commit, purpose, "imported" if run.is_imported else "")


def _answer(outcome: Outcome) -> Cell:
    run, name = outcome.run, shlex.quote(run_paths.run_of(outcome.run.filename).name)
    tags = ", ".join(f"{key}={value}" for key, value in run.tags.items() if key != "imported_from")
    text = shortened("\n".join(outcome.answer), _ANSWER_CHARACTERS)
    more = "\n\n".join(
        filter(None, [text, tags and f"Tags: {tags}", f"benchloom show {name}\nbenchloom report {name}"])
    )
    lead = outcome.lead if len(outcome.lead) <= _LEAD_CHARACTERS else f"{outcome.lead[:_LEAD_CHARACTERS]}…"
    return Cell(lead, more=more, links=[Link("Report", outcome.report)] if outcome.report else [])
