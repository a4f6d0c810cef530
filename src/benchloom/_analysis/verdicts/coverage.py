"""Whether the trials of two revisions loaded any of the files in which those differ."""

from collections import defaultdict
from collections.abc import Iterable

from benchloom._analysis.verdicts.cases import StoredCase
from benchloom._core.guard.guard import DETAIL

_STEPS_NAMED = 3
_SIDES = {  # By whether the baseline, and the case that is compared with it, loaded any.
    (False, False): "neither revision loaded any",
    (False, True): "the baseline loaded none",
    (True, False): "the revision under test loaded none",
}


def unexercised(pairs: Iterable[tuple[StoredCase, StoredCase]]) -> list[str]:
    """Sentences for the steps whose verdicts may say nothing about the change. Each pair is a baseline and its case."""
    steps: dict[str, set[str]] = defaultdict(set)
    for base, case in pairs:
        before, after = (each.details.get(DETAIL, {}) for each in (base, case))
        if base.config.get("revision") == case.config.get("revision") or "loaded" not in before.keys() & after.keys():
            continue
        if not after["changed"]:
            steps["the revisions have the same files"].add(case.step)
        elif side := _SIDES.get((bool(before["loaded"]), bool(after["loaded"]))):
            steps[f"{side} of the {after['changed']} changed file(s)"].add(case.step)
    return [f"In {_named(sorted(names))}, {finding}." for finding, names in steps.items()]


def _named(steps: list[str]) -> str:
    if len(steps) > _STEPS_NAMED:
        return f"{len(steps)} steps"
    return f"step{'s' * (len(steps) > 1)} {', '.join(steps)}"
