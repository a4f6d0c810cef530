"""A search's measurements, each an ordinary run of two commits.

A resume repeats the search from its start. A tag leads each probe to the run that it had before, so the runs are the
only record of progress, and no kill can fall between a measurement and a note of it.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchloom._analysis.verdicts.compare import within
from benchloom._analysis.verdicts.comparison import Comparison
from benchloom._runs.bisect.range import Range
from benchloom._runs.progress import log
from benchloom._runs.request import Resumed, RunRequest
from benchloom._runs.run import Run
from benchloom._store.run_paths import run_of
from benchloom._store.typed import fetch
from benchloom._store.views import open_runs, run_folders

_TAG = "bisect_probe"
_STORED = (
    f"select tags ->> '{_TAG}' as probe, filename from stored.runs where starts_with(probe, ?) order by started_at"
)


class _StoredProbe(NamedTuple):
    probe: str
    filename: str


class Probes:
    def __init__(self, asked: Range) -> None:
        self._search_id = asked.search_id
        self._taken: Counter[str] = Counter()  # A search may compare the same two commits again, and needs new values.
        with open_runs(run_folders(asked.results), only=["runs"]) as connection:
            stored = fetch(connection, _StoredProbe, _STORED, asked.search_id)
        self._earlier = {each.probe: run_of(each.filename) for each in stored}

    def next_request(self, request: RunRequest) -> RunRequest:
        """The request as the search's next probe. It resumes the run that this probe had before, if there is one."""
        pair = "..".join(revision[:12] for revision in request.order.revisions)
        self._taken[pair] += 1
        name = f"{self._search_id} {pair} #{self._taken[pair]}"
        campaign = request.plan.campaign
        plan = replace(request.plan, campaign=campaign.model_copy(update={"tags": campaign.tags | {_TAG: name}}))
        resumed = _resumed(self._earlier.get(name), request)
        return replace(request, plan=plan, order=replace(request.order, is_probe=True), resumed=resumed)

    def compare(self, request: RunRequest, run: Callable[[RunRequest], Run]) -> Comparison:
        request = self.next_request(request)
        if request.resumed and _is_finished(request, found := within(request.resumed.folder)):
            log.info("Run %s has measured that already", found.run_id)
            return found
        return run(request).comparisons.of_cases


def _resumed(folder: Path | None, request: RunRequest) -> Resumed | None:
    if folder is None:
        return None
    (resumed := Resumed.load(folder)).check_unchanged(request.plan, request.inputs, "The bisection", "bisection")
    return resumed


def _is_finished(request: RunRequest, found: Comparison) -> bool:
    """A probe that could not tell goes on if `max_repeats` has been raised, and one that failed is tried again."""
    is_settled = bool(found.rows) and not any(map(request.is_unsettled, found.rows))
    return found.status in ("ok", "failed") and (is_settled or not any(step.cases for step in request.to_run().steps))
