"""What a bisection gives back."""

from collections.abc import Sequence
from typing import NamedTuple

from benchloom._analysis.document import Block, Paragraph
from benchloom._analysis.markdown import markdown
from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._campaign.repository import Commit
from benchloom._core.errors import TrialsFailedError
from benchloom._core.tables import Table
from benchloom._runs.bisect.figure import interval


class Tried(NamedTuple):
    """A commit that was measured against the good one."""

    commit: str
    subject: str
    result: str
    ratio: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    repeats: int | None = None
    culprit: bool = False
    run_id: str | None = None

    def readable(self) -> tuple[str | int | None, ...]:
        ratio = "" if self.ci_low is None else interval(self.ratio, self.ci_low, self.ci_high)
        return self.commit[:10], self.subject, self.result, ratio, self.repeats, "yes" * self.culprit


class Culprit(NamedTuple):
    """`Range.request(parent, commit, figure)` measures it again."""

    commit: Commit
    parent: Commit
    figure: VerdictRow  # Against the parent.
    run_id: str  # Of the run that measured that.


class Bisected(NamedTuple):
    tried: list[Tried]
    sentence: str
    is_answered: bool
    has_loss: bool = True
    culprit: Culprit | None = None
    causes: Sequence[Block] = ()  # What the profiles of the culprit and its parent say.

    @property
    def table(self) -> Table:
        return Table(Tried._fields, list(self.tried))

    def traced_to(self, earlier: "Bisected", merge: Commit) -> "Bisected":
        """This search, whose culprit is a merge, with the search of the line that the merge joined."""
        if not earlier.has_loss:
            unsure = (
                "" if earlier.is_answered else f" It is a merge, which may have brought the loss. {earlier.sentence}"
            )
            return self._replace(sentence=self.sentence + unsure)
        tried = [*(each._replace(culprit=False) for each in self.tried), *earlier.tried]
        sentence = f"{earlier.sentence} The loss reached the good commit's branch with the merge {merge}."
        return earlier._replace(tried=tried, sentence=sentence)

    def readable(self) -> Table:
        rows = [each.readable() for each in self.tried]
        return Table(("commit", "subject", "result", "ratio (95% sequential)", "repeats", "culprit"), rows)

    def markdown(self) -> str:
        return markdown([Paragraph(self.sentence, "headline"), self.readable(), *self.causes])


class UnansweredError(TrialsFailedError):
    """Fails the flow run, and still carries what was measured."""

    def __init__(self, found: Bisected) -> None:
        super().__init__(found.sentence)
        self.found = found
