"""The differential flame graph of a pair of profiles, as data for the report's chart."""

from collections import defaultdict
from typing import Any

from benchloom._analysis.document import Chart
from benchloom._analysis.profiles.rows import ExplainedPair, Flame
from benchloom._analysis.profiles.wording import place, signed_time
from benchloom._core.units import quantity

_ZOOM = "Callees lie above their caller. Click a box to zoom in, and again to zoom out."
_COMPARED = "Red got slower and blue faster, where the rows above name a change. A width is the mean of both sides."


def flame_graph(explained: ExplainedPair) -> Chart:
    """A view for each clock, with the one that explains the difference first."""
    clocks = dict.fromkeys([explained.totals.leading_clock, *(flame.clock for flame in explained.flames)])
    is_compared = bool(explained.pair.baseline)
    views = [
        {"name": f"Time on the {clock}" if len(clocks) > 1 else ""} | _view(flames, is_compared=is_compared)
        for clock in clocks
        if (flames := [flame for flame in explained.flames if flame.clock == clock])
    ]
    return Chart("flames", "Differential flame graph" if is_compared else "Flame graph", views)


def _view(flames: list[Flame], *, is_compared: bool) -> dict[str, Any]:
    callees: dict[int | None, float] = defaultdict(float)
    for flame in flames:
        callees[flame.parent] += flame.width
    largest = max(abs(flame.named_difference) for flame in flames) or 1
    boxes = [
        {
            "id": flame.id,
            "parent": flame.parent or 0,
            "name": flame.name,
            "own": max(0, flame.width - callees[flame.id]),
            "shade": flame.named_difference / largest,
            "hover": [flame.name, place(flame.file, flame.line), _times(flame, is_compared=is_compared)],
        }
        for flame in flames
    ]
    root = {"id": 0, "parent": "", "name": "one iteration", "own": max(0, 1 - callees[None]), "shade": 0, "hover": []}
    note = f"{_COMPARED} {_ZOOM}" if is_compared else _ZOOM
    return {"note": note, "boxes": [root, *boxes], "levels": 1 + max(flame.depth for flame in flames)}


def _times(flame: Flame, *, is_compared: bool) -> str:
    if not is_compared:
        return f"{quantity(flame.seconds, 's')} with its callees"
    before, after = (quantity(each, "s") for each in (flame.baseline_seconds, flame.seconds))
    return f"from {before} to {after} with its callees ({signed_time(flame.seconds - flame.baseline_seconds)})"
