"""A run of a plan: which of its trials have failed, and opening its folder."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from benchloom._analysis import benchmarks
from benchloom._analysis.verdicts.compare import Comparisons
from benchloom._campaign.branch import branch_at
from benchloom._campaign.cases import Case
from benchloom._campaign.inputs import local_inputs
from benchloom._campaign.placement import Node
from benchloom._campaign.plan import SEQUENCE_VERSION, Plan, PlannedTrial, TrialKey
from benchloom._campaign.repository import Version, version_at
from benchloom._core.masking import masked
from benchloom._core.suite import Suite
from benchloom._runs import progress
from benchloom._runs.attempts import PASSING, found_batch_sizes, last_attempts
from benchloom._runs.ending import running
from benchloom._runs.origin import Order, Origin
from benchloom._store import run_paths
from benchloom._store.files import write_text
from benchloom._store.lock import writing
from benchloom._store.writer import RunWriter, check_writable, new_run_folder, storing


class Run(RunWriter):
    """A new run, or the existing one in `resumed`. This process must hold that run's lock."""

    def __init__(self, results: Path, plan: Plan, resumed: Path | None = None, order: Order | None = None) -> None:
        campaign, at = plan.campaign, cache(version_at)
        self.version = at(plan.source.folder)
        self.versions = {case.id: _version(case, at, self.version) for step in plan.steps for case in step.cases}
        self.max_repeats = {step.name: step.max_repeats for step in plan.steps}
        folder = resumed or new_run_folder(results)
        super().__init__(folder, campaign.tags, campaign=campaign.name, **self.version._asdict())
        if not resumed:
            self.row |= {"sequence_version": SEQUENCE_VERSION, "git_branch": branch_at(plan.source.folder)}
        if order:
            self.row |= {"against": next(iter(order.revisions), None), "margin": order.margin}
        self.planned, self.comparisons = len(plan.trials), Comparisons(self.folder)
        self._attempts = {key: last.number + 1 for key, last in (last_attempts(resumed) if resumed else {}).items()}
        self.batch_sizes = found_batch_sizes(resumed) if resumed else {}
        self.is_probe = bool(order and order.is_probe)
        self.explained: Path | None = None  # If it only takes profiles, the run that has timed and checked its cases.
        self.had_bad_input = False  # A trial failed on something that the user can mend.
        self._failed: dict[TrialKey, PlannedTrial] = {}
        self.kept_to_revision: set[str] = set()  # The cases with a trial that read no other version's files.
        self._borrowed: set[str] = set()
        self._may_have_suites = bool(resumed) or any(isinstance(config, Suite) for config in plan.configs)

    @property
    def failed(self) -> list[PlannedTrial]:
        """The trials whose last attempt did not pass."""
        return list(self._failed.values())

    def faults(self) -> list[str]:
        """What has failed: trials, and benchmarks of a suite whose trial went on."""
        of_trials = (
            [f"{len(self.failed)} of {self.planned} trials did not pass in run {self.id}."] if self.failed else []
        )
        return of_trials + (benchmarks.faults(self.folder) if self._may_have_suites else [])

    def infos(self, nodes: Iterable[Node]) -> dict[str, dict[str, Any]]:
        return {node.name: node.info | {"git_commit": self.version.git_commit, "labels": node.labels} for node in nodes}

    def name_borrowed(self, files: list[str]) -> None:
        """Say once of each file that it is not the revision's."""
        if new := [file for file in files if file not in self._borrowed]:
            self._borrowed.update(new)
            progress.log.info("Taken from the working tree: %s", ", ".join(new))

    def next_attempt(self, trial: PlannedTrial) -> int:
        return self._attempts.get(trial.key, 0)

    def count(self, trial: PlannedTrial, status: str) -> None:
        self._attempts[trial.key] = self.next_attempt(trial) + 1
        if status in PASSING:
            self._failed.pop(trial.key, None)
        else:
            self._failed[trial.key] = trial


@contextmanager
def recording(results: Path, plan: Plan, nodes: Iterable[Node], origin: Origin | None = None) -> Iterator[Run]:
    """Open a new run. With an `origin`, it can be resumed."""
    check_writable(results)
    run = Run(results, plan, order=origin.order if origin else None)
    with ExitStack() as stack:
        with storing(run.folder):
            stack.enter_context(writing(run.folder))
            write_text(run.folder / run_paths.CAMPAIGN, _resolved(plan))
            if origin:
                origin.save(run.folder)
        progress.log.info("Run %s has %d trial(s), and writes to %s", run.id, run.planned, run.folder)
        yield stack.enter_context(_running(run, plan, nodes))


@contextmanager
def resuming(folder: Path, plan: Plan, nodes: Iterable[Node], order: Order) -> Iterator[Run]:
    """Open a run again, for the trials of `plan`. This process must be its writer."""
    run = Run(run_paths.results_of(folder), plan, folder, order)
    progress.log.info("Run %s has %d trial(s) left, and writes to %s", run.id, run.planned, run.folder)
    with _running(run, plan, nodes):
        yield run


@contextmanager
def _running(run: Run, plan: Plan, nodes: Iterable[Node]) -> Iterator[Run]:
    with running(run, run.infos(nodes), lambda: bool(run.faults()), run.comparisons, with_report=not run.is_probe):
        progress.planned(plan)
        yield run


def _version(case: Case, at: Callable[[Path], Version], of_campaign: Version) -> Version:
    """The commit that a case runs: its revision's, or else its function's repository's, or else the campaign's."""
    if case.revision:
        return case.revision.version
    modules = [Path(source.files[0]) for source in local_inputs(case.config) if source.scope == "module"]
    return at(modules[0].parent) if modules else of_campaign


def _resolved(plan: Plan) -> str:
    """The campaign after `--set` and `--tag`, with the resolved settings that all of a step's cases share."""
    steps = {}
    for step in plan.steps:
        first, *others = (case.config.model_dump(mode="json") for case in step.cases)
        shared = {key: value for key, value in first.items() if all(other[key] == value for other in others)}
        if any(case.has_open_length for case in step.cases):
            shared.pop("iterations", None)  # Written out, it would fix the length.
        entry = plan.campaign.steps[step.name].model_dump(exclude_unset=True)
        steps[step.name] = entry | shared | {"repeats": "auto" if step.max_repeats else len(step.rounds)}
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.dump(masked(plan.campaign.model_dump(exclude={"steps"}) | {"steps": steps}), text)
    return text.getvalue()
