"""A server's latency against its throughput."""

import json
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from duckdb import DuckDBPyConnection

from benchloom._analysis.report.axes import value_axis
from benchloom._analysis.report.charts import COLOURS, Chart
from benchloom._analysis.report.frontier import frontier
from benchloom._analysis.report.reading import grouped, pages, rows
from benchloom._analysis.report.words import joined, metric_name, quantity
from benchloom._analysis.serving import by_turn, causes, keeps_limits, load, search_stages
from benchloom._analysis.sorting import in_order
from benchloom._campaign.cases import describe_params
from benchloom._core.units import cost

_MOST_CASES = 100
_LOAD_KEYS = ("concurrency", "rate", "speed")
_DELAYS = [f"{name}_p{share}_seconds" for share in (99, 50) for name in ("ttft", "tpot", "latency")]
_CASES = "select serving_summary.*, place from serving_summary join steps using (step)"
_LIMITS = (
    "select step, min(config ->> 'limits') from trials group by step having count(distinct config -> 'limits') = 1"
)
_NOTE = (
    "A hollow point missed the limits for over 1% of its requests. A star is the highest load that kept them. "
    "A point is the mean over repeats, but a search shows the stages of its first repeat."
)


def serving(connection: DuckDBPyConnection) -> SimpleNamespace | None:
    """Each step with its charts and its cases, and the tables that explain them."""
    cases = sorted(rows(connection, _CASES), key=lambda row: in_order(row.place, row.case, row.node, row.device))
    if not cases:
        return None
    stages, limits = search_stages(connection), dict(connection.execute(_LIMITS).fetchall())
    steps = [_step(own, stages, json.loads(limits.get(own[0].step) or "{}")) for own in grouped(cases, "step")]
    return SimpleNamespace(
        steps=steps, tables=[table for table in (by_turn(connection), causes(connection)) if table.rows]
    )


def _step(cases: list[SimpleNamespace], stages: list[SimpleNamespace], limits: dict[str, Any]) -> SimpleNamespace:
    name = cases[0].step
    for case in cases:
        case.cost, case.is_best = cost(case.cost_per_million_tokens), False
    curves = _curves([case for case in cases if case.rate or case.speed or case.concurrency])
    for points in curves:
        for point in [point for point in points if keeps_limits(point.good_share)][-1:]:
            point.is_best = True
    trade = Chart("frontier", f"{name}: throughput against each user's speed", list(frontier(curves)))
    curves += _curves([stage for stage in stages if stage.step == name], is_search=True)
    views = [view for metric in _DELAYS for view in _views(curves, metric, limits.get(metric.partition("_")[0]))]
    charts = [chart for chart in (Chart("serving", name, views), trade) if chart.views]
    return SimpleNamespace(charts=charts, cases=cases[:_MOST_CASES], total=len(cases))


def _curves(loads: list[SimpleNamespace], *, is_search: bool = False) -> list[list[SimpleNamespace]]:
    """Join the loads that differ only in how heavy they are."""
    for each in loads:
        others = {key: value for key, value in json.loads(each.params).items() if key not in _LOAD_KEYS}
        style = "search" if is_search else "replay" if each.speed else "open loop" if each.rate else "closed loop"
        each.curve = joined(describe_params(others), each.node, each.device, style)
    ordered = sorted(loads, key=lambda each: in_order(each.curve, each.speed or each.rate or each.concurrency))
    return grouped(ordered, "curve")


def _views(curves: list[list[SimpleNamespace]], metric: str, limit: float | None) -> Iterator[dict[str, Any]]:
    """Without the server's token counts, throughput is in requests."""
    counts_tokens = all(point.tokens_per_second is not None for points in curves for point in points)
    speed = "tokens_per_second" if counts_tokens else "requests_per_second"
    drawable = [
        [point for point in points if None not in (vars(point)[metric], vars(point)[speed])] for points in curves
    ]
    for page, some in pages(list(filter(None, drawable)), COLOURS, "lines"):
        lines = [_line(points, speed, metric) for points in some]
        speeds, delays = ([value for line in lines for value in line[axis]] for axis in "xy")
        yield {
            "name": joined(metric_name(metric), page),
            "note": _NOTE,
            "lines": lines,
            "limit": limit and {"value": limit, "text": f"limit: {quantity(limit, 's')}"},
            "xaxis": value_axis(metric_name(speed), speeds, "", may_be_log=False),
            "yaxis": value_axis(metric_name(metric), [*delays, *filter(None, [limit])], "s", may_be_log=True),
        }


def _line(points: list[SimpleNamespace], speed: str, metric: str) -> dict[str, Any]:
    return {
        "name": points[0].curve,
        "x": [vars(point)[speed] for point in points],
        "y": [vars(point)[metric] for point in points],
        "loads": list(map(load, points)),
        "symbols": list(map(_symbol, points)),
        "hover": [
            [
                load(point),
                f"{metric_name(speed)}: {quantity(vars(point)[speed])}",
                f"{metric_name(metric)}: {quantity(vars(point)[metric], 's')}",
            ]
            for point in points
        ],
    }


def _symbol(point: SimpleNamespace) -> str:
    return (
        "star"
        if point.is_best
        else "circle"
        if point.good_share is None or keeps_limits(point.good_share)
        else "circle-open"
    )
