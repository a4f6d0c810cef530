"""Finds the commit that made a figure worse, from noisy measurements. Commits are numbered from the good one, as 0.

A binary search only proposes a commit. To be named, it must be surely worse than its parent in fresh measurements,
while the commits before it and those after it are not. The same measurements show where a wrong call went wrong.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

_ATTEMPTS = 3


class Loss(NamedTuple):
    """How much worse one commit is than another, with its interval. It is on logs, so that losses add up."""

    estimate: float
    low: float
    high: float


Span = tuple[int, int]
# Measures the span's last commit against its first, until the loss is enough to go by or the repeats are used up.
# It gives None where that commit does not build or run.
Measure = Callable[[Span, Callable[[Loss], bool]], Loss | None]


class Finding(StrEnum):
    CULPRIT = "culprit"
    HIDDEN = "hidden"  # Among neighbours that do not build or run.
    SPREAD = "spread"
    UNSURE = "unsure"


@dataclass
class Search:
    """`whole` is the loss from the first commit to the `last`. `margin` is the largest that counts as none."""

    measure: Measure
    last: int
    whole: Loss
    margin: float
    broken: set[int] = field(default_factory=set)

    def run(self) -> tuple[Finding, dict[Span, Loss]]:
        """What it found, and the spans that are surely worse."""
        span = (0, self.last)
        for _ in range(_ATTEMPTS):
            step = before, after = self._narrow(span)
            parts = self._confirm((0, before), step, (after, self.last))
            if len(parts) > 1:
                return Finding.SPREAD, parts
            if step in parts:
                return Finding.CULPRIT if after == before + 1 else Finding.HIDDEN, parts
            span = next(iter(parts), span)
        return Finding.UNSURE, {}

    def _narrow(self, span: Span) -> Span:
        """A commit is bad if it has over half of the whole loss. Only broken ones are left inside the result."""
        (good, bad), half = span, self.whole.estimate / 2
        while untried := set(range(good + 1, bad)) - self.broken:
            middle = min((abs(2 * commit - good - bad), commit) for commit in untried)[1]
            loss = self.measure((0, middle), self._is_unlike_an_end)
            if loss is None:
                self.broken.add(middle)
            elif loss.estimate > half:
                bad = middle
            else:
                good = middle
        return good, bad

    def _is_unlike_an_end(self, loss: Loss) -> bool:
        """That is enough to go by, because a wrong call costs time and blames nobody."""
        return loss.low > 0 or loss.high < self.whole.estimate

    def _confirm(self, *spans: Span) -> dict[Span, Loss]:
        """Each is measured until it is surely worse, or surely has less than a third of the whole loss."""

        def is_enough(loss: Loss) -> bool:
            return self._is_worse(loss) or loss.high < self.whole.estimate / 3

        losses = {span: self.measure(span, is_enough) for span in spans if span[0] != span[1]}
        return {span: loss for span, loss in losses.items() if loss and self._is_worse(loss)}

    def _is_worse(self, loss: Loss) -> bool:
        return loss.low > 0 and loss.estimate > min(math.log1p(self.margin), self.whole.estimate / 2)


def is_known_well(whole: Loss) -> bool:
    """Whether a search can start from it. A loss is overstated at the moment when it first becomes sure."""
    return whole.low > whole.estimate / 2
