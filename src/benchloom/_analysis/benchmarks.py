"""The benchmarks of existing suites that gave no figure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.document import Paragraph
from benchloom._analysis.sorting import grouped
from benchloom._analysis.stored import Placed
from benchloom._analysis.words import shortened, some
from benchloom._core.case_key import CaseKey
from benchloom._core.units import counted
from benchloom._store.typed import fetch
from benchloom._store.views import open_runs

VIEWS = ("_benchmarks", "_cases", "runs")
_MOST_CAUSES, _MOST_NAMED, _LONGEST_CAUSE = 4, 3, 300
_OPENINGS = {"failed": "Failed", "skipped": "Skipped", "removed": "No longer in the suite"}
_OUTCOMES = """
    select
        _benchmarks.*, step, params, node, device,
        against is not null and case_key = baseline_key as is_old_revision,
    from _benchmarks join _cases using (run_id, case_key) join (select run_id, against from runs) using (run_id)
    order by step, series, params
"""


@dataclass(frozen=True)
class Outcome(Placed):
    run_id: str
    series: str
    status: str
    error: str | None
    is_old_revision: bool  # The baseline of `--against`, which need not be able to run a new benchmark.

    @property
    def cause(self) -> str:
        return shortened((self.error or "").strip().partition("\n")[0], _LONGEST_CAUSE)

    @property
    def worded(self) -> str:
        return f"{self.status}: {self.cause}" if self.cause else self.status


class OneSided(NamedTuple):
    """A benchmark that two cases cannot be compared in."""

    series: str
    reason: str
    is_lost: bool  # It ran on the baseline.


Outcomes = Mapping[str, Outcome]  # One case's, by series.


def read_outcomes(connection: DuckDBPyConnection) -> list[Outcome]:
    outcomes = fetch(connection, Outcome, _OUTCOMES)
    return [each for each in outcomes if not is_moot(each, outcomes)]


def is_moot(outcome: Outcome, outcomes: list[Outcome]) -> bool:
    """Whether it seems to stand for a benchmark with no figure, and the others show that it does not."""
    peers = (each for each in outcomes if (each.run_id, each.step) == (outcome.run_id, outcome.step))
    if outcome.status == "removed":  # Its source has only moved, as to a base class, if it still runs.
        return any(each.series.startswith((f"{outcome.series}(", f"{outcome.series}[")) for each in peers)
    if outcome.status == "ok" or not outcome.is_old_revision:
        return False
    # The working tree has no benchmark there. So it is a module of unit tests, which may import what is new.
    return not any(_overlap(each.series, outcome.series) for each in peers if not each.is_old_revision)


def by_case(outcomes: list[Outcome]) -> Mapping[tuple[str, CaseKey], Outcomes]:
    found: dict[tuple[str, CaseKey], dict[str, Outcome]] = defaultdict(dict)
    for each in outcomes:
        found[each.run_id, each.case_key][each.series] = each
    return found


def faults(run: Path) -> list[str]:
    """Why a run does not pass although its trials did."""
    with open_runs([run], only=VIEWS) as connection:
        outcomes = read_outcomes(connection)
    failed = dict.fromkeys(each.series for each in outcomes if each.status == "failed" and not each.is_old_revision)
    return [f"{counted(len(failed), 'benchmark')} failed: {some(failed, _MOST_NAMED)}."] if failed else []


def remarks(outcomes: list[Outcome]) -> Iterator[Paragraph]:
    """For one step. Those that ended alike share a sentence."""
    missing = sorted((each for each in outcomes if each.status != "ok"), key=lambda each: each.status != "failed")
    causes = grouped(missing, lambda each: (each.status, each.cause))
    for alike in causes[:_MOST_CAUSES]:
        first, cases = alike[0], {each.name for each in alike}
        is_everywhere = first.status == "removed" or cases == {each.name for each in outcomes}
        where = "" if is_everywhere else f" ({some(cases, _MOST_NAMED, '; ')})"
        names = some(dict.fromkeys(each.series for each in alike), _MOST_NAMED)
        text = f"{_OPENINGS[first.status]}{where}: {names}{first.cause and f': {first.cause}'}"
        yield Paragraph(text, "caveat" if first.status == "failed" else "note")
    if others := {each.series for alike in causes[_MOST_CAUSES:] for each in alike}:
        yield Paragraph(f"{counted(len(others), 'more benchmark')} gave no figure. See the view benchmarks.", "note")


def one_sided(baseline: Outcomes, own: Outcomes) -> Iterator[OneSided]:
    """A benchmark that both sides skip is no gap. A module that failed on one side is told through its benchmarks."""
    for series in sorted({*baseline, *own}):
        before, after = (_outcome_in(side, series) for side in (baseline, own))
        match [each and each.status for each in (before, after)]:
            case ["ok", "ok"]:
                pass
            case ["ok", _]:
                yield OneSided(series, f"only the baseline ran it, and here {_fate(after)}", is_lost=True)
            case [_, "ok"]:
                yield OneSided(series, f"only this side ran it, and on the baseline {_fate(before)}", is_lost=False)
            case ["removed", None]:
                yield OneSided(series, "only the baseline has it, as it was removed from the suite", is_lost=False)
            case ["failed", _] | [_, "failed"] if not _is_told(series, baseline, own):
                failure = after if after and after.status == "failed" else before
                yield OneSided(series, f"neither side ran it, and {_fate(failure)}", is_lost=False)


def _outcome_in(side: Outcomes, series: str) -> Outcome | None:
    """Its own, or else that of its module."""
    return side.get(series) or next((each for each in side.values() if _is_within(series, each.series)), None)


def _is_within(series: str, module: str) -> bool:
    return series.startswith((f"{module}.", f"{module}::", f"{module}/"))


def _overlap(one: str, other: str) -> bool:
    return one == other or _is_within(one, other) or _is_within(other, one)


def _is_told(module: str, *sides: Outcomes) -> bool:
    return any(_is_within(series, module) for side in sides for series in side)


def _fate(outcome: Outcome | None) -> str:
    if outcome is None:
        return "it is missing"
    return f"it {outcome.worded}" if outcome.status == "failed" else f"it was {outcome.worded}"
