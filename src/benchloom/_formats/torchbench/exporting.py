"""Writes a run as TorchBench's `cpu` userbenchmark would."""

import json
import re
from collections import Counter
from datetime import UTC
from pathlib import Path
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._core.errors import InputError
from benchloom._formats.documents import write_document
from benchloom._formats.torchbench.keys import combined_key, names_a_case, parse_key, shifted

_CASES = """
    with times as (
        select trial_id, series, list(seconds order by iteration) as seconds
        from job_iterations
        where not warmup and trial_id in (select trial_id from trials where kind != 'torchbench')
        group by trial_id, series
    ),
    processes as (select trial_id, arg_min(pid, rank) as pid from ranks group by trial_id)
    select
        figure.step, figure.kind, figure.params, any_value(config), node, device, figure.series,
        value, flatten(list(coalesce(seconds, []) order by repeat)), arg_min(pid, repeat),
    from summary as figure
    join trials using (case_key)
    left join times on (times.trial_id, times.series) = (trials.trial_id, figure.series)
    left join processes on processes.trial_id = trials.trial_id
    where metric = 'median_seconds' and status = 'ok' and figure.kind not in ('pack', 'superbench')
    group by figure.step, figure.kind, figure.params, node, device, figure.series, value
    order by figure.step, figure.params, node, device, figure.series
"""
_IMPORTED = """
    with times as (
        select trial_id, list(coalesce(seconds, 'nan') order by rank, iteration) as seconds
        from iterations
        group by trial_id
    )
    select step, params, status, details -> 'reported', seconds
    from trials left join times using (trial_id)
    order by step, params
"""
_LONGEST_NAME = 60  # Characters, of up to four bytes, where a folder's name may have 255 bytes.


class _Case(NamedTuple):
    model: str
    test: str
    traits: list[str]  # What tells it from the other cases of its step.
    metrics: dict[str, Any]
    pid: int = 0


def write_torchbench(connection: DuckDBPyConnection, folder: Path, *, iter_metrics: bool) -> None:
    def wanted(metrics: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in metrics.items() if iter_metrics or not _is_per_iteration(key)}

    [(run_id, campaign, started_at)] = connection.execute("select run_id, campaign, started_at from runs").fetchall()
    imported = bool(connection.execute("from trials where kind = 'torchbench' limit 1").fetchone())
    cases, combined = _imported(connection) if imported else (_own_cases(connection), {})
    if not cases and not combined:
        raise InputError(f"Run {run_id} has no timed case that passed, so it has no latency to export.")
    head = {"name": campaign.removeprefix("torchbench-") if imported else "cpu", "environ": _environ(connection)}
    for name, case in zip(_folder_names(cases), cases, strict=True):
        write_document(folder / name / f"metrics-{case.pid}.json", head | {"metrics": wanted(case.metrics)})
        if not imported:
            combined |= {combined_key(name, metric): value for metric, value in case.metrics.items()}
    time = started_at.astimezone(UTC)
    write_document(folder / f"metrics-{time:%Y%m%d%H%M%S}.json", head | {"metrics": wanted(combined)})


def _is_per_iteration(key: str) -> bool:
    return key.endswith(("iter_latencies", "iter_throughputs"))


def _own_cases(connection: DuckDBPyConnection) -> list[_Case]:
    """Join each case's repeats as TorchBench joins instances: medians by their mean, and iterations end to end."""
    cases, steps = [], []
    for step, kind, params, config, *spot, latency, seconds, pid in connection.execute(_CASES).fetchall():
        axes, model = json.loads(params), json.loads(config).get("model")
        if names_a_case(step) or not isinstance(model, str):
            model = re.sub(r"-(eval|train)$", "", step)
        else:
            model = Path(model.removeprefix("preset:")).name
            axes.pop("model", None)
        metrics = {"latency": shifted(latency, 3), "iter_latencies": [shifted(each, 3) for each in seconds]}
        test = "train" if kind == "train" or (kind == "python" and step.endswith("-train")) else "eval"
        cases.append(_Case(model, test, [*_traits(axes), *filter(None, spot)], metrics, pid or 0))
        steps.append(step)
    sharing = Counter(name for name, _ in {(case[:2], step) for case, step in zip(cases, steps, strict=True)})
    return [
        case._replace(traits=[step, *case.traits]) if sharing[case[:2]] > 1 else case
        for case, step in zip(cases, steps, strict=True)
    ]


def _imported(connection: DuckDBPyConnection) -> tuple[list[_Case], dict[str, Any]]:
    """Return the cases that passed, and the combined entries with the spellings and errors that they came with."""
    cases, combined = [], dict[str, Any]()
    for step, params, status, reported, seconds in connection.execute(_IMPORTED).fetchall():
        entries = json.loads(reported)
        if seconds:
            entries[_list_key(step, entries)] = [shifted(each, 3) for each in seconds]
        combined |= entries
        if status == "ok" and names_a_case(step):
            model, _, test = step.rpartition("-")
            metrics = {parse_key(key, step).metric: value for key, value in entries.items()}
            cases.append(_Case(model, test, _traits(json.loads(params)), metrics))
    return cases, combined


def _list_key(step: str, entries: dict[str, Any]) -> str:
    """Return the key for a case's iterations, spelt like the key of its latency."""
    spelt = (re.subn(r"latenc(y|ies)$", "iter_latencies", key) for key in entries)
    return next((key for key, found in spelt if found), combined_key(step, "iter_latencies"))


def _traits(params: dict[str, Any]) -> list[str]:
    return [f"{axis}={value if isinstance(value, str) else json.dumps(value)}" for axis, value in params.items()]


def _folder_names(cases: list[_Case]) -> list[str]:
    """Name each case `MODEL-TEST` or `MODEL[TRAITS]-TEST`. Names that a file system could confuse get a number."""
    names, seen = [], Counter[str]()
    for case in cases:
        name = f"{case.model}[{','.join(case.traits)}]" if case.traits else case.model
        name = re.sub(r"^[.-]|[^\w.=,+\[\]-]+", "_", name)
        name = name if len(name.encode()) < 4 * _LONGEST_NAME else name[:_LONGEST_NAME]
        seen[key := f"{name}-{case.test}".casefold()] += 1
        names.append(f"{name}~{seen[key]}-{case.test}" if seen[key] > 1 else f"{name}-{case.test}")
    return names


def _environ(connection: DuckDBPyConnection) -> dict[str, Any]:
    query = "select kind, versions from trials order by status != 'ok', started_at limit 1"
    [(kind, text)] = connection.execute(query).fetchall()
    versions: dict[str, Any] = json.loads(text or "{}")
    if kind == "torchbench":
        return versions
    [(torch,)] = connection.execute("select min(info -> 'packages' ->> 'torch') from nodes").fetchall()
    return {"pytorch_git_version": versions.get("torch_commit"), "pytorch_version": versions.get("torch", torch)}
