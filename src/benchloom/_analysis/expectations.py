"""How a run's figures stand to the bounds of `expect`, in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection

from benchloom._analysis.stored import Placed
from benchloom._core.tables import Table
from benchloom._core.units import DIGITS, quantity
from benchloom._store.typed import fetch, fetch_column
from benchloom._store.views import open_runs

MET, MISSED, NOT_JUDGED = "met", "missed", "not judged"
VIEWS = ("expectations", "ranks")
_MOST_NAMED = 3
_ROWS = """
    with hosts as (
        select case_id, string_agg(distinct node, ', ' order by node) as ran_on
        from ranks join trials using (trial_id) where status = 'ok' and placed_node is null group by case_id
    ),
    given as (
        select case_id, list(distinct metric order by metric) as metrics, list(distinct series order by series) as names
        from summary group by case_id
    )
    select
        outcome, step, params, case_key, coalesce(node, ran_on) as node, device, series, metric, unit, value, min, max,
        reason || case
            when reason not like '%no such figure' then ''
            when metric in metrics then '. Its series are: ' || array_to_string(names[:30], ', ')
            else '. It gave: ' || coalesce(array_to_string(metrics[:30], ', '), 'none')
        end as reason,
    from expectations left join hosts using (case_id) left join given using (case_id)
    order by outcome = 'met', outcome, step, params, metric, try_cast(series as double), series, node, device
"""


@dataclass(frozen=True)
class Expectation(Placed):
    """Without an each-* placement, its `node` lists those that its trials ran on."""

    outcome: str
    series: str | None
    metric: str
    unit: str | None
    value: float | None
    min: float | None
    max: float | None
    reason: str | None

    @property
    def figure(self) -> str:
        return f"{self.series}: {self.metric}" if self.series else self.metric

    @property
    def detail(self) -> str:
        """Why it was not met, with as many digits as it takes to tell the figure from its bound."""
        if self.value is None:
            return self.reason or ""
        side, bound = ("least", self.min) if self.min is not None and self.value < self.min else ("most", self.max)
        for digits in range(DIGITS, 18):
            value, limit = (quantity(each, self.unit, self.metric, digits) for each in (self.value, bound))
            if value != limit:
                break
        return f"it is {value}, and at {side} {limit} is expected"

    def __str__(self) -> str:
        return f"{self.step}{f' on {self.name}' if self.name else ''}, {self.figure}: {self.detail}"


def expectations(connection: DuckDBPyConnection) -> list[Expectation]:
    """Those of the connection's one run. The missed come first."""
    has_any = fetch_column(connection, str, "select step from trials where (config ->> 'expect') != '{}' limit 1")
    return fetch(connection, Expectation, _ROWS) if has_any else []


def of_run(run: Path) -> list[Expectation]:
    with open_runs([run], only=VIEWS) as connection:
        return expectations(connection)


def as_table(found: Sequence[Expectation], most: int | None = None) -> Table:
    """Make a row for each that was not met, up to `most`, and count the others."""
    rows = [(each.outcome, each.step, each.name, each.figure, each.detail) for each in found if each.outcome != MET]
    met = len(found) - len(rows)
    if most is not None and len(rows) > most:
        rows[most:] = [("not met", "", "", "", f"{len(rows) - most:,} more, which `benchloom show --all` lists")]
    if met:
        rows.append((MET, "", "", "", f"{met} of {len(found)}"))
    return Table(["expect", "step", "case", "figure", "detail"], rows, grouped=True, compact=True)


def faults(found: Sequence[Expectation], *, strict: bool) -> list[str]:
    """Why the run does not pass, if so."""
    lines = []
    for outcome in (MISSED, NOT_JUDGED) if strict else (MISSED,):
        if these := [each for each in found if each.outcome == outcome]:
            more = f"; and {len(these) - _MOST_NAMED} more" if len(these) > _MOST_NAMED else ""
            lines.append(f"{len(these)} expectation(s) {outcome}: {'; '.join(map(str, these[:_MOST_NAMED]))}{more}.")
    return lines
