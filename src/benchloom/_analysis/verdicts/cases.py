"""What a run did with each of its cases: whether it passed, and with which settings and hardware."""

from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.stored import RunRow
from benchloom._core.case_key import CaseKey
from benchloom._core.errors import InputError
from benchloom._core.masking import masked
from benchloom._store.typed import JsonObject, fetch, fetch_map

_CASES = """
    with hardware as (select trial_id, list(device_name) as devices, list(node) as hosts from ranks group by trial_id),
    outcomes as (
        select
            run_id,
            case_key,
            -- An ok trial's config has what the cluster decided, and its inputs have been read.
            first(trial_id order by status != 'ok', repeat) as trial_id,
            list(status order by repeat) as statuses,
            first(error order by repeat) filter (status != 'ok') as error,
            bool_or('non-finite' in flags) as non_finite,
            list_sort(list_distinct(flatten(list(devices)))) as devices,
            list_sort(list_distinct(flatten(list(hosts)))) as hosts,
        from _last_trials left join hardware using (trial_id)
        where run_id = ?
        group by run_id, case_key
    )
    from outcomes
    join (select * exclude (baseline_key) from _cases) using (run_id, case_key)
    left join _pairs using (run_id, case_key)
    join (select trial_id, config, inputs, versions, details, git_commit, git_dirty from trials) using (trial_id)
    join (select trial_id, neutral_keys, output_neutral_keys, code_keys from _traits) using (trial_id)
    order by step, params, node, device
"""
_NODES = "select node, info from nodes where run_id = ? order by node"
CUT_SHORT = ("crashed", "cancelled")


class StoredCase(NamedTuple):
    case_key: CaseKey
    baseline_key: CaseKey | None
    case_id: str
    node: str | None
    device: str | None
    step: str
    kind: str
    params: JsonObject
    statuses: list[str]  # The status of each repeat's last attempt.
    error: str | None
    non_finite: bool
    devices: list[str]
    hosts: list[str]
    config: JsonObject
    inputs: JsonObject
    versions: JsonObject
    details: JsonObject
    git_commit: str | None
    git_dirty: bool | None
    neutral_keys: list[str]
    output_neutral_keys: list[str]
    code_keys: list[str]

    @property
    def passed(self) -> bool:
        return "ok" in self.statuses

    @property
    def failures(self) -> list[str]:
        return [status for status in self.statuses if status != "ok"]


class ComparedRun(NamedTuple):
    row: RunRow
    nodes: dict[str, JsonObject]  # Each one's system info.
    cases: dict[CaseKey, StoredCase]


def read_run(connection: DuckDBPyConnection, run_id: str) -> ComparedRun:
    if not (rows := fetch(connection, RunRow, "from runs where run_id = ?", run_id)):
        raise InputError(f"Run {run_id} is damaged. Restore its runs/run.parquet, or name another.")
    nodes = fetch_map(connection, str, JsonObject, _NODES, run_id)
    cases = {  # Earlier releases stored secrets.
        case.case_key: case._replace(params=masked(case.params), config=masked(case.config))
        for case in fetch(connection, StoredCase, _CASES, run_id)
    }
    return ComparedRun(rows[0], nodes, cases)
