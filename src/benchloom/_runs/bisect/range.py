"""The commits that `bisect` is asked about, and the run that compares two of them."""

import os
from contextlib import AbstractContextManager, chdir
from dataclasses import dataclass, replace
from pathlib import Path

from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._campaign.repository import Commit, Repository
from benchloom._campaign.revisions import repository_of
from benchloom._campaign.source import read_source
from benchloom._runs.bisect.figure import plan_for
from benchloom._runs.origin import Order
from benchloom._runs.request import RunRequest, checked_request


@dataclass(frozen=True)
class Range:
    """What `bisect` is asked for. `commits` go from the good one to the bad one."""

    search_id: str  # A resume keeps it.
    order: Order
    commits: list[Commit]
    tags: list[str]
    ray: str | None
    results: Path

    def merged_into(self, place: int) -> "Range | None":
        """The other line of commits that ends in this one, if the range reaches it through a merged branch."""
        commits = repository_for(self.order).merged_line(*self.commits[place - 1 : place + 1])
        return replace(self, commits=commits) if commits else None

    def request(self, old: Commit, new: Commit, figure: VerdictRow | None = None) -> RunRequest:
        """The request that compares two commits, in the figure's case or else in all.

        It uses `repeats: auto`, whatever the campaign sets.
        """
        tags = [f"bisect={self.commits[0].hash[:10]}..{self.commits[-1].hash[:10]}", *self.tags]
        with _in_folder_of(self.order):
            settings = [*_automatic_repeats(self.order.campaign), *self.order.settings]
            options = settings, tags, self.ray, self.results, None, None
            request = checked_request(
                self.order.campaign, *options, revisions=[old.hash, new.hash], margin=self.order.margin
            )
        return replace(request, plan=plan_for(request.plan, figure)) if figure else request


def repository_for(order: Order) -> Repository:
    with _in_folder_of(order):
        return repository_of(read_source(order.campaign))


def _in_folder_of(order: Order) -> AbstractContextManager[None]:
    return chdir(order.folder if os.path.isdir(order.folder) else ".")


def _automatic_repeats(campaign: str) -> list[str]:
    steps = read_source(campaign).data.get("steps")
    entries = steps.items() if isinstance(steps, dict) else ()
    counted = (name for name, step in entries if isinstance(step, dict) and "repeats" in step)
    return ["repeats=auto", *(f"steps.{name}.repeats=null" for name in counted)]
