"""What a bisection gives back."""

from typing import NamedTuple

from benchloom._campaign.repository import Commit
from benchloom._core.errors import TrialsFailedError
from benchloom._core.tables import Table, escaped, markdown
from benchloom._runs.bisect.figure import interval


class Bisected(NamedTuple):
    table: Table  # A row for each commit that was tried, against the good one.
    sentence: str
    is_answered: bool
    has_loss: bool = True

    def traced_to(self, earlier: "Bisected", merge: Commit) -> "Bisected":
        """This search, whose culprit is a merge, with the search of the line that the merge joined."""
        if not earlier.has_loss:
            unsure = (
                "" if earlier.is_answered else f" It is a merge, which may have brought the loss. {earlier.sentence}"
            )
            return self._replace(sentence=self.sentence + unsure)
        rows = [*((*row[:-2], False, row[-1]) for row in self.table.rows), *earlier.table.rows]
        sentence = f"{earlier.sentence} The loss reached the good commit's branch with the merge {merge}."
        return Bisected(Table(self.table.columns, rows), sentence, earlier.is_answered)

    def readable(self) -> Table:
        rows = [
            (commit[:10], subject, result, "" if low is None else interval(ratio, low, high), repeats, "yes" * culprit)
            for commit, subject, result, ratio, low, high, repeats, culprit, _ in self.table.rows
        ]
        return Table(("commit", "subject", "result", "ratio (95% interval)", "repeats", "culprit"), rows)

    def markdown(self) -> str:
        return f"**{escaped(self.sentence)}**\n\n{markdown(self.readable())}"


class UnansweredError(TrialsFailedError):
    """Fails the flow run, and still carries what was measured."""

    def __init__(self, found: Bisected) -> None:
        super().__init__(found.sentence)
        self.found = found
