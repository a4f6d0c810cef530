"""Says how much of an epoch is saving, and how often that takes a checkpoint to be saved."""

import json

from benchloom._analysis.steps.reading import Line
from benchloom._core.units import counted, quantity

_SAVING, _WHOLE = "epoch_save_seconds", "epoch_seconds"
_NEEDED = {_SAVING, _WHOLE, "epoch_saves", "save_bytes"}
_ON_SCRATCH = "That is on the scratch disk. Set save_folder to measure another."


def saving_note(lines: list[Line]) -> str | None:
    """Of several cases, it has the first and the one whose saving differs most from that."""
    if not (saving := [line for line in lines if line.figures.keys() >= _NEEDED]):
        return None
    first = saving[0]
    other = max(saving, key=lambda line: abs(line.figures[_SAVING].value - first.figures[_SAVING].value))
    configs = [json.loads(line.of.config) for line in saving]
    intervals = {config.get("save_steps") for config in configs}
    often = counted(steps, "step") if len(intervals) == 1 and (steps := intervals.pop()) else "save_steps steps"
    cases = map(_of_case, [first] if other is first else [first, other])
    disk = [] if any(config.get("save_folder") for config in configs) else [_ON_SCRATCH]
    return " ".join([f"An epoch includes a checkpoint after every {often} and at its end.", *cases, *disk])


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
