"""Whether a finished run passes: its trials, its expected figures, and its verdicts."""

from typing import NamedTuple

from benchloom._analysis import expectations
from benchloom._analysis.verdicts.comparison import Comparison, Conclusion
from benchloom._runs.ending import note_strict_faults
from benchloom._runs.request import RunRequest
from benchloom._runs.run import Run
from benchloom._store import run_paths
from benchloom._store.baseline import baseline_of
from benchloom._store.files import write_text
from benchloom._store.writer import storing


class Judgement(NamedTuple):
    faults: list[str]  # Why the run does not pass.
    comparison: Comparison | None = None


def judged(request: RunRequest, run: Run, compare_to: str | None) -> Judgement:
    """A comparison, if one was asked for, is also written to the run's summaries."""
    judgement = _judged(request, run, compare_to)
    note_strict_faults(run.folder, judgement.faults if request.order.strict else [], run.comparisons)
    return judgement


def _judged(request: RunRequest, run: Run, compare_to: str | None) -> Judgement:
    strict = request.order.strict
    faults = run.faults()
    if request.plan.has_expectations:
        faults += expectations.faults(expectations.of_run(run.folder), strict=strict)
    if strict and compare_to and not request.baseline:
        return Judgement([*faults, f"{Conclusion.NOT_COMPARED}: there is no run {compare_to} yet."])
    if not (baseline_of(run.folder) or request.order.revisions or request.needs_verdict):
        return Judgement(faults)
    comparison = run.comparisons.primary
    with storing(run.folder):
        write_text(run.folder / run_paths.VERDICTS_TEXT, comparison.markdown())
    if not comparison.passes(strict=strict):
        faults.append(f"Against {comparison.baseline_name}: {comparison.headline}")
    return Judgement(faults, comparison)
