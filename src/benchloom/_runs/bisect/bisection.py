"""Each measurement of the search is an ordinary run of two commits."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from benchloom._analysis.bisection import Finding, Loss, Search, Span, is_known_well
from benchloom._analysis.verdicts.comparison import Comparison, Conclusion
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._core.errors import InputError
from benchloom._core.tables import Table
from benchloom._runs.bisect.figure import is_like, loss_of, name_of, plan_for, ratio_of
from benchloom._runs.bisect.outcome import Bisected
from benchloom._runs.bisect.range import Range
from benchloom._runs.progress import log
from benchloom._runs.request import RunRequest
from benchloom._runs.run import Run

_COLUMNS = ("commit", "subject", "result", "ratio", "ci_low", "ci_high", "repeats", "culprit", "run_id")


class Bisection:
    def __init__(self, asked: Range, run: Callable[[RunRequest], Run], figure: VerdictRow | None = None) -> None:
        """Unless a `figure` is given, the search follows the one that lost most."""
        self._given = figure
        self._asked, self._run, self._commits = asked, run, asked.commits
        self._ends = 0, len(asked.commits) - 1
        self._measured: dict[Span, tuple[VerdictRow | None, str | None]] = {}  # With the id of its run.

    def result(self) -> Bisected:
        ends = self._compare(self._asked.request(self._ends), self._ends, _needs_more_at_the_ends)
        rows = (row for row in ends.rows if not self._given or is_like(row, self._given))
        losses = {loss: row for row in rows if row.regression and (loss := loss_of(row))}
        if not losses:
            return self._without_a_loss(ends)
        figure = losses[whole := max(losses)]
        self._measured[self._ends] = figure, ends.run_id
        log.info("Following %s, whose ratio is %s", name_of(figure), ratio_of(figure))
        search = Search(
            lambda span, is_enough: self._measure(figure, span, is_enough), self._ends[1], whole, ends.margin
        )
        finding, spans = search.run()
        culprit = next(iter(spans))[1] if finding == Finding.CULPRIT else None
        table = self._table(culprit, lambda row: "bad" if _is_over(row, whole.estimate / 2) else "good")
        found = Bisected(table, self._sentence(finding, list(spans), figure), finding != Finding.UNSURE)
        return self._traced(found, culprit, figure) if culprit else found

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
            request = self._asked.request(span)
        except InputError as error:
            log.warning("Skipping %s: %s", self._commits[span[1]], error)
            self._measured[span] = None, None
            return None
        found = self._compare(replace(request, plan=plan_for(request.plan, figure)), span, is_unsettled)
        row = next((row for row in found.rows if is_like(row, figure) and loss_of(row)), None)
        if not row:
            log.warning("Skipping %s: %s", self._commits[span[1]], found.headline)
        self._measured[span] = row, found.run_id
        return loss_of(row) if row else None

    def _compare(self, request: RunRequest, span: Span, is_unsettled: Callable[[VerdictRow], bool]) -> Comparison:
        log.info("Measuring %s against %s", self._commits[span[1]], self._commits[span[0]])
        return self._run(replace(request, is_unsettled=is_unsettled)).comparisons.of_cases

    def _without_a_loss(self, ends: Comparison) -> Bisected:
        figures = [row for row in ends.rows if not row.by_product]
        self._measured[self._ends] = (
            max(figures, key=lambda row: loss_of(row) or (-math.inf,), default=None),
            ends.run_id,
        )
        is_absent = ends.conclusion == Conclusion.UNCHANGED
        lead = "There is no slowdown to find" if is_absent else "No search was made"
        sentence = f"{lead} between {self._commits[0]} and {self._commits[-1]}. {ends.headline}"
        return Bisected(self._table(None, lambda _: "good" if is_absent else "unsure"), sentence, is_absent, False)

    def _table(self, culprit: int | None, result: Callable[[VerdictRow], str]) -> Table:
        rows: list[tuple[Any, ...]] = [(*self._commits[0], "good", 1.0, None, None, None, False, None)]
        for (first, last), (row, run_id) in sorted(self._measured.items()):
            if first == 0:
                figures = (
                    (result(row), row.ratio, row.ci_low, row.ci_high, row.repeats) if row else ("skipped", *[None] * 4)
                )
                rows.append((*self._commits[last], *figures, last == culprit, run_id))
        return Table(_COLUMNS, rows)

    def _sentence(self, finding: Finding, spans: list[Span], figure: VerdictRow) -> str:
        whole = f"Over the whole range, the ratio of {name_of(figure)} is {ratio_of(figure)}."
        if finding == Finding.UNSURE:
            return f"Could not tell: no commit was confirmed against its parent. Raise max_repeats. {whole}"
        if finding == Finding.SPREAD:
            parts = "; ".join(f"{self._ratio(span)} at {self._commits_in(span)}" for span in spans)
            return f"The loss is spread over several commits, with ratios of {parts}. {whole}"
        [span] = spans
        if finding == Finding.HIDDEN:
            hidden = "of which only the last builds and runs"
            return (
                f"The culprit is among {self._commits_in(span)}, {hidden}. Their ratio is {self._ratio(span)}. {whole}"
            )
        return f"The culprit is {self._commits_in(span)}. Its ratio to its parent is {self._ratio(span)}. {whole}"

    def _commits_in(self, span: Span) -> str:
        first, *others = self._commits[span[0] + 1 : span[1] + 1]
        return f"the {len(others) + 1} commits from {first} to {others[-1]}" if others else str(first)

    def _ratio(self, span: Span) -> str:
        row = self._measured[span][0]
        assert row
        return ratio_of(row)


def _needs_more_at_the_ends(row: VerdictRow) -> bool:
    return not is_known_well(loss) if row.regression and (loss := loss_of(row)) else row.is_unsettled


def _is_over(row: VerdictRow, limit: float) -> bool:
    return bool((loss := loss_of(row)) and loss.estimate > limit)
