"""What charts share: their pages, and axes whose ticks and tips have the same units as the tables."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

from benchloom._core.units import DIGITS, lower_end, quantity, scale

View = dict[str, Any]  # What a function of charts.js takes.
Line = TypeVar("Line")

COLOURS = 10  # As many as page.css has, and so the most lines or groups in one view.
_TICKS = 5


def pages(lines: Sequence[Line], noun: str = "lines") -> Iterator[tuple[str, Sequence[Line]]]:
    """Slices that fit in one view. Each is named, unless there is only one."""
    for start in range(0, len(lines), COLOURS):
        page = lines[start : start + COLOURS]
        yield f"{noun} {start + 1} to {start + len(page)} of {len(lines)}" if len(lines) > COLOURS else "", page


def with_axis(lines: list[View], title: str, unit: str, metric: str = "", *, may_be_log: bool = True) -> View:
    """The lines with their `yaxis`. Each gets a text per point, and no negative times."""
    yaxis = value_axis(title, [value for line in lines for value in line["y"]], unit, metric, may_be_log=may_be_log)
    return {"yaxis": yaxis, "lines": [_line(line, unit, metric) for line in lines]}


def value_axis(title: str, values: list[float], unit: str, metric: str = "", *, may_be_log: bool) -> View:
    """Start at zero, unless the values are so far apart that most would then lie on the floor."""
    least, most = min(values), max(values)
    if may_be_log and least > 0 and most > 8 * least:
        title, kind, ticks = f"{title} (log scale)", "log", _log_ticks(least, most)
    else:
        kind, ticks = "linear", _linear_ticks(min(least, 0), max(most, 0), scale(max(most, -least), unit, metric)[0])
    return _axis(title, kind, ticks, unit, metric)


def close_axis(title: str, values: list[float], unit: str, metric: str) -> View:
    """Reach 10% past values that lie close together. From zero, a change of a few percent could not be seen."""
    least, most = 0.9 * min(values), 1.1 * max(values)
    if not 0 < most < 3 * least:
        return value_axis(title, values, unit, metric, may_be_log=True)
    step = _tick_step(least, (least + most) / 2, scale(most, unit, metric)[0])
    ticks = [step * index for index in range(math.ceil(least / step), math.floor(most / step) + 1)]
    return _axis(title, "linear", ticks, unit, metric) | {"range": [least, most]}


def _axis(title: str, kind: str, ticks: list[float], unit: str, metric: str) -> View:
    ticks = [tick for tick in ticks if math.isfinite(tick)]
    return {"title": title, "type": kind, "tickvals": ticks, "ticktext": [quantity(x, unit, metric) for x in ticks]}


def _linear_ticks(least: float, most: float, factor: float) -> list[float]:
    """Round values in the unit shown. They go on past the data, for the whiskers."""
    step = _tick_step(least, most, factor)
    return [step * index for index in range(-_TICKS * (least < 0), 4 * _TICKS)]


def _tick_step(least: float, most: float, factor: float) -> float:
    rough = max((most / _TICKS - least / _TICKS) / factor, 1e-300) if most > least else 1
    decade = 10.0 ** math.floor(math.log10(rough))
    return factor * decade * next((each for each in (1, 2, 5) if each * decade >= rough), 10)


def _log_ticks(least: float, most: float) -> list[float]:
    powers = range(math.floor(math.log10(least)), math.floor(math.log10(most)) + 2)
    return [float(f"{each}e{power}") for power in powers for each in ((1,) if most > 1000 * least else (1, 2, 5))]


def _line(line: View, unit: str, metric: str) -> View:
    if "hover" in line:
        lows = [low and lower_end(value, low, unit, metric) for value, low in zip(line["y"], line["low"], strict=True)]
        return line | {"low": lows}
    worded = cache(lambda rounded: quantity(float(rounded), unit, metric))  # A long line repeats few rounded values.
    return line | {"text": [worded(f"{value:.{DIGITS}g}") for value in line["y"]]}
