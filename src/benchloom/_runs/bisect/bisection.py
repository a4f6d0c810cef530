"""Takes the search through a range of real commits, and words what it found."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from benchloom._analysis.bisection import Finding, Loss, Search, Span, is_known_well
from benchloom._analysis.verdicts.comparison import Comparison, Conclusion
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._core.errors import InputError
from benchloom._runs.bisect.figure import is_like, loss_of, name_of, ratio_of
from benchloom._runs.bisect.outcome import Bisected, Culprit, Tried
from benchloom._runs.bisect.probes import Probes
from benchloom._runs.bisect.range import Range
from benchloom._runs.progress import log
from benchloom._runs.request import RunRequest
from benchloom._runs.run import Run


class _Measured(NamedTuple):
    row: VerdictRow | None = None  # None if the commit does not build or run.
    run_id: str | None = None


class Bisection:
    def __init__(self, asked: Range, run: Callable[[RunRequest], Run], figure: VerdictRow | None = None) -> None:
        """Unless a `figure` is given, the search follows the one that lost most."""
        self._given, self._probes = figure, Probes(asked)
        self._asked, self._run, self._commits = asked, run, asked.commits
        self._ends = 0, len(asked.commits) - 1
        self._measured: dict[Span, _Measured] = {}

    def result(self) -> Bisected:
        ends = self._compare(self._request(self._ends, self._given), self._ends, _needs_more_at_the_ends)
        rows = (row for row in ends.rows if not self._given or is_like(row, self._given))
        losses = {loss: row for row in rows if row.regression and (loss := loss_of(row))}
        if not losses:
            return self._without_a_loss(ends)
        figure = losses[whole := max(losses)]
        self._measured[self._ends] = _Measured(figure, ends.run_id)
        log.info("Following %s, whose ratio is %s", name_of(figure), ratio_of(figure))
        finding, spans = Search(partial(self._measure, figure), self._ends[1], whole, ends.margin).run()
        place = next(iter(spans))[1] if finding == Finding.CULPRIT else None
        tried = self._tried(place, lambda row: "bad" if _is_over(row, whole.estimate / 2) else "good")
        found = Bisected(tried, self._sentence(finding, list(spans), figure), finding != Finding.UNSURE)
        if place is None:
            return found
        span = place - 1, place
        culprit = Culprit(
            self._commits[place], self._commits[place - 1], self._row(span), str(self._measured[span].run_id)
        )
        return self._traced(found._replace(culprit=culprit), place, figure)

    def _traced(self, found: Bisected, merge: int, figure: VerdictRow) -> Bisected:
        """If the good end lies on a merged branch, the merge brings all that the main line did since. Search that."""
        if not (line := self._asked.merged_into(merge)):
            return found
        log.info("The loss came with the merge %s, so the search goes on before it", self._commits[merge])
        try:
            earlier = Bisection(line, self._run, figure).result()
        except InputError as error:
            log.warning("Skipping the commits before that merge: %s", error)
            return found._replace(sentence=f"{found.sentence} It is a merge, and what it merged could not be searched.")
        return found.traced_to(earlier, self._commits[merge])

    def _measure(self, figure: VerdictRow, span: Span, is_enough: Callable[[Loss], bool]) -> Loss | None:
        def is_unsettled(row: VerdictRow) -> bool:
            return is_like(row, figure) and not ((loss := loss_of(row)) and is_enough(loss))

        try:
            request = self._request(span, figure)
        except InputError as error:
            log.warning("Skipping %s: %s", self._commits[span[1]], error)
            self._measured[span] = _Measured()
            return None
        found = self._compare(request, span, is_unsettled)
        row = next((row for row in found.rows if is_like(row, figure) and loss_of(row)), None)
        if not row:
            log.warning("Skipping %s: %s", self._commits[span[1]], found.headline)
        self._measured[span] = _Measured(row, found.run_id)
        return loss_of(row) if row else None

    def _request(self, span: Span, figure: VerdictRow | None) -> RunRequest:
        return self._asked.request(self._commits[span[0]], self._commits[span[1]], figure)

    def _compare(self, request: RunRequest, span: Span, is_unsettled: Callable[[VerdictRow], bool]) -> Comparison:
        log.info("Measuring %s against %s", self._commits[span[1]], self._commits[span[0]])
        return self._probes.compare(replace(request, is_unsettled=is_unsettled), self._run)

    def _without_a_loss(self, ends: Comparison) -> Bisected:
        figures = [row for row in ends.rows if not row.by_product]
        worst = max(figures, key=lambda row: loss_of(row) or (-math.inf,), default=None)
        self._measured[self._ends] = _Measured(worst, ends.run_id)
        is_absent = ends.conclusion == Conclusion.UNCHANGED
        lead = "There is no slowdown to find" if is_absent else "No search was made"
        sentence = f"{lead} between {self._commits[0]} and {self._commits[-1]}. {ends.headline}"
        return Bisected(self._tried(None, lambda _: "good" if is_absent else "unsure"), sentence, is_absent, False)

    def _tried(self, culprit: int | None, result: Callable[[VerdictRow], str]) -> list[Tried]:
        def tried(place: int, row: VerdictRow | None, run_id: str | None) -> Tried:
            commit, subject = self._commits[place]
            if not row:
                return Tried(commit, subject, "skipped", run_id=run_id)
            figures = row.ratio, row.ci_low, row.ci_high, row.repeats
            return Tried(commit, subject, result(row), *figures, place == culprit, run_id)

        places = sorted(last for first, last in self._measured if first == 0)
        return [Tried(*self._commits[0], "good", 1.0), *(tried(each, *self._measured[0, each]) for each in places)]

    def _sentence(self, finding: Finding, spans: list[Span], figure: VerdictRow) -> str:
        whole = f"Over the whole range, the ratio of {name_of(figure)} is {ratio_of(figure)}."
        if finding == Finding.UNSURE:
            return f"Could not tell: no commit was confirmed against its parent. Raise max_repeats, and resume. {whole}"
        if finding == Finding.SPREAD:
            parts = "; ".join(f"{ratio_of(self._row(span))} at {self._commits_in(span)}" for span in spans)
            return f"The loss is spread over several commits, with ratios of {parts}. {whole}"
        [span] = spans
        commits, ratio = self._commits_in(span), ratio_of(self._row(span))
        if finding == Finding.HIDDEN:
            hidden = "of which only the last builds and runs"
            return f"The culprit is among {commits}, {hidden}. Their ratio is {ratio}. {whole}"
        return f"The culprit is {commits}. Its ratio to its parent is {ratio}. {whole}"

    def _commits_in(self, span: Span) -> str:
        first, *others = self._commits[span[0] + 1 : span[1] + 1]
        return f"the {len(others) + 1} commits from {first} to {others[-1]}" if others else str(first)

    def _row(self, span: Span) -> VerdictRow:
        row = self._measured[span].row
        assert row
        return row


def _needs_more_at_the_ends(row: VerdictRow) -> bool:
    return not is_known_well(loss) if row.regression and (loss := loss_of(row)) else row.is_unsettled


def _is_over(row: VerdictRow, limit: float) -> bool:
    return bool((loss := loss_of(row)) and loss.estimate > limit)
