"""What the parsers share: numbers, JSON among other lines, checks that an output is whole, and the metrics."""

import json
import math
import re
from contextlib import suppress
from typing import Any

from benchloom._core.documents import TOO_DEEP, is_too_deep
from benchloom._core.errors import ProgramError, UnreadableError
from benchloom._core.rows import Flag, Metric

_RATES = {"bytes": "B/s", "flops": "FLOP/s", "messages": "messages/s"}
_OBJECT = re.compile(r'^[ \t]*(\{)\s*("|\Z)', re.MULTILINE)


def amount(value: Any, place: str) -> float:
    """Convert a value to a finite number that is not negative. `place` names its line or key in the error."""
    with suppress(TypeError, ValueError):
        if 0 <= (number := float(value)) < math.inf and not isinstance(value, bool):
            return number
    raise unreadable(place)


def unreadable(line: str) -> UnreadableError:
    return UnreadableError(f"This looks like a result, but cannot be read: {' '.join(line.split())[:200]}")


def refuse_any(pattern: str, text: str, program: str) -> None:
    """Fail with the first line that matches."""
    if line := next(filter(re.compile(pattern).search, text.splitlines()), None):
        raise ProgramError(f"{program} failed: {line.strip()[:400]}")


def several(program: str) -> UnreadableError:
    return UnreadableError(
        f"The output has several runs of {program}. Give the output of one run. If one launcher started them all, "
        "its ranks never joined: build the program with the launcher's MPI."
    )


def refuse_several(text: str, program: str, *marks: str) -> None:
    """Fail if any of the patterns, each of which one run prints once, is found more often."""
    if any(len(re.findall(mark, text, re.MULTILINE)) > 1 for mark in marks):
        raise several(program)


def cut_short(program: str, lacking: str) -> UnreadableError:
    return UnreadableError(f"The output of {program} is cut short: it lacks {lacking}. Give the whole of it.")


def check_ending(program: str, ending: str, *, is_opened: bool, is_ended: bool) -> list[Flag]:
    """Fail if the output has the program's opening and not its ending.

    With neither, someone has copied the results out of it, and whether they took all cannot be known.
    """
    if is_opened and not is_ended:
        raise cut_short(program, ending)
    return [] if is_ended else [Flag("excerpt")]


def has_json(text: str) -> bool:
    return bool(_OBJECT.search(text))


def document(text: str, remedy: str) -> dict[str, Any]:
    """The one JSON object that starts a line. Programs print their warnings around it."""
    if not (start := _OBJECT.search(text)):
        raise UnreadableError(f"The output has no JSON. {remedy}")
    try:
        found, end = json.JSONDecoder().raw_decode(text, start.start(1))
    except ValueError as error:
        raise UnreadableError(f"The output's JSON is cut short or damaged: {error}.") from None
    except RecursionError:
        found = None
    if found is None or is_too_deep(found):
        raise UnreadableError(f"The output's JSON {TOO_DEEP}.")
    if _OBJECT.search(text[end:]):
        raise UnreadableError("The output has several JSON documents. Give the output of one run.")
    return dict(found)


def rate(name: str, value: float, series: str = "", **more: Any) -> Metric:
    """A rate as a metric. `name` is like bus_bytes_per_second, and decides the unit."""
    return Metric(name, value, unit=_RATES[name.split("_")[-3]], better="higher", series=series, **more)


def seconds(name: str, value: float, series: str = "", **more: Any) -> Metric:
    return Metric(name, value, unit="s", better="lower", series=series, **more)
