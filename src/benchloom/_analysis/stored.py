"""A run's own row, its figures and its attempts, which every part of its answer and its report starts from."""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from benchloom._analysis.words import case_name
from benchloom._core.case_key import CaseKey
from benchloom._core.units import interval, quantity
from benchloom._store.typed import JsonObject, fetch
from benchloom._store.views import open_runs

_RUN = """
    select
        *,
        (select count(*) from nodes) as nodes,
        (select list(distinct device_name) filter (device_name is not null) from ranks) as devices,
        (select count(distinct trial_id) from ranks anti join trials using (trial_id)) as unfinished,
        (select count(distinct (node, device)) > 1 from _cases where node is not null) as is_fleet,
        exists (from _pairs) as has_baselines,
        exists (from _loads) as has_servers,
    from runs
"""
_FIGURES = """
    select summary.*, coalesce(label, metric) as label, speed_rank, is_featured, purpose, priority
    from summary
    join (select * exclude (better) from _roles) using (run_id, case_id, series, metric)
    join _steps using (run_id, step)
    order by place, is_own desc, priority, metric
"""
_ATTEMPTS = """
    select
        step, params, case_key, placed_node as node, placed_device as device, repeat, attempt, status, log,
        coalesce(flags, []) as flags,
        trim(coalesce(error, '')) as error,
        trial_id not in (select trial_id from _last_trials) as was_retried,
        min(attempt) filter (status = 'ok') over (
            partition by case_key, repeat order by attempt rows between 1 following and unbounded following
        ) as passed_in,
    from trials
    order by was_retried, status in ('blocked', 'unsupported'), started_at, attempt, trial_id
"""


@dataclass(frozen=True)
class RunRow:
    run_id: str
    status: str
    campaign: str
    git_commit: str | None
    git_dirty: bool | None
    benchloom_version: str | None
    against: str | None
    margin: float | None


@dataclass(frozen=True)
class Run(RunRow):
    tags: JsonObject
    started_at: datetime | None
    ended_at: datetime | None
    nodes: int
    devices: list[str] | None
    unfinished: int  # The trials that had begun when the run stopped.
    is_fleet: bool
    has_baselines: bool
    has_servers: bool


@dataclass(frozen=True)
class Placed:
    """A row about one case, in one place if its step has an each-* placement."""

    step: str
    params: str | None
    case_key: CaseKey
    node: str | None
    device: str | None

    @property
    def axes(self) -> dict[str, Any]:
        return dict(json.loads(self.params or "{}"))

    @property
    def case(self) -> str:
        return case_name(self.params)

    @property
    def place(self) -> str:
        return " ".join(filter(None, [self.node, self.device]))

    @property
    def name(self) -> str:
        return f"{self.case} {self.place}".strip()


@dataclass(frozen=True)
class Amount(Placed):
    metric: str
    value: float
    unit: str | None

    @property
    def worded(self) -> str:
        return quantity(self.value, self.unit, self.metric)


@dataclass(frozen=True)
class Figure(Amount):
    """A row of `summary`, with what `_roles` says of it."""

    series: str
    better: str | None
    ci_low: float | None
    ci_high: float | None
    repeats: int
    label: str
    speed_rank: int | None
    is_featured: bool
    purpose: str
    priority: int | None

    @property
    def interval(self) -> str:
        return interval(self.value, self.ci_low, self.ci_high, self.unit, self.metric)

    @property
    def merit(self) -> float:
        """Higher is better."""
        return -self.value if self.better == "lower" else self.value


@dataclass(frozen=True)
class Lead(Amount):
    """A row of `_leads`."""

    nodes: list[str]
    series: str
    lead: float


@dataclass(frozen=True)
class Attempt(Placed):
    repeat: int
    attempt: int
    status: str
    flags: list[str]
    error: str
    log: str | None
    was_retried: bool
    passed_in: int | None  # The later attempt that passed.

    @property
    def cause(self) -> str:
        return self.error.partition("\n")[0]


def reading(run: Path) -> DuckDBPyConnection:
    return open_runs([run], as_tables=("trials", "summary", "_roles"))


def read_run(connection: DuckDBPyConnection) -> Run:
    return fetch(connection, Run, _RUN)[0]


def read_figures(connection: DuckDBPyConnection) -> list[Figure]:
    """By step, the most important first."""
    return fetch(connection, Figure, _FIGURES)


def read_attempts(connection: DuckDBPyConnection) -> list[Attempt]:
    """The attempts that count come first, and of those, the ones that ran."""
    return fetch(connection, Attempt, _ATTEMPTS)


def read_leads(connection: DuckDBPyConnection) -> list[Lead]:
    """The one that lags most comes first."""
    query = "from _leads join (select case_key, nodes from _cases) using (case_key) order by lead, case_key, series"
    return fetch(connection, Lead, query)
