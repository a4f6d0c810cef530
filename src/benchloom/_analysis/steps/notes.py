"""What a reader must know beside a step's result. A caveat changes how the result must be read, and a note does not."""

from collections.abc import Iterable, Iterator, Sequence

from benchloom._analysis.document import Paragraph
from benchloom._analysis.flags import FLAGS, ONLY_NOTES
from benchloom._analysis.sorting import grouped
from benchloom._analysis.steps import stragglers
from benchloom._analysis.steps.reading import StepLines
from benchloom._analysis.steps.saving import saving_note
from benchloom._analysis.stored import Attempt
from benchloom._analysis.verdicts.rows import VerdictRow, case_of
from benchloom._analysis.words import metric_name, shortened, some
from benchloom._core.units import counted, ratio

_MOST_CAUSES, _MOST_NAMED, _LONGEST_CAUSE = 4, 2, 300


def remarks(step: StepLines, attempts: list[Attempt], verdicts: Sequence[VerdictRow]) -> list[Paragraph]:
    last = [each for each in attempts if not each.was_retried]
    texts = *_of_the_kind(step), *stragglers.sentences(step.stragglers), *_worse(step, verdicts)
    caveats = [Paragraph(text, "caveat") for text in texts]
    notes = [Paragraph(text, "note")] if (text := saving_note(step.measured)) else []
    return [*_failures(attempts, last, has_result=bool(step.measured)), *caveats, *_flags(last), *notes]


def _failures(attempts: list[Attempt], last: list[Attempt], *, has_result: bool) -> Iterator[Paragraph]:
    failed = (each for each in attempts if each.status not in ("ok", "superseded"))
    causes = grouped(failed, lambda each: (each.was_retried, each.status, each.cause))
    for alike in causes[:_MOST_CAUSES]:
        first, could_run = alike[0], alike[0].status != "unsupported"
        if first.was_retried:
            count = f"{counted(len(alike), 'earlier attempt')}, tried again"
        else:
            count = f"{len(alike):,} of {counted(len(last), 'trial')}"
        cause = first.cause and f": {shortened(first.cause, _LONGEST_CAUSE)}"
        log = f"\nThe run's folder has its log: {first.log}" if first.log and could_run else ""
        is_caveat = not first.was_retried and (could_run or not has_result)
        text = f"{first.status.capitalize()} in {count}{_among(alike, last)}{cause}{log}"
        yield Paragraph(text, "caveat" if is_caveat else "note")
    if others := sum(map(len, causes[_MOST_CAUSES:])):
        yield Paragraph(f"{counted(others, 'more attempt')} did not pass. `benchloom show --all` lists them.", "note")


def _of_the_kind(step: StepLines) -> Iterator[str]:
    measured = [line for line in step.lines if line.figures]
    for caveat in dict.fromkeys(caveat for line in measured for caveat in line.caveats):
        names = [line.of.case or line.of.place or line.series for line in measured if caveat in line.caveats]
        yield caveat if len(names) == len(measured) else f"{_some(names)}: {caveat}"


def _worse(step: StepLines, verdicts: Sequence[VerdictRow]) -> Iterator[str]:
    """A faster case may pay for it in memory or quality."""
    shown = {id(line.verdict) for line in step.lines}
    for rows in grouped((row for row in verdicts if row.regression and id(row) not in shown), lambda row: row.metric):
        cases = (f"{case_of(row)} (ratio {ratio(row.ratio) or 'unknown'})" for row in rows)
        yield f"{metric_name(rows[0].metric)} is worse than the baseline's for {_some(cases)}."


def _flags(attempts: list[Attempt]) -> Iterator[Paragraph]:
    for flag in sorted({flag for each in attempts for flag in each.flags}):
        meaning = FLAGS.get(flag, "The step's kind set this flag. Its manual says why.")
        flagged = [each for each in attempts if flag in each.flags]
        count = f" in {len(flagged):,} of {len(attempts):,} trials" * (len(flagged) < len(attempts))
        text = f"{flag}{count}{_among(flagged, attempts)}: {meaning}"
        yield Paragraph(text, "note" if flag in ONLY_NOTES else "caveat")


def _among(these: list[Attempt], attempts: list[Attempt]) -> str:
    """Name the cases and places of some attempts, unless they are all that the step has."""
    names, everyone = ({each.name for each in group} for group in (these, attempts))
    return "" if names == everyone else f" ({_some(names)})"


def _some(names: Iterable[str]) -> str:
    return some(names, _MOST_NAMED, "; ")
