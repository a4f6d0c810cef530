"""A server's tokens per second and GPU, against the tokens per second that each user sees."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from benchloom._analysis.report.axes import value_axis
from benchloom._analysis.report.charts import COLOURS
from benchloom._analysis.report.reading import pages
from benchloom._analysis.report.words import joined
from benchloom._analysis.serving import keeps_limits, load
from benchloom._core.units import interval, quantity

_PER_USER = "tokens_per_user_second"
_TITLES = {
    _PER_USER: "Tokens per second and user",
    "tokens_per_gpu_second": "Tokens per second and GPU",
    "tokens_per_second": "Tokens per second of the whole server",
}
_NOTE = (
    "Further up and to the right is better. A user's speed is the inverse of the median time per output token, so it "
    "leaves the wait for the first token out. Bars are 95% intervals over repeats. A hollow point missed the limits."
)


def frontier(curves: list[list[SimpleNamespace]]) -> Iterator[dict[str, Any]]:
    """A line for each set-up, through its loads. A lone point shows no trade, and gets no chart."""
    drawable = [[point for point in points if point.tokens_per_second and vars(point)[_PER_USER]] for points in curves]
    if len(every := [point for points in drawable for point in points]) < 2:
        return
    total = "tokens_per_gpu_second" if all(point.tokens_per_gpu_second for point in every) else "tokens_per_second"
    for page, some in pages(list(filter(None, drawable)), COLOURS, "lines"):
        axes = {f"{axis}axis": _axis(some, figure) for axis, figure in (("x", _PER_USER), ("y", total))}
        yield {"name": joined("Frontier", page), "note": _NOTE, "lines": [_line(each, total) for each in some], **axes}


def _axis(curves: Sequence[list[SimpleNamespace]], figure: str) -> dict[str, Any]:
    values = [value for points in curves for point in points for value in _range(point, figure) if value is not None]
    return value_axis(_TITLES[figure], values, "", may_be_log=False)


def _line(points: list[SimpleNamespace], total: str) -> dict[str, Any]:
    line = {
        "name": points[0].curve,
        "loads": list(map(load, points)),
        "symbols": [
            "circle" if each.good_share is None or keeps_limits(each.good_share) else "circle-open" for each in points
        ],
        "hover": [[load(point), _worded(point, _PER_USER), _worded(point, total)] for point in points],
    }
    for axis, figure in (("x", _PER_USER), ("y", total)):
        ranges = [_range(point, figure) for point in points]
        line[axis] = [value for value, _, _ in ranges]
        line[f"{axis}_errors"] = [
            [None if low is None else value - low for value, low, _ in ranges],
            [None if high is None else high - value for value, _, high in ranges],
        ]
    return line


def _range(point: SimpleNamespace, figure: str) -> tuple[float, float | None, float | None]:
    value, low, high = (vars(point)[figure + end] for end in ("", "_low", "_high"))
    return value, low and max(0, low), high


def _worded(point: SimpleNamespace, figure: str) -> str:
    value, low, high = _range(point, figure)
    return " ".join(filter(None, [f"{_TITLES[figure]}: {quantity(value)}", interval(value, low, high)]))
