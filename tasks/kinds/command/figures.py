"""The key `metrics`: figures that a step reads from its program's output, by pattern or from JSON."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from benchloom._core.errors import UnreadableError
from benchloom._core.rows import Metric
from benchloom._core.step import Strict
from benchloom.tasks.programs.prefixes import without_prefixes
from benchloom.tasks.programs.reading import document, unreadable


def _pattern(value: str) -> str:
    try:
        groups = re.compile(value).groups
    except re.error as error:
        raise ValueError(f"this is no regular expression: {error}") from None
    if groups != 1:
        raise ValueError(r"put one pair of parentheses around the number, as in 'iops=([\d.]+)'")
    return value


class Figure(Strict):
    model_config = ConfigDict(serialize_by_alias=True)  # A field cannot be named json.

    pattern: Annotated[str, AfterValidator(_pattern)] | None = None
    path: str | None = Field(default=None, min_length=1, alias="json")  # Like jobs.0.read.iops.
    better: Literal["higher", "lower"] | None = None
    unit: str | None = None
    scale: Annotated[float, Field(gt=0)] = 1
    take: Literal["only", "first", "last", "min", "max", "sum"] = "only"  # Of a pattern's matches.

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.pattern is None) == (self.path is None):
            raise ValueError("give either pattern or json")
        return self


def read_figures(figures: Mapping[str, Figure], output: str, errors: str) -> Iterator[Metric]:
    """Read each figure from the output. A pattern also sees the standard error, where programs such as dd report."""
    for name, figure in figures.items():
        value = _at(figure.path, name, output) if figure.path else _matched(figure, name, f"{output}\n{errors}")
        yield Metric(name, value * figure.scale, unit=figure.unit, better=figure.better, role="score")


def _matched(figure: Figure, name: str, text: str) -> float:
    values = []
    for match in re.finditer(figure.pattern or "", text, re.MULTILINE):
        before, after = text[max(0, match.start() - 20) : match.start()], text[match.end() : match.end() + 20]
        line = before.rpartition("\n")[2] + match[0] + after.partition("\n")[0]
        is_head = match.end(1) == match.end() and re.match(r"[,.]?\d|[eE][-+]?\d", after)
        if is_head or (match.start(1) == match.start() and re.search(r"\d([,.]|[eE][-+]?)?\Z", before)):
            raise UnreadableError(f"The pattern of {name} takes only {match[1]!r}, a part of the number in: {line}")
        values.append(_number(match[1], line))
    if not values:
        raise UnreadableError(f"The pattern of {name} matches nothing in the output.")
    if figure.take == "only" and len(set(values)) > 1:
        raise UnreadableError(
            f"The pattern of {name} matches different figures. Set its take to first, last, min, max or sum."
        )
    return {"last": values[-1], "min": min(values), "max": max(values), "sum": sum(values)}.get(figure.take, values[0])


def _at(path: str, name: str, text: str) -> float:
    value: Any = document(without_prefixes(text), f"{name} is read from an object that starts a line.")
    parts = path.split(".")
    while parts:
        # A key may have dots of its own, like fio's 99.000000.
        keys = {".".join(parts[:count]): count for count in range(len(parts), 0, -1)}
        entries = {str(place): each for place, each in enumerate(value)} if isinstance(value, list) else value
        if not isinstance(entries, dict) or (key := next((key for key in keys if key in entries), None)) is None:
            raise UnreadableError(f"The output's JSON has no '{parts[0]}' on the way to {path}, for {name}.")
        value, parts = entries[key], parts[keys[key] :]
    return _number(value, f"{path}: {value!r}")


def _number(value: Any, place: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise unreadable(place) from None
    if not math.isfinite(number):
        raise unreadable(place)
    return number
