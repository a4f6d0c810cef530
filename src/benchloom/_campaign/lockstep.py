"""Which trials of a repeat take turns with each other."""

from collections import defaultdict
from collections.abc import Iterable

from benchloom._campaign.cases import Case
from benchloom._campaign.plan import Location, PlannedTrial
from benchloom._core.step import TimedStep

MOST_MEMBERS = 16  # Each holds its memory and a Ray worker until all have ended.


def obstacle(case: Case) -> str | None:
    """Why a case cannot take turns, as far as its settings tell."""
    if not isinstance(case.config, TimedStep):
        return "its kind has no iterations to take turns at"
    return case.config.lockstep_obstacle or (None if case.is_paired else "no other case of its step can take turns")


def groups(trials: Iterable[PlannedTrial]) -> list[list[PlannedTrial]]:
    """The groups that can run in lockstep. A case stays with its baseline, if a step is too large for one group."""
    families: dict[tuple[int, Location | None, str | None], list[PlannedTrial]] = defaultdict(list)
    for trial in trials:
        if not obstacle(trial.case):
            families[trial.repeat, trial.location, trial.case.baseline].append(trial)
    found: dict[tuple[int, Location | None], list[list[PlannedTrial]]] = defaultdict(lambda: [[]])
    for (repeat, location, _), family in families.items():
        there = found[repeat, location]
        for start in range(0, len(family), MOST_MEMBERS):
            part = family[start : start + MOST_MEMBERS]
            if len(there[-1]) + len(part) > MOST_MEMBERS:
                there.append([])
            there[-1] += part
    return [group for there in found.values() for group in there if len(group) > 1]
