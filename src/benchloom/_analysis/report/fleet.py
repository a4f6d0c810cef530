"""Nodes against their peers: what `benchloom diagnose` finds, and a heat map."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from duckdb import DuckDBPyConnection

from benchloom._analysis.diagnosis.of_run import run_findings
from benchloom._analysis.report.charts import Chart
from benchloom._analysis.report.reading import grouped, pages, rows
from benchloom._analysis.report.words import joined, metric_name, quantity
from benchloom._core.errors import InputError

_MOST_PLACES, _PLACES_PER_VIEW, _MOST_CHECKS = 1000, 32, 36

# Peers are those of `diagnose`: the same hardware, and for a link between two GPUs, the same two.
# SuperBench's ranks can differ by design, so there a rank's peers are the same rank on other nodes.
_CELLS = f"""
    with readings as (
        select case_id, step, params, node, coalesce(device, '') as device, model, series, metric, better, value
        from (
            from _readings where kind != 'superbench'
            union all by name
            select *, device as model from summary where kind = 'superbench' and better is not null
        )
    ),
    compared as (
        select
            *,
            case when device != '' then 'Devices' when node like '%+%' then 'Pairs of nodes' else 'Nodes' end as map,
            (value / median(value) over peers - 1) * if(better = 'lower', -1, 1) as lead,
        from readings
        window peers as (partition by model, case_id, series, metric, if(series like 'peer/%', device, ''))
        qualify count(*) over peers > 1 and median(value) over peers > 0 and isfinite(lead)
    ),
    spots as (
        select
            map, node, device, count(*) over (partition by map) as places,
            row_number() over (partition by map order by min(lead), numbered(node), numbered(device)) as y,
        from compared group by map, node, device
    ),
    checks as (
        select
            map, case_id, series, metric, count(*) over (partition by map) as checks,
            row_number() over (partition by map order by min(lead), case_id, series, metric) as worst,
        from compared group by map, case_id, series, metric
    )
    select
        map, step, params, series, metric, unit, places, checks,
        list((y, node, device, value, round(100 * lead, 1)) order by y) as cells,
    from compared
    join spots using (map, node, device)
    join checks using (map, case_id, series, metric)
    join (select case_id, series, metric, min(unit) as unit from summary group by all) using (case_id, series, metric)
    join steps using (step)
    where y <= {_MOST_PLACES} and worst <= {_MOST_CHECKS}
    group by map, place, step, params, series, metric, unit, places, checks
    order by map, place, numbered(params), numbered(series), numbered(metric)
"""


def heat_maps(connection: DuckDBPyConnection) -> list[Chart]:
    return [_heat_map(checks) for checks in grouped(rows(connection, _CELLS), "map")]


def findings(connection: DuckDBPyConnection, run: Path) -> list[list[SimpleNamespace]]:
    """By node, the defective first. A step that ran on any one node says nothing about that node, and is left out."""
    unplaced = {
        row.step for row in rows(connection, "select step from trials group by step having count(placed_node) = 0")
    }
    try:
        found = [each for each in run_findings(run) if (each.check or "").partition("[")[0] not in unplaced]
    except InputError:  # There is nothing to compare.
        return []
    distinct = (SimpleNamespace(**each._asdict() | {"detail": each.sentence}) for each in dict.fromkeys(found))
    return grouped(sorted(distinct, key=lambda finding: finding.verdict), "verdict", "node")


def _heat_map(checks: list[SimpleNamespace]) -> Chart:
    first = checks[0]
    names = {y: joined(node, device) for check in checks for y, node, device, *_ in check.cells}
    notes = []
    if len(names) < first.places:
        notes.append(f"Shows the {len(names):,} furthest behind of {first.places:,}.")
    if len(checks) < first.checks:
        notes.append(f"Shows the {len(checks)} of {first.checks:,} metrics where one lags most.")
    columns = [_column(check) for check in checks]
    views = [
        {"name": page, "note": " ".join(notes), "rows": [names[y] for y in ys], **_grid(columns, ys)}
        for page, ys in pages(sorted(names), _PLACES_PER_VIEW, "rows")
    ]
    return Chart("heat", first.map, views)


def _column(check: SimpleNamespace) -> SimpleNamespace:
    return SimpleNamespace(
        heading={"where": joined(check.step, check.case, check.series), "metric": metric_name(check.metric)},
        values={y: quantity(value, check.unit, check.metric) for y, _, _, value, _ in check.cells},
        leads={y: lead for y, *_, lead in check.cells},
    )


def _grid(columns: list[SimpleNamespace], ys: Sequence[int]) -> dict[str, Any]:
    return {
        "columns": [column.heading for column in columns],
        "values": [[column.values.get(y) for column in columns] for y in ys],
        "leads": [[column.leads.get(y) for column in columns] for y in ys],
    }
