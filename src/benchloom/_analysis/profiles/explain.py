"""Asks the view `_explanations` about the profiles of one run, or of two."""

from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from benchloom._analysis.profiles.cases import Pair, pairs_between, pairs_within, profiled_cases, reasons_for_none
from benchloom._analysis.profiles.rows import ExplainedPair, Explanation, Flame, ProfileRow, Totals
from benchloom._core.errors import InputError
from benchloom._store import run_paths
from benchloom._store.later_profiles import later_run, left_out
from benchloom._store.listing import warn
from benchloom._store.typed import fetch, fetch_map
from benchloom._store.views import open_runs

_SHARED = ("_profiled_trials", "_profile_samples", "_call_tree", "_call_changes", "_charges", "_profile_differences")
_RESULTS = ("_explanations", "_flames")
_SIDE = ("run_id", "timed_run_id", "case_key", "series")


def explain(run: Path, baseline: Path | None = None) -> Explanation:
    """Explain each case of `run` against the same case of `baseline`, or else against its step's baseline."""
    sides = [_with_later_run(each) for each in (run, baseline) if each]
    folders = [folder for side in sides for folder in side]
    if len(folders) == len(sides) and not has_profiles(run):
        return Explanation(reasons=left_out(run))
    with open_runs(folders, only=["runs", "_cases", "call_paths"]) as connection:
        ids = [[_run_id(connection, folder) for folder in side] for side in sides]
        cases, *baselines = (profiled_cases(connection, each) for each in ids)
        reasons = left_out(run) | reasons_for_none(connection, ids[0])
    command = " ".join(["benchloom explain", *(each[0] for each in reversed(ids))])
    pairs = pairs_between(baselines[0], cases) if baselines else pairs_within(cases)
    return Explanation(_explained(folders, pairs) if pairs else [], reasons, command)


def explain_if_readable(run: Path, baseline: Path | None = None) -> Explanation:
    """For an answer that stands without its profiles. Damaged ones cost it only a warning."""
    try:
        return explain(run, baseline)
    except (InputError, duckdb.Error) as error:
        warn(f"The profiles of run {run.name} are left out: {error}")
        return Explanation()


def has_profiles(run: Path) -> bool:
    return any(any(run_paths.table_files(folder, "call_paths")) for folder in _with_later_run(run))


def _with_later_run(run: Path) -> list[Path]:
    return [run, later] if (later := later_run(run)) else [run]


def _run_id(connection: DuckDBPyConnection, folder: Path) -> str:
    ids = fetch_map(connection, str, str, "select filename, run_id from stored.runs")
    if found := next((run_id for file, run_id in ids.items() if run_paths.run_of(file).samefile(folder)), None):
        return str(found)
    raise InputError(f"The run in {folder} is damaged. Restore its {run_paths.ROW}, or name another.")


def _explained(folders: list[Path], pairs: list[Pair]) -> list[ExplainedPair]:
    sides = {"profile_sides": [side for number, pair in enumerate(pairs) for side in _sides(number, pair)]}
    with open_runs(folders, only=_RESULTS, as_tables=[*_SHARED, *_RESULTS], variables=sides) as connection:
        return [
            ExplainedPair(
                pair,
                totals,
                fetch(connection, ProfileRow, "from _explanations where pair = ? order by position", number),
                fetch(connection, Flame, "from _flames where pair = ? order by clock, id", number),
            )
            for number, pair in enumerate(pairs)
            for totals in fetch(connection, Totals, "from _explanations where pair = ? limit 1", number)
        ]


def _sides(number: int, pair: Pair) -> list[dict[str, object]]:
    is_paired = pair.baseline is not None and pair.baseline.run_id == pair.case.run_id
    return [
        {"pair": number, "is_baseline": case is pair.baseline, "is_paired": is_paired}
        | {name: getattr(case, name) for name in _SIDE}
        for case in pair
        if case
    ]
