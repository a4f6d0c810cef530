"""Pairs cases up, and asks the `verdicts` view about them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection

from benchloom._analysis.verdicts.cases import CaseKey, ComparedRun, StoredCase, parsed, read_run
from benchloom._analysis.verdicts.comparison import Comparison
from benchloom._analysis.verdicts.coverage import unexercised
from benchloom._analysis.verdicts.environment import between_cases, between_runs
from benchloom._analysis.verdicts.rows import Lost, VerdictRow
from benchloom._analysis.verdicts.settings import changed_length, changed_settings
from benchloom._core.errors import InputError
from benchloom._core.masking import has_mark, masked
from benchloom._store import run_paths
from benchloom._store.baseline import baseline_of, noted_baseline
from benchloom._store.views import open_runs

DEFAULT_MARGIN = 0.02
_ROWS = f"""
    select {", ".join(VerdictRow._fields)} from verdicts
    order by step, params, node, length(device), device, try_cast(series as double), series, by_product, metric
"""
_VANISHED = """
    select pairs.case_id, pairs.node, pairs.device, series, metric
    from _pairs as pairs
    join _evidence as base on (base.run_id, base.case_id, base.node, base.device)
        is not distinct from (baseline_run_id, baseline_case_id, baseline_node, pairs.device)
    anti join _evidence as own on (own.run_id, own.case_id, own.node, own.device, own.series)
        is not distinct from (pairs.run_id, pairs.case_id, pairs.node, pairs.device, base.series)
        and (own.metric = base.metric
            or (own.speed_rank is not null and base.speed_rank is not null and not base.is_own))
    where changes is null and better is not null and not is_detail
        and (base.run_id, base.case_id, series) not in (select (run_id, case_id, unnest(optional_series)) from _traits)
    order by series, metric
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
    def chief(self) -> Comparison:
        """The comparison that a run ends with: against its baseline run if it has one, or else between its cases."""
        return (baseline_of(self._run) and self.with_baseline) or self.of_cases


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
    with _open([baseline, run]) as connection:
        old, new = (read_run(connection, each) for each in ids)
        margin = _set_margin(connection, margin, new)
        partners = [(case, _partner(case, old, new)) for case in old.cases.values() if case.passed]
        pairs = [(before, after) for before, after in partners if after and after.passed]
        _replace_pairs(connection, old, new, pairs)
        lost = [_lost(after or before, why) for before, after in partners if (why := _trouble(before, after))]
        lost += _vanished(connection, new)
        differences = between_runs(old, new, pairs)
        found = _rows(connection), lost, differences
        return Comparison(new.id, old.id, margin, *found, new.status, old.status, run_once=_run_once(new))


def within(run: Path, margin: float | None = None) -> Comparison:
    """Compare each case with its step's baseline. There are no rows if no case has a baseline."""
    with _open([run]) as connection:
        stored = read_run(connection, _run_id(run))
        margin = _set_margin(connection, margin, stored)
        pairs = [
            (base, case)
            for key, case in stored.cases.items()
            if (base := stored.cases.get(key._replace(case_id=case.baseline_case_id or "")))
            and set(case.failures) != {"unsupported"}
        ]
        unmatched = [
            _lost(case, f"its baseline: {_failure(base)}")
            for base, case in pairs
            if not base.passed and case is not base
        ]
        pairs = [(base, case) for base, case in pairs if base.passed]
        lost = [_lost(case, why) for base, case in pairs if (why := _trouble(base, case))]
        lost += _vanished(connection, stored) if stored.against else ()
        found = _rows(connection), lost, between_cases(pairs)
        return Comparison(
            stored.id,
            None,
            margin,
            *found,
            stored.status,
            None,
            stored.against,
            unmatched,
            _run_once(stored),
            unexercised(pairs),
        )


def _set_margin(connection: DuckDBPyConnection, given: float | None, run: ComparedRun) -> float:
    margin = next(each for each in (given, run.margin, DEFAULT_MARGIN) if each is not None)
    connection.execute("set variable margin = ?", [margin])
    return margin


def _run_once(run: ComparedRun) -> set[str]:
    return {case.step for case in run.cases.values() if case.traits["output_neutral_keys"]}


def _open(folders: list[Path]) -> DuckDBPyConnection:
    connection = open_runs(folders)
    connection.execute("create table evidence as from _evidence; create or replace view _evidence as from evidence")
    return connection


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
    key = case.key
    if key.node and len(baseline.nodes) == len(run.nodes) == 1:
        key = key._replace(node=next(iter(run.nodes)))
    if key not in run.cases and has_mark(case.params):  # Earlier releases made its id from the secret in its matrix.
        alike = (each for each in run.cases.values() if (each.step, each.params) == (case.step, case.params))
        return next((each for each in alike if each.key[1:] == key[1:]), None)
    return run.cases.get(key)


def _replace_pairs(
    connection: DuckDBPyConnection, old: ComparedRun, new: ComparedRun, pairs: list[tuple[StoredCase, StoredCase]]
) -> None:
    rows = [
        {
            "run_id": new.id,
            **after.key._asdict(),
            "baseline_run_id": old.id,
            "baseline_case_id": before.key.case_id,
            "baseline_node": before.key.node,
            "changes": "; ".join(changed_settings(before, after, old, new)) or None,
            "length_changes": "; ".join(changed_length(before, after)) or None,
        }
        for before, after in pairs
    ]
    names = (
        "run_id",
        *CaseKey._fields,
        "baseline_run_id",
        "baseline_case_id",
        "baseline_node",
        "changes",
        "length_changes",
    )
    connection.register("across_runs", pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(names, pa.string()))))
    connection.execute("create table chosen_pairs as select *, false as is_extra from across_runs")
    connection.execute("create or replace view _pairs as from chosen_pairs")


def _rows(connection: DuckDBPyConnection) -> list[VerdictRow]:
    place = VerdictRow._fields.index("baseline_params")
    return [
        VerdictRow(*row)._replace(params=masked(parsed(row[1])), baseline_params=masked(parsed(row[place])))
        for row in connection.execute(_ROWS).fetchall()
    ]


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


def _vanished(connection: DuckDBPyConnection, run: ComparedRun) -> Iterator[Lost]:
    """The cases that no longer report some figure. Otherwise, a missing figure could hide any drop."""
    names: dict[CaseKey, list[str]] = {}
    for case_id, node, device, series, metric in connection.execute(_VANISHED).fetchall():
        names.setdefault(CaseKey(case_id, node, device), []).append(f"{series}: {metric}" if series else metric)
    return (_lost(run.cases[key], f"no value for {', '.join(missing)}") for key, missing in names.items())


def _lost(case: StoredCase, reason: str) -> Lost:
    return Lost(case.key.case_id, case.step, case.params, case.key.node, case.key.device, reason)
