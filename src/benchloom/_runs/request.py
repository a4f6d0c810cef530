"""What `run` and the flow are asked for, checked as far as that needs no cluster."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path

from benchloom._analysis.verdicts.rows import VerdictRow
from benchloom._campaign.fingerprint import changes, fingerprint
from benchloom._campaign.inputs import Inputs
from benchloom._campaign.locations import with_locations
from benchloom._campaign.lockstep import groups
from benchloom._campaign.plan import Plan, PlannedStep, PlannedTrial, TrialKey, load_plan
from benchloom._campaign.secrets import with_secrets_again
from benchloom._core.case_key import case_key
from benchloom._core.errors import InputError
from benchloom._runs.attempts import PASSING, Attempt, last_attempts
from benchloom._runs.origin import Order, Origin
from benchloom._runs.progress import log
from benchloom._runs.run import Run
from benchloom._services.embedded import existing_ray
from benchloom._store.lock import writing
from benchloom._store.names import earlier_run, find_run
from benchloom._store.run_paths import output_folder
from benchloom._store.writer import storing

_CHANGES_SHOWN = 20


@dataclass(frozen=True)
class Resumed:
    folder: Path
    origin: Origin

    @classmethod
    def load(cls, folder: Path) -> "Resumed":
        return cls(folder, Origin.load(folder))

    def check_unchanged(self, plan: Plan, inputs: Inputs, subject: str, noun: str) -> None:
        if found := changes(self.origin.fingerprint, fingerprint(plan, inputs)):
            more = [f"and {len(found) - _CHANGES_SHOWN} more"] if len(found) > _CHANGES_SHOWN else []
            raise InputError(
                f"{subject} cannot be resumed, as its campaign or data has changed:\n"
                + "".join(f"  {line}\n" for line in found[:_CHANGES_SHOWN] + more)
                + f"Undo that, or start a new {noun}."
            )

    def remaining(self, plan: Plan) -> Plan:
        """The plan with only the trials that are missing or failed, placed on the nodes that the run began with."""
        attempts = last_attempts(self.folder)
        passed = {key for key, last in attempts.items() if last.status in PASSING}
        plan = replace(
            plan, steps=[_left_of(step, attempts, passed) for step in with_locations(plan, self.origin.nodes).steps]
        )
        for name, case_id in {used for trial in plan.trials for used in trial.case.inputs.items()}:
            if (case_key(case_id), 0) in passed and not (output := output_folder(self.folder, name, case_id)).is_dir():
                raise InputError(f"{output} is gone, and trials still need it. Restore it, or start a new run.")
        return plan


def _left_of(step: PlannedStep, attempts: Mapping[TrialKey, Attempt], passed: set[TrialKey]) -> PlannedStep:
    """The step with only its unfinished trials.

    Of the extra repeats of `repeats: auto`, only trials that had begun are included.
    """
    step = _measured_as_before(step, attempts)
    begun = [[trial for trial in trials if trial.key in attempts] for trials in step.spare]
    used = max((number for number, trials in enumerate(begun, 1) if trials), default=0)
    rounds = [_unfinished(trials, passed) for trials in (*step.rounds, *begun[:used])]
    unfinished = {trial.case.id for trials in (*rounds, *step.spare[used:]) for trial in trials}
    cases = [case for case in step.cases if case.id in unfinished]
    return replace(step, rounds=rounds, spare=step.spare[used:], cases=cases)


def _unfinished(trials: list[PlannedTrial], passed: set[TrialKey]) -> list[PlannedTrial]:
    """Trials that take turns are compared only with each other, so if one must run again, all do."""
    whole = {trial.key for group in groups(trials) if any(each.key not in passed for each in group) for trial in group}
    return [trial for trial in trials if trial.key in whole or trial.key not in passed]


def _measured_as_before(step: PlannedStep, attempts: Mapping[TrialKey, Attempt]) -> PlannedStep:
    """A step that began without lockstep ends without it, so that all its trials have the same figures."""
    earlier = next((attempts[trial.key] for trial in step.trials if trial.key in attempts), None)
    if not earlier:
        return step

    def changed(rounds: list[list[PlannedTrial]]) -> list[list[PlannedTrial]]:
        return [[replace(t, case=replace(t.case, is_paired=earlier.is_paired)) for t in trials] for trials in rounds]

    return replace(step, rounds=changed(step.rounds), spare=changed(step.spare))


@dataclass(frozen=True)
class RunRequest:
    plan: Plan
    order: Order
    ray: str | None  # None for an embedded one.
    inputs: Inputs
    results: Path
    resumed: Resumed | None
    baseline: Path | None
    is_unsettled: Callable[[VerdictRow], bool] = lambda row: row.is_unsettled  # What `repeats: auto` goes on for.

    @property
    def needs_verdict(self) -> bool:
        """Whether the run must end in a verdict.

        `--strict` demands one, unless the campaign has `expect` and no cases to compare.
        """
        return self.order.strict and bool(self.baseline or self.plan.compares_cases or not self.plan.has_expectations)

    def to_run(self) -> Plan:
        return self.resumed.remaining(self.plan) if self.resumed else self.plan


def checked_request(
    campaign: str | None,
    settings: list[str],
    tags: list[str],
    ray: str | None,
    results: Path,
    resume: str | None,
    compare_to: str | None,
    *,
    revisions: Sequence[str] = (),
    margin: float | None = None,
    strict: bool = False,
    dry_run: bool = False,
) -> RunRequest:
    """Plan and check a run. With `revisions`, every step runs with each of them, and the first is the baseline."""
    resumed = Resumed.load(folder := find_run(results, resume)) if resume else None
    if resumed and not dry_run:
        with storing(folder), writing(folder):  # One that still runs is refused now, and not after a wait for it.
            pass
    if campaign:
        order = Order(campaign, settings, str(Path.cwd()), ray)
    elif resumed:
        order = replace(resumed.origin.order, settings=with_secrets_again(resumed.origin.order.settings, settings))
    else:
        raise InputError("Name a campaign, such as quickstart, or a run to resume.")
    first = resumed.origin.order if resumed else order
    margin = first.margin if margin is None else margin
    order = replace(order, revisions=list(revisions) or first.revisions, margin=margin, strict=strict or first.strict)
    if order.revisions and compare_to:
        raise InputError("--against and --compare-to each name a baseline. Give only one of them.")
    with chdir(order.folder if os.path.isdir(order.folder) else "."):
        plan, inputs = load_plan(order.campaign, order.settings, tags, order.revisions, dry_run=dry_run), Inputs()
    if resumed:
        resumed.check_unchanged(plan, inputs, f"Run {resumed.folder.name}", "run")
    baseline = earlier_run(results, compare_to, but=resumed.folder if resumed else None) if compare_to else None
    if compare_to and not baseline:
        log.warning("There is no run %s yet, so this one is compared with nothing.", compare_to)
    return RunRequest(
        plan, order, existing_ray(ray or os.environ.get("RAY_ADDRESS") or order.ray), inputs, results, resumed, baseline
    )


@dataclass
class FlowCall:
    """`benchloom run` calls the flow in its own process. This carries the request in and the run out."""

    request: RunRequest
    run: Run | None = None
