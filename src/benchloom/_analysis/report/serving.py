"""A server's latency against its throughput, and its throughput against the speed that each user sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from benchloom._analysis.document import Block, Chart, Paragraph
from benchloom._analysis.report.charts import View, pages, value_axis
from benchloom._analysis.serving import Point, Stage, keeps_limits, search_stages
from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.words import case_name, joined, metric_name
from benchloom._core.case_key import CaseKey
from benchloom._core.units import interval, quantity
from benchloom._store.typed import JsonObject, fetch, fetch_map

_MOST_LABELLED = 3  # With more lines than this, only a star says its load.
_DELAYS = [f"{name}_p{share}_seconds" for share in (99, 50) for name in ("ttft", "tpot", "latency")]
_ABOUT = (
    "More load raises throughput until the server is full, and from then on it only adds waiting. "
    "TTFT is the time to the first token, and TPOT the time for each further one."
)
_NOTE = (
    "A hollow point missed the limits for over 1% of its requests. A star is the highest load that kept them. "
    "A point is the mean over repeats, but a search shows the stages of its first repeat."
)
_FRONTIER_NOTE = (
    "Further up and to the right is better. A user's speed is the inverse of the median time per output token, so it "
    "leaves the wait for the first token out. Bars are 95% intervals over repeats."
)
_STEPS = """
    select step, if(count(distinct config -> 'limits') = 1, min(config ->> 'limits'), null) as limits
    from trials join _steps using (run_id, step) semi join _loads using (case_key) group by step, place order by place
"""
_CASES = """
    select
        *,
        [tokens_per_user_second, tokens_per_user_second_low, tokens_per_user_second_high] as per_user,
        [tokens_per_gpu_second, tokens_per_gpu_second_low, tokens_per_gpu_second_high] as per_gpu,
        [tokens_per_second, tokens_per_second_low, tokens_per_second_high] as in_all,
    from serving_summary where coalesce(rate, speed, concurrency) is not null
"""

_Range = list[float | None]  # Tokens per second, and the ends of their interval.


@dataclass(frozen=True)
class _Case(Point):
    per_user: _Range
    per_gpu: _Range
    in_all: _Range


class _Curve(NamedTuple):
    """The loads of one set-up, from the lightest on."""

    name: str
    points: Sequence[Point]
    best: Point | None


def serving(connection: DuckDBPyConnection) -> Iterator[Block]:
    points: list[Point] = [*fetch(connection, _Case, _CASES), *search_stages(connection)]
    set_ups = fetch_map(connection, CaseKey, str, "select case_key, set_up from _loads")
    if points:
        yield Paragraph(_ABOUT, "aside")
    for step, limits in fetch_map(connection, str, JsonObject, _STEPS).items():
        curves = list(_curves([point for point in points if point.step == step], set_ups))
        if views := [view for metric in _DELAYS for view in _delays(curves, metric, limits.get(metric.split("_")[0]))]:
            yield Chart("serving", step, views)
        if views := list(_frontier(curves)):
            yield Chart("serving", f"{step}: throughput against each user's speed", views)


def _curves(points: list[Point], set_ups: dict[CaseKey, str]) -> Iterator[_Curve]:
    def name(point: Point) -> str:
        loop = "replay" if point.speed else "open loop" if point.rate else "closed loop"
        return joined(case_name(set_ups[point.case_key]), point.place, "search" if isinstance(point, Stage) else loop)

    for own in grouped(sorted(points, key=lambda point: in_order(name(point), point.weight)), name):
        kept = [each for each in own if (each.is_best if isinstance(each, Stage) else keeps_limits(each.good_share))]
        yield _Curve(name(own[0]), own, kept[-1] if kept else None)


def _delays(curves: list[_Curve], metric: str, limit: float | None) -> Iterator[View]:
    """Without the server's token counts, throughput is in requests."""
    counts_tokens = all(point.tokens_per_second is not None for curve in curves for point in curve.points)
    speed = "tokens_per_second" if counts_tokens else "requests_per_second"
    both, lines = attrgetter(speed, metric), []
    for curve in curves:
        if points := [point for point in curve.points if None not in both(point)]:
            xs, ys = zip(*map(both, points), strict=True)
            tips = [
                [f"{metric_name(speed)}: {quantity(x)}", f"{metric_name(metric)}: {quantity(y, 's')}"]
                for x, y in zip(xs, ys, strict=True)
            ]
            lines.append(_line(curve._replace(points=points), tips, len(curves)) | {"x": xs, "y": ys})
    for page, some in pages(lines):
        speeds, delays = ([value for line in some for value in line[axis]] for axis in "xy")
        yield {
            "name": joined(metric_name(metric), page),
            "note": _NOTE,
            "lines": some,
            "limit": limit and {"value": limit, "text": f"limit: {quantity(limit, 's')}"},
            "xaxis": value_axis(metric_name(speed), speeds, "", may_be_log=False),
            "yaxis": value_axis(metric_name(metric), [*delays, *filter(None, [limit])], "s", may_be_log=True),
        }


def _frontier(curves: list[_Curve]) -> Iterator[View]:
    """A lone point shows no trade, and gets no chart."""
    drawable = [
        [each for each in own.points if isinstance(each, _Case) and each.in_all[0] and each.per_user[0]]
        for own in curves
    ]
    knows_gpus, lines = all(each.per_gpu[0] for cases in drawable for each in cases), []
    titles = {
        "x": "Tokens per second and user",
        "y": f"Tokens per second {'and GPU' if knows_gpus else 'of the server'}",
    }
    for curve, cases in zip(curves, drawable, strict=True):
        if cases:
            xs, ys = [each.per_user for each in cases], [each.per_gpu if knows_gpus else each.in_all for each in cases]
            tips = [[_worded(titles["x"], x), _worded(titles["y"], y)] for x, y in zip(xs, ys, strict=True)]
            lines.append(_line(curve._replace(points=cases), tips, len(curves)) | _ranges("x", xs) | _ranges("y", ys))
    for page, some in pages(lines if sum(map(len, drawable)) > 1 else []):
        view = {"name": joined("Frontier", page), "note": f"{_FRONTIER_NOTE} {_NOTE}", "lines": some}
        ends = {axis: [end for line in some for end in line[f"{axis}_tops"]] for axis in titles}
        yield view | {f"{axis}axis": value_axis(titles[axis], ends[axis], "", may_be_log=False) for axis in titles}


def _ranges(axis: str, ranges: list[_Range]) -> View:
    known = [(value, low, high) for value, low, high in ranges if value is not None]
    below = [None if low is None else value - max(0, low) for value, low, _ in known]
    above = [None if high is None else high - value for value, _, high in known]
    tops = [high or value for value, _, high in known]
    return {axis: [value for value, _, _ in known], f"{axis}_errors": [below, above], f"{axis}_tops": tops}


def _worded(title: str, figure: _Range) -> str:
    value, low, high = figure
    return f"{title}: {quantity(value)} {interval(value or 0, low and max(0, low), high)}".rstrip()


def _line(curve: _Curve, tips: list[list[str]], curves: int) -> View:
    """The stages of a search lie too close together to label them all."""
    has_room = curves <= _MOST_LABELLED and not isinstance(curve.points[0], Stage)
    return {
        "name": curve.name,
        "labels": [point.load if has_room or point is curve.best else "" for point in curve.points],
        "symbols": ["star" if point is curve.best else _circle(point) for point in curve.points],
        "hover": [[point.load, *tip] for point, tip in zip(curve.points, tips, strict=True)],
    }


def _circle(point: Point) -> str:
    return "circle" if point.good_share is None or keeps_limits(point.good_share) else "circle-open"
