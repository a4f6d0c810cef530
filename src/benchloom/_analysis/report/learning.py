"""The held-out loss of each case, against the time and the cost of training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from benchloom._analysis.document import Block, Chart, Paragraph
from benchloom._analysis.report.charts import View, pages, value_axis
from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.stored import Placed
from benchloom._analysis.words import joined
from benchloom._core.units import cost, counted, quantity
from benchloom._store.typed import fetch

_ABOUT = (
    "A point is one evaluation of the held-out samples, as a mean over repeats. The time is that of the steps alone. "
    "A line ends where its case's steps did, or where its loss was no longer a number."
)
_MOST_VIEWS = 40
# With `duration`, repeats evaluate after different steps, so their points are matched by their order.
_POINTS = """
    with points as (
        select *, row_number() over (partition by trial_id order by steps) as number from held_out_losses
    ),
    means as (
        select
            run_id, case_key, number,
            avg(steps) as steps, avg(seconds) as seconds, avg(cost) as cost, avg(loss) as loss,
        from points group by all having count(loss) = count(*)
    )
    from means
    join (select run_id, case_key, step, params, node, device, contest, target_loss from time_to_loss)
        using (run_id, case_key)
    order by steps
"""


@dataclass(frozen=True)
class _Point(Placed):
    contest: str
    target_loss: float | None
    steps: float
    seconds: float
    cost: float | None
    loss: float


def learning(connection: DuckDBPyConnection) -> list[Block]:
    points = sorted(fetch(connection, _Point, _POINTS), key=lambda each: in_order(each.step, each.place, each.axes))
    steps = grouped(points, lambda point: point.step)
    charts = [Chart("learning", step[0].step, list(_views(step))[:_MOST_VIEWS]) for step in steps]
    return [Paragraph(_ABOUT, "aside"), *charts] if charts else []


def _views(points: list[_Point]) -> Iterator[View]:
    """Losses on different held-out tokens never share a view."""
    contests = grouped(points, lambda point: point.contest)
    for contest in contests:
        group = joined(contest[0].place, f"as {contest[0].case}") if contests[1:] else ""
        for page, curves in pages(grouped(contest, lambda point: point.case_key), "cases"):
            yield _view(curves, by_cost=False) | {"name": joined("Against time", group, page)}
            if all(curve[-1].cost for curve in curves):
                yield _view(curves, by_cost=True) | {"name": joined("Against cost", group, page)}


def _view(curves: Sequence[list[_Point]], *, by_cost: bool) -> View:
    lines = [_line(curve, by_cost=by_cost) for curve in curves]
    title, unit = ("Cost of training", "money") if by_cost else ("Time of training", "s")
    target, start = curves[0][0].target_loss, max(curve[0].loss for curve in curves)
    losses = [loss for line in lines for loss in line["y"]] + [target or start]
    # A case that diverges must not flatten the others.
    lowest, highest = min(losses), min(max(losses), start + max(start - min(losses), 0.1 * start))
    room = 0.08 * (highest - lowest) or 0.1
    return {
        "lines": lines,
        "xaxis": value_axis(title, [x for line in lines for x in line["x"]], unit, may_be_log=False),
        "range": [lowest - room, highest + room],
        "target": target and {"value": target, "text": f"target {quantity(target, digits=4)}"},
        "note": "A loss rises beyond the top. Double-click to see it all." * (max(losses) > highest + room),
    }


def _line(curve: list[_Point], *, by_cost: bool) -> View:
    return {
        "name": curve[0].case or curve[0].step,
        "x": [point.cost if by_cost else point.seconds for point in curve],
        "y": [point.loss for point in curve],
        "hover": [
            [
                f"loss {quantity(point.loss, digits=4)} after {counted(round(point.steps), 'step')}",
                joined(quantity(point.seconds, "s"), cost(point.cost)),
            ]
            for point in curve
        ],
    }
