"""The commits that `bisect` is asked about, and the run that compares two of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchloom._analysis.bisection import Span
from benchloom._campaign.repository import Commit
from benchloom._campaign.revisions import repository_of
from benchloom._campaign.source import read_source
from benchloom._runs.request import RunRequest, checked_request

_HANDED_OVER: ContextVar["Range | None"] = ContextVar("range", default=None)


@dataclass(frozen=True)
class Range:
    """What `bisect` is asked for. `commits` go from the good one to the bad one."""

    campaign: str
    commits: list[Commit]
    settings: list[str]
    tags: list[str]
    ray: str | None
    results: Path
    margin: float | None

    @classmethod
    def checked(cls, campaign: str, good: str, bad: str, *options: Any) -> "Range":
        """Make the range, and check that both its ends can be planned and built."""
        asked = cls(campaign, repository_of(read_source(campaign)).history(good, bad), *options)
        asked.request((0, len(asked.commits) - 1))
        return asked

    def merged_into(self, place: int) -> "Range | None":
        """The other line of commits that ends in this one, if the range reaches it through a merged branch."""
        commits = repository_of(read_source(self.campaign)).merged_line(*self.commits[place - 1 : place + 1])
        return replace(self, commits=commits) if commits else None

    @contextmanager
    def handed_over(self) -> Iterator[None]:
        """Give the range to the flow that the block calls, whose parameters can then go without their secrets."""
        token = _HANDED_OVER.set(self)
        try:
            yield
        finally:
            _HANDED_OVER.reset(token)

    @staticmethod
    def received() -> "Range | None":
        return _HANDED_OVER.get()

    def request(self, span: Span) -> RunRequest:
        """The request that compares the span's two commits. It uses `repeats: auto`, whatever the campaign sets."""
        steps = read_source(self.campaign).data.get("steps")
        counted = (
            [name for name, step in steps.items() if isinstance(step, dict) and "repeats" in step]
            if isinstance(steps, dict)
            else []
        )
        settings = ["repeats=auto", *(f"steps.{name}.repeats=null" for name in counted), *self.settings]
        tags = [f"bisect={self.commits[0].hash[:10]}..{self.commits[-1].hash[:10]}", *self.tags]
        revisions = [self.commits[each].hash for each in span]
        options = self.ray, self.results, None, None
        return checked_request(self.campaign, settings, tags, *options, revisions=revisions, margin=self.margin)
