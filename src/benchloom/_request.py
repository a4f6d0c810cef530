"""What `run` and the flow are asked for, checked as far as that needs no cluster."""

from dataclasses import dataclass, replace
from pathlib import Path

from benchloom._campaign.fingerprint import changes, fingerprint
from benchloom._campaign.inputs import Inputs
from benchloom._campaign.plan import Plan, load_plan
from benchloom._campaign.spots import spread
from benchloom._errors import InputError
from benchloom._store.attempts import PASSING, last_attempts
from benchloom._store.names import earlier_run, find_run
from benchloom._store.origin import Origin
from benchloom._store.trial import output_folder

_CHANGES_SHOWN = 20


@dataclass(frozen=True)
class Resumed:
    folder: Path
    origin: Origin

    def remaining(self, plan: Plan) -> Plan:
        """Its trials that are missing or failed, placed as they were at first."""
        passed = {key for key, last in last_attempts(self.folder).items() if last.status in PASSING}
        steps = []
        for step in spread(plan, self.origin.nodes).steps:
            rounds = [[trial for trial in trials if trial.key not in passed] for trials in step.rounds]
            unfinished = {trial.case.id for trials in rounds for trial in trials}
            steps.append(replace(step, rounds=rounds, cases=[case for case in step.cases if case.id in unfinished]))
        plan = replace(plan, steps=steps)
        for name, case_id in {used for trial in plan.trials for used in trial.case.inputs.items()}:
            if (case_id, 0, None, None) in passed and not (
                output := output_folder(self.folder, name, case_id)
            ).is_dir():
                raise InputError(f"{output} is gone, and trials still need it. Restore it, or start a new run.")
        return plan


@dataclass(frozen=True)
class Request:
    plan: Plan
    settings: list[str]
    inputs: Inputs
    results: Path
    resumed: Resumed | None
    baseline: Path | None

    def to_run(self) -> Plan:
        return self.resumed.remaining(self.plan) if self.resumed else self.plan


def checked_request(
    campaign: str | None,
    settings: list[str],
    tags: list[str],
    results: Path,
    resume: str | None,
    compare_to: str | None,
) -> Request:
    resumed = Resumed(folder := find_run(results, resume), Origin.load(folder)) if resume else None
    if resumed and not campaign:
        campaign, settings = resumed.origin.campaign, [*resumed.origin.settings, *settings]
    if not campaign:
        raise InputError("Name a campaign, such as quickstart, or a run to resume.")
    plan, inputs = load_plan(campaign, settings, tags), Inputs()
    if resumed and (found := changes(resumed.origin.fingerprint, fingerprint(plan, inputs))):
        more = [f"and {len(found) - _CHANGES_SHOWN} more"] if len(found) > _CHANGES_SHOWN else []
        raise InputError(
            f"Run {resumed.folder.name} cannot be resumed, as its campaign or data has changed:\n"
            + "".join(f"  {line}\n" for line in found[:_CHANGES_SHOWN] + more)
            + "Undo that, or start a new run."
        )
    baseline = earlier_run(results, compare_to, but=resumed.folder if resumed else None) if compare_to else None
    return Request(plan, settings, inputs, results, resumed, baseline)
