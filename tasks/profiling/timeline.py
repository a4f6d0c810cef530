"""Writes samples as a Chrome trace, for Perfetto."""

import json
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from benchloom.tasks.profiling.places import STEP, Place, Stack
from benchloom.tasks.profiling.tree import Sample


def write_timeline(file: Path, windows: list[tuple[int, int]], samples: list[Sample]) -> None:
    """A function counts as running from one sample that has it up to the first that does not."""
    coming, events = sorted(samples, key=lambda sample: -sample[0]), []
    for number, (start, end) in enumerate(sorted(windows)):
        within = []
        while coming and coming[-1][0] < end:
            if (sample := coming.pop())[0] >= start:
                within.append((sample.moment, sample.stack))
        events += [_event(Place("range", f"{STEP}{number}"), start, end), *_calls([*within, (end, ())])]
    file.write_text(json.dumps({"traceEvents": events}))


def _calls(samples: list[tuple[int, Stack]]) -> Iterator[dict[str, Any]]:
    running: list[tuple[Place, int]] = []
    for moment, stack in samples:
        kept = len(list(takewhile(lambda pair: pair[0][0] == pair[1], zip(running, stack, strict=False))))
        yield from (_event(place, start, moment) for place, start in running[kept:])
        running[kept:] = [(place, moment) for place in stack[kept:]]


def _event(place: Place, start: int, end: int) -> dict[str, Any]:
    name = f"{place.file}({place.line}): {place.name}" if place.file else place.name
    category = "python_function" if place.file else "user_annotation"
    return {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": 0, "ts": start / 1e3, "dur": (end - start) / 1e3}
