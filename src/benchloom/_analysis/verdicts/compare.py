"""Pairs cases up, and asks the `verdicts` view about them."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from benchloom._analysis.benchmarks import by_case, one_sided, read_outcomes
from benchloom._analysis.profiles.causes import causes
from benchloom._analysis.profiles.explain import explain_if_readable, has_profiles
from benchloom._analysis.profiles.rows import Explanation
from benchloom._analysis.verdicts.cases import ComparedRun, StoredCase, read_run
from benchloom._analysis.verdicts.comparison import Comparison
from benchloom._analysis.verdicts.coverage import unexercised
from benchloom._analysis.verdicts.environment import Pairs, between_cases, between_runs
from benchloom._analysis.verdicts.rows import Lost, VerdictRow, case_of
from benchloom._analysis.verdicts.settings import changed_length, changed_settings
from benchloom._core.case_key import CaseKey, case_key
from benchloom._core.errors import InputError
from benchloom._core.masking import has_mark, masked
from benchloom._store import run_paths
from benchloom._store.baseline import baseline_of, noted_baseline
from benchloom._store.typed import fetch, fetch_map
from benchloom._store.views import open_runs

DEFAULT_MARGIN = 0.02
_VIEWS = ("runs", "nodes", "ranks", "_last_trials", "_pairs", "_verdicts", "_vanished", "_benchmarks")
_ROWS = """
    from _verdicts('{}')
    order by step, params, node, length(device), device, try_cast(series as double), series, by_product, metric
"""
_ACROSS_RUNS = """
    create table across_runs as
    select
        pair.*,
        _machine_shift(own.machine, base.machine) as machine_shift,
        struct_pack(own := own.machine.is_held_up, base := base.machine.is_held_up) as held_up,
        false as is_extra,
    from matched as pair
    left join _machines as own using (run_id, case_key)
    left join _machines as base on (base.run_id, base.case_key) = (baseline_run_id, baseline_key)
"""


class Comparisons:
    """A run's verdicts, each worked out once for its report, its flow and the terminal."""

    def __init__(self, run: Path, baseline: Path | None = None) -> None:
        self._run, self.given_baseline = run, baseline

    @property
    def baseline(self) -> Path | None:
        """The given run, or else the one that this run was told to compare itself with."""
        return self.given_baseline or noted_baseline(self._run)

    @cached_property
    def with_baseline(self) -> Comparison | None:
        return compare(baseline, self._run) if (baseline := self.baseline) else None

    @cached_property
    def of_cases(self) -> Comparison:
        return within(self._run)

    @property
    def primary(self) -> Comparison:
        """The comparison that a run ends with: against its baseline run if it has one, or else between its cases."""
        comparison = (baseline_of(self._run) and self.with_baseline) or self.of_cases
        return replace(comparison, causes=causes(comparison, self.explanation)) if comparison.is_gate else comparison

    @cached_property
    def explanation(self) -> Explanation:
        """What the profiles say: against the baseline run if both have some, or else within this run."""
        baseline = self.given_baseline or baseline_of(self._run)
        return explain_if_readable(self._run, baseline if baseline and has_profiles(baseline) else None)

    def forget_profiles(self) -> None:
        vars(self).pop("explanation", None)


def margin_of(text: str | float | None) -> float | None:
    """Parse a margin like 2% or 0.02 into a share."""
    if text is None:
        return None
    with suppress(ValueError):
        if 0 <= (share := float(str(text).removesuffix("%")) / (100 if str(text).endswith("%") else 1)) < 1:
            return share
    raise InputError(f"'{text}' is not a margin from 0 to below 100%. Write it like 2% or 0.02.")


def compare(baseline: Path, run: Path, margin: float | None = None) -> Comparison:
    """Each case of `run` against the same case of `baseline`. Both are run folders. The margin defaults to `run`'s."""
    ids = _run_id(baseline), _run_id(run)
    if ids[0] == ids[1]:
        raise InputError(f"Both names mean run {ids[0]}, and a run says nothing about itself. Name another.")
    with _open([baseline, run], "_machines", "_machine_shift") as connection:
        old, new = (read_run(connection, each) for each in ids)
        margin = _set_margin(connection, margin, new)
        partners = [(case, _partner(case, old, new)) for case in old.cases.values() if case.passed]
        pairs = [(before, after) for before, after in partners if after and after.passed]
        connection.register("matched", _as_table(pairs, old, new)).execute(_ACROSS_RUNS)
        lost = [_lost(after or before, why) for before, after in partners if (why := _trouble(before, after))]
        lost += _vanished(connection, "across_runs", new)
        gone, unmatched = _of_suites(connection, pairs, ids)
        found = _rows(connection, "across_runs"), lost + gone, between_runs(old, new, pairs)
        return Comparison(
            ids[1], ids[0], margin, *found, new.row.status, old.row.status, None, unmatched, _run_once(new)
        )


def within(run: Path, margin: float | None = None) -> Comparison:
    """Compare each case with its step's baseline. There are no rows if no case has a baseline."""
    with _open([run]) as connection:
        stored = read_run(connection, _run_id(run))
        margin = _set_margin(connection, margin, stored)
        pairs = [
            (stored.cases[case.baseline_key], case)
            for case in stored.cases.values()
            if case.baseline_key in stored.cases and set(case.failures) != {"unsupported"}
        ]
        unmatched = [_lost(case, f"its baseline: {_failure(base)}") for base, case in pairs if not base.passed]
        pairs = [(base, case) for base, case in pairs if base.passed]
        lost = [_lost(case, why) for base, case in pairs if (why := _trouble(base, case))]
        gone, others = _of_suites(connection, pairs, (stored.row.run_id,) * 2)
        if stored.row.against:
            lost += [*_vanished(connection, "_pairs", stored), *gone]
        unmatched += others if stored.row.against else gone + others
        found = _rows(connection, "_pairs"), lost, between_cases(pairs), stored.row.status
        doubts = unmatched, _run_once(stored), unexercised(pairs)
        return Comparison(stored.row.run_id, None, margin, *found, None, stored.row.against, *doubts)


def _set_margin(connection: DuckDBPyConnection, given: float | None, run: ComparedRun) -> float:
    margin = next(each for each in (given, run.row.margin, DEFAULT_MARGIN) if each is not None)
    connection.execute("set variable margin = ?", [margin])
    return margin


def _run_once(run: ComparedRun) -> set[str]:
    return {case.step for case in run.cases.values() if case.output_neutral_keys}


def _open(folders: list[Path], *views: str) -> DuckDBPyConnection:
    return open_runs(folders, only=[*_VIEWS, *views], as_tables=["_cases", "_trial_values", "_evidence"])


def _run_id(folder: Path) -> str:
    """Read the run's id from its files, because its folder may have been renamed."""
    try:
        return str(pq.ParquetFile(folder / run_paths.ROW).read(["run_id"])["run_id"][0])
    except FileNotFoundError:
        raise InputError(f"There is no run in {folder}. Give a folder under results/runs.") from None
    except (OSError, pa.ArrowException, LookupError):
        raise InputError(f"The run in {folder} is damaged. Restore its runs/run.parquet, or name another.") from None


def _partner(case: StoredCase, baseline: ComparedRun, run: ComparedRun) -> StoredCase | None:
    """The same case in `run`. If each run has one node, their names may differ, as a CI runner's does each time."""
    node = next(iter(run.nodes)) if case.node and len(baseline.nodes) == len(run.nodes) == 1 else case.node
    found = run.cases.get(case_key(case.case_id, node, case.device))
    if found is None and has_mark(case.params):  # Earlier releases made its id from the secret in its matrix.
        alike = (each for each in run.cases.values() if (each.step, each.params) == (case.step, case.params))
        return next((each for each in alike if (each.node, each.device) == (node, case.device)), None)
    return found


def _as_table(pairs: Pairs, old: ComparedRun, new: ComparedRun) -> pa.Table:
    columns = {
        "run_id": [new.row.run_id] * len(pairs),
        "case_key": [after.case_key for _, after in pairs],
        "baseline_run_id": [old.row.run_id] * len(pairs),
        "baseline_key": [before.case_key for before, _ in pairs],
        "changes": ["; ".join(changed_settings(*pair, old, new)) or None for pair in pairs],
        "length_changes": ["; ".join(changed_length(*pair)) or None for pair in pairs],
    }
    return pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()})


def _rows(connection: DuckDBPyConnection, pairs: str) -> list[VerdictRow]:
    rows = fetch(connection, VerdictRow, _ROWS.format(pairs))
    return [row._replace(params=masked(row.params), baseline_params=masked(row.baseline_params)) for row in rows]


def _trouble(before: StoredCase, after: StoredCase | None) -> str | None:
    """Why a case that passed before now fails the comparison, if it does.

    A case that already failed in some repeats counts only when it fails in all.
    """
    if after is None:
        return "missing"
    if not after.passed or (after.failures and not before.failures):
        return _failure(after)
    if after.non_finite and not before.non_finite:
        return "it reports NaN or infinity"
    return None


def _failure(case: StoredCase) -> str:
    error = (case.error or "").strip().partition("\n")[0]
    count = f"{' or '.join(dict.fromkeys(case.failures))} in {len(case.failures)} of {len(case.statuses)}"
    return f"{count}: {error}" if error else count


def _vanished(connection: DuckDBPyConnection, pairs: str, run: ComparedRun) -> list[Lost]:
    found = fetch_map(connection, CaseKey, str, f"from _vanished('{pairs}') order by case_key")
    return [_lost(run.cases[key], f"no value for {figures}") for key, figures in found.items()]


def _of_suites(connection: DuckDBPyConnection, pairs: Pairs, run_ids: tuple[str, str]) -> tuple[list[Lost], list[Lost]]:
    """The benchmarks that ran only on the baseline, and the others that cannot be compared."""
    outcomes, gone, others = by_case(read_outcomes(connection)), list[Lost](), list[Lost]()
    for before, after in (pair for pair in pairs if pair[1].passed and _choose_alike(*pair)):
        for each in one_sided(outcomes[run_ids[0], before.case_key], outcomes[run_ids[1], after.case_key]):
            (gone if each.is_lost else others).append(_lost(after, each.reason)._replace(benchmark=each.series))
    return gone, others


def _choose_alike(before: StoredCase, after: StoredCase) -> bool:
    """A matrix may share out the benchmarks among its cases. Then none is missing from a case that lacks it."""
    return all(before.params.get(key) == after.params.get(key) for key in ("suite", "select"))


def _lost(case: StoredCase, reason: str) -> Lost:
    return Lost(case.case_key, case.step, case_of(case), reason)
