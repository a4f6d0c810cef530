"""The long tables of `benchloom show --all`: every figure, and every trial that failed or has a flag."""

from benchloom._analysis.sorting import grouped, in_order
from benchloom._analysis.stored import Attempt, Figure
from benchloom._core.tables import Table


def every_figure(figures: list[Figure]) -> Table:
    cells = [
        (
            each.step,
            f"{each.series}: {each.metric}".removeprefix(": "),
            each.name,
            each.worded,
            each.interval,
            each.repeats,
        )
        for step in grouped(figures, lambda each: each.step)
        for each in sorted(step, key=lambda each: in_order(each.series, each.metric, each.axes, each.place))
    ]
    columns = ["step", "metric", "case", "value", "95% interval", "repeats"]
    return Table(columns, cells, right=(3, 4, 5), grouped=True, compact=True)


def every_trouble(attempts: list[Attempt]) -> Table:
    cells = [
        (each.step, each.name, each.repeat, each.attempt, _status(each), each.cause or ", ".join(each.flags), each.log)
        for each in attempts
        if each.status != "ok" or each.flags
    ]
    return Table(["step", "case", "repeat", "attempt", "status", "note", "log"], cells)


def _status(each: Attempt) -> str:
    return each.status if each.passed_in is None else f"{each.status}, attempt {each.passed_in} passed"
