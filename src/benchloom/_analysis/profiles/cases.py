"""Which cases of a run have profiles, and which of them are compared with each other."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.sorting import in_order
from benchloom._campaign.cases import describe_params
from benchloom._core.case_key import CaseKey
from benchloom._core.masking import masked
from benchloom._store.typed import JsonObject, fetch

# A case's own profiles come before those that were taken after its run.
_CASES = """
    with profiled as (
        select distinct run_id, case_key, series
        from call_paths join trials using (run_id, trial_id) where status = 'ok'
    )
    select *, ? as timed_run_id from profiled join _cases using (run_id, case_key)
    where run_id in ?
    qualify rank() over (partition by case_key order by run_id != timed_run_id) = 1
"""
_REASONS = """
    with faults as (
        select run_id, case_key, min(coalesce(details ->> 'no_profile', error)) as reason
        from trials
        where run_id in ?
            and ((details ->> 'no_profile') is not null or (status not in ('ok', 'cancelled') and run_id != ?))
        group by run_id, case_key
    )
    select _cases.case_key, reason
    from _cases join faults on faults.run_id = _cases.run_id and faults.case_key in (_cases.case_key, baseline_key)
    order by faults.case_key = _cases.case_key
"""


class ProfiledCase(NamedTuple):
    """One series of a case, in one place."""

    run_id: str  # Of its profiles.
    timed_run_id: str
    case_id: str
    case_key: CaseKey
    baseline_key: CaseKey | None
    step: str
    params: JsonObject
    node: str | None
    device: str | None
    series: str

    @property
    def is_profiled_later(self) -> bool:
        return self.run_id != self.timed_run_id

    @property
    def place(self) -> tuple[str | None, str | None, str]:
        return self.node, self.device, self.series

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.step, describe(self.params), *self.place]))


class Pair(NamedTuple):
    case: ProfiledCase
    baseline: ProfiledCase | None = None  # None for a single case.


class _Reason(NamedTuple):
    case_key: CaseKey
    reason: str | None


def describe(params: JsonObject) -> str:
    """With a commit's hash cut as a bisection's table cuts it."""
    return re.sub(r"(?<=revision=[0-9a-f]{10})[0-9a-f]{30}\b", "", describe_params(masked(params)))


def profiled_cases(connection: DuckDBPyConnection, run_ids: Sequence[str]) -> list[ProfiledCase]:
    """`run_ids` are those of a run, and then of the trials that profiled it afterwards."""
    cases = fetch(connection, ProfiledCase, _CASES, run_ids[0], run_ids)
    return sorted(cases, key=lambda case: in_order(case.step, case.params, *case.place))


def reasons_for_none(connection: DuckDBPyConnection, run_ids: Sequence[str]) -> dict[str, str]:
    """By case, what a trial of it or of its baseline said when it could not take its profile."""
    rows = fetch(connection, _Reason, _REASONS, run_ids, run_ids[0])
    return {key: "The profiler failed: " + reason.strip().partition("\n")[0] for key, reason in rows if reason}


def pairs_within(cases: Sequence[ProfiledCase]) -> list[Pair]:
    """Each case with its baseline. A case that is in no comparison stands alone."""
    known: dict[tuple[str | None, ...], ProfiledCase] = {(case.case_key, case.series): case for case in cases}
    rivals = (case for case in cases if case.baseline_key != case.case_key)
    pairs = [Pair(case, base) for case in rivals if (base := known.get((case.baseline_key, case.series)))]
    paired = {(case.case_key, case.series) for pair in pairs for case in pair if case}
    return pairs + [Pair(case) for key, case in known.items() if key not in paired]


def pairs_between(baselines: Sequence[ProfiledCase], cases: Sequence[ProfiledCase]) -> list[Pair]:
    """Each case with the same one of the other run. If each run has only one, as two traces do, they are the pair."""
    if len(baselines) == len(cases) == 1:
        return [Pair(cases[0], baselines[0])]
    # If each run has one node, their names may differ, as a CI runner's does each time.
    by_node = any(len({case.node for case in side} - {None}) > 1 for side in (baselines, cases))

    def key(case: ProfiledCase) -> tuple[str | None, ...]:
        return case.case_id, case.node if by_node else None, case.device, case.series

    known = {key(case): case for case in baselines}
    return [Pair(case, known[key(case)]) for case in cases if key(case) in known]
