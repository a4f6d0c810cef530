"""Says how much of an epoch is saving, and how often that takes a checkpoint to be saved."""

import json

from benchloom._analysis.steps.reading import Line
from benchloom._core.units import counted, quantity

_SAVING, _WHOLE = "epoch_save_seconds", "epoch_seconds"
_NEEDED = {_SAVING, _WHOLE, "epoch_saves", "save_bytes"}


def saving_note(lines: list[Line]) -> str | None:
    """Of several cases, it has the first and the one that saves for longest."""
    if not (saving := [line for line in lines if line.figures.keys() >= _NEEDED]):
        return None
    first, longest = saving[0], max(saving, key=lambda line: line.figures[_SAVING].value)
    intervals = {json.loads(line.of.config).get("save_steps") for line in saving}
    often = counted(steps, "step") if len(intervals) == 1 and (steps := intervals.pop()) else "save_steps steps"
    cases = map(_of_case, [first] if longest is first else [first, longest])
    return " ".join([f"An epoch includes a checkpoint after every {often} and at its end.", *cases])


def _of_case(line: Line) -> str:
    share = quantity(100 * line.figures[_SAVING].value / line.figures[_WHOLE].value, digits=2)
    subject = f"With {line.of.name}, saving" if line.of.name else "Saving"
    saves = counted(round(line.figures["epoch_saves"].value), "checkpoint")
    text = f"{subject} takes {line.worded(_SAVING)} ({share}% of it), for {saves} of {line.worded('save_bytes')}."
    if json.loads(line.of.config).get("save") != "async":
        return text
    pause, complete, slowdown = (line.worded(f"save_{each}_seconds") for each in ("pause", "complete", "slowdown"))
    return (
        f"{text} Each pauses training for {pause}, is complete after {complete}, "
        f"and meanwhile adds {slowdown} to the steps."
    )
