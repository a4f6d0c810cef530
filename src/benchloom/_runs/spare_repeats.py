"""`repeats: auto`: which of a plan's further repeats are worth running."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._campaign.placement import Node, selected
from benchloom._campaign.plan import Plan, PlannedStep, PlannedTrial

Rounds = list[list[PlannedTrial]]


class SpareRepeats:
    """Each step's repeats that have not run yet."""

    def __init__(self, plan: Plan, cluster: Sequence[Node]) -> None:
        self._steps, self._cluster = plan.steps, cluster
        self._left = {step.name: step.spare for step in plan.steps}

    def __bool__(self) -> bool:
        return any(self._left.values())

    def take(
        self, unsettled: Sequence[VerdictRow], failed: Sequence[PlannedTrial]
    ) -> Iterator[tuple[PlannedStep, Rounds]]:
        """The next repeats of these figures' cases and of their baselines, unless one of the two has failed."""
        broken = set(map(_place, failed))
        pairs = ({(row.case_id, row.node), (row.baseline_case_id, row.node)} for row in unsettled)
        wanted = {place for pair in pairs if not pair & broken for place in pair}
        for step in self._steps:
            if not (left := self._left[step.name]):
                continue
            series = frozenset(row.series for row in unsettled if row.step == step.name)
            rounds = [
                [replace(trial, series=series) for trial in trials if _place(trial) in wanted]
                for trials in left[: self._at_once(left[0])]
            ]
            if rounds[0]:
                self._left[step.name] = left[len(rounds) :]
                yield step, rounds

    def _at_once(self, trials: list[PlannedTrial]) -> int:
        """How many repeats to add now: as many as can run side by side, but no more than have run so far."""
        room = (1 if t.location else len(selected(t.case.config, self._cluster)) // t.case.config.nodes for t in trials)
        return max(1, min(trials[0].repeat, *room))


def _place(trial: PlannedTrial) -> tuple[str, str | None]:
    """The unit that gets more repeats.

    A node's GPUs share one, because each is measured while the others are under load.
    """
    return trial.case.id, trial.location.node if trial.location else None
