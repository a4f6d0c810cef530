"""What a run did with each of its cases: whether it passed, and with which settings and hardware."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._core.errors import InputError
from benchloom._core.masking import masked

_CASES = """
    with hardware as (select trial_id, list(device_name) as devices, list(node) as hosts from ranks group by trial_id),
    traits as (select trial_id, to_json(_traits) as traits from _traits)
    select
        case_id, placed_node, placed_device, min(baseline_case_id), min(step), min(kind), min(params),
        -- An ok trial's config has what the cluster decided, and its inputs have been read.
        first({'config': config, 'inputs': inputs, 'versions': versions, 'details': details, 'traits': traits,
            'version': json_object('git_commit', git_commit, 'git_dirty', git_dirty)}
            order by status != 'ok', repeat),
        list(status order by repeat),
        first(error order by repeat) filter (status != 'ok'),
        bool_or(list_contains(flags, 'non-finite')),
        list_sort(list_distinct(flatten(list(devices)))),
        list_sort(list_distinct(flatten(list(hosts)))),
    from _last_trials left join hardware using (trial_id) join traits using (trial_id)
    where run_id = ?
    group by case_id, placed_node, placed_device
    order by min(step), min(params), placed_node, placed_device
"""
CUT_SHORT = ("crashed", "cancelled")


class CaseKey(NamedTuple):
    case_id: str
    node: str | None
    device: str | None


@dataclass(frozen=True)
class StoredCase:
    key: CaseKey
    baseline_case_id: str | None
    step: str
    kind: str
    params: dict[str, Any]
    statuses: list[str]  # The status of each repeat's last attempt.
    error: str | None
    non_finite: bool
    devices: list[str]
    hosts: list[str]
    config: dict[str, Any]
    inputs: dict[str, Any]
    versions: dict[str, Any]
    details: dict[str, Any]
    traits: dict[str, Any]
    version: dict[str, Any]

    @property
    def passed(self) -> bool:
        return "ok" in self.statuses

    @property
    def failures(self) -> list[str]:
        return [status for status in self.statuses if status != "ok"]


@dataclass(frozen=True)
class ComparedRun:
    id: str
    status: str
    facts: dict[str, Any]
    nodes: dict[str, dict[str, Any]]  # Each one's system info.
    cases: dict[CaseKey, StoredCase]
    against: str | None
    margin: float | None


def read_run(connection: DuckDBPyConnection, run_id: str) -> ComparedRun:
    query = (
        "select status, campaign, git_commit, git_dirty, benchloom_version, against, margin from runs where run_id = ?"
    )
    if not (row := connection.execute(query, [run_id]).fetchone()):
        raise InputError(f"Run {run_id} is damaged. Restore its runs/run.parquet, or name another.")
    status, campaign, commit, dirty, version, against, margin = row
    nodes = connection.execute("select node, info from nodes where run_id = ? order by node", [run_id]).fetchall()
    cases = [_case(*row) for row in connection.execute(_CASES, [run_id]).fetchall()]
    facts = {
        "campaign": campaign,
        "cut short": status if status in CUT_SHORT else None,
        "commit": describe_version(commit, dirty),
        "benchloom": version,
    }
    infos = {node: parsed(info) for node, info in nodes}
    return ComparedRun(run_id, status, facts, infos, {case.key: case for case in cases}, against, margin)


def describe_version(git_commit: str | None, git_dirty: bool | None) -> str | None:
    return f"{git_commit} with uncommitted changes" if git_dirty else git_commit


def parsed(text: str | None) -> dict[str, Any]:
    return json.loads(text or "null") or {}


def _case(case_id: str, node: str | None, device: str | None, *row: Any) -> StoredCase:
    baseline, step, kind, params, stored, *outcome = row
    objects: dict[str, Any] = {name: parsed(text) for name, text in stored.items()}
    objects["config"] = masked(objects["config"])  # Earlier releases stored secrets.
    key, params = CaseKey(case_id, node, device), masked(parsed(params))
    return StoredCase(key, baseline, step, kind, params, *outcome, **objects)
