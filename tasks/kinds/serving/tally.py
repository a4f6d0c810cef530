"""What a trial must know of a load in order to stop, to search and to check itself. Its figures come from SQL.

A rank must judge each request while the load runs, so `strain` repeats `meets_limits`. A test holds it to that view.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchloom._core.rows import Request
from benchloom.tasks.kinds.serving.config import Limits

_STALLS_IN_A_ROW = 3


class Answered(NamedTuple):
    due: float
    ttft: float
    latency: float
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    strain: float  # The largest of its delays, as a share of the limit for that.


@dataclass
class Tally:
    limits: Limits | None
    answered: list[Answered] = field(default_factory=list)
    errors: Counter[str] = field(default_factory=Counter)
    mismatches: Counter[str] = field(default_factory=Counter)
    totals: Counter[str] = field(default_factory=Counter)  # Of the answered requests, for the checks.
    misses: int = 0  # Requests that failed, broke a limit, or did not get the reply that they asked for.
    lag: float = 0  # The p99 of the client's own delay, in its slowest rank.
    fatal: str | None = None  # Why no further request is worth sending.
    _stalls: list[float] = field(default_factory=list)  # When each ended, since the last sound reply.

    @property
    def requests(self) -> int:
        return len(self.answered) + self.errors.total()

    @property
    def commonest_error(self) -> str:
        return self.errors.most_common(1)[0][0]

    def add(self, row: Request) -> None:
        if row.status != "ok":
            self._add_failure(row)
            return
        first = row.chunk_seconds[0] if row.chunk_seconds else row.ended_seconds
        ttft, latency = first - row.due_seconds, row.ended_seconds - row.due_seconds
        later_tokens = (row.output_tokens or 0) - (row.first_tokens or 0)
        delays = {"ttft": ttft, "latency": latency, "tpot": (latency - ttft) / later_tokens if later_tokens else 0}
        strain = max((delays[name] / limit for name, limit in self.limits or () if limit), default=0)
        self.misses += bool(row.mismatches) or strain > 1
        self.mismatches.update(row.mismatches)
        counts = row.input_tokens, row.output_tokens, row.cached_tokens
        self.answered.append(Answered(row.due_seconds, ttft, latency, *counts, strain))
        self.totals["short_outputs"] += row.output_tokens is not None and row.output_tokens < (
            row.asked_output_tokens or 0
        )
        self.totals["later_turns"] += (row.turn or 1) > 1
        self.totals["ideal_cached_tokens"] += row.ideal_cached_tokens or 0
        self.totals["asked_input_tokens"] += (row.input_tokens and row.asked_input_tokens) or 0
        self._stalls.clear()

    def plain(self) -> list[Any]:
        """As JSON can hold it, for `merged`."""
        return [self.answered, self.errors, self.mismatches, self.totals, self.misses, self.lag, self.fatal]

    def _add_failure(self, row: Request) -> None:
        self.misses += 1
        self.errors[row.error or row.status] += 1
        if row.status == "stalled" and row.due_seconds >= max(self._stalls, default=0):
            self._stalls.append(row.ended_seconds)
        if row.status == "unreachable" or row.http_status in (401, 403) or len(self._stalls) >= _STALLS_IN_A_ROW:
            self.fatal = self.fatal or row.error


def merged(ranks: Iterable[list[Any]]) -> Tally:
    whole = Tally(None)
    for answered, errors, mismatches, totals, misses, lag, fatal in ranks:
        whole.answered += [each if isinstance(each, Answered) else Answered(*each) for each in answered]
        whole.errors.update(errors)
        whole.mismatches.update(mismatches)
        whole.totals.update(totals)
        whole.misses, whole.lag, whole.fatal = whole.misses + misses, max(whole.lag, lag), whole.fatal or fatal
    return whole
