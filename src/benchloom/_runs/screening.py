"""`screened-pairs`: the trials that a run's results so far call for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchloom._analysis.diagnosis.of_run import screened
from benchloom._campaign.cases import Case
from benchloom._campaign.locations import groups_of, on_pairs, with_locations
from benchloom._campaign.pairing import Pair, Tried, pair_named, screening_round
from benchloom._campaign.placement import Node
from benchloom._campaign.plan import Plan, PlannedStep, PlannedTrial
from benchloom._runs.attempts import PASSING, last_attempts
from benchloom._runs.run import Run
from benchloom._runs.spare_repeats import Rounds


class Screening:
    """Plans the later rounds of `screened-pairs`.

    `plan` is the whole plan, even on a resume, and `cluster` has the nodes that the run began with.
    """

    def __init__(self, plan: Plan, cluster: Sequence[Node]) -> None:
        steps = [step for step in plan.steps if any(map(_is_screened, step.cases))]
        self._steps, self._cluster = with_locations(replace(plan, steps=steps), cluster).steps, cluster

    def __bool__(self) -> bool:
        return bool(self._steps)

    def take(self, run: Run, lost: Sequence[str]) -> Iterator[tuple[PlannedStep, Rounds]]:
        """One round for each step that needs another. Every repeat has the same pairs."""
        results, owed = screened(run.folder), _owed(run)
        for step in self._steps:
            trials = [
                trial
                for case in filter(_is_screened, step.cases)
                for trial in self._next(case, len(step.rounds), results.get(case.id, {}), owed, lost)
            ]
            if trials:
                yield step, [[each for each in trials if each.repeat == repeat] for repeat in range(len(step.rounds))]

    def _next(
        self, case: Case, repeats: int, tried: Tried, owed: list[tuple[str, int, Pair]], lost: Sequence[str]
    ) -> list[PlannedTrial]:
        groups = {node: group for node, group in groups_of(case.config, self._cluster).items() if node not in lost}
        wanted = [(repeat, pair) for case_id, repeat, pair in owed if case_id == case.id and repeat < repeats] or [
            (repeat, pair) for pair in screening_round(groups, tried, case.config.seed) for repeat in range(repeats)
        ]
        places = on_pairs(case.config, [pair for _, pair in wanted], self._cluster)
        return [
            PlannedTrial(replace(case, config=config), repeat, location)
            for (repeat, _), (location, config) in zip(wanted, places, strict=True)
        ]


def _is_screened(case: Case) -> bool:
    return case.config.placement == "screened-pairs"


def _owed(run: Run) -> list[tuple[str, int, Pair]]:
    """The pairs that a resume must run again, because they did not pass.

    The plan has only the first round, so the later rounds' pairs come from the stored attempts.
    """
    failed_now = {trial.key for trial in run.failed}
    return [
        (last.case_id, key[1], pair)
        for key, last in last_attempts(run.folder).items()
        if last.status not in PASSING and key not in failed_now and all(pair := pair_named(last.node))
    ]
