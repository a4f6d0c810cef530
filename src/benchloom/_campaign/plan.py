"""The plan: every trial of a campaign, in order. The same file and options always give the same plan."""

import math
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from benchloom._campaign.cases import Case, own_cases, with_inputs
from benchloom._campaign.guards import with_guards
from benchloom._campaign.overrides import override, pairs
from benchloom._campaign.revision_axis import check_revisions, check_something_differs, with_revisions
from benchloom._campaign.revisions import Revisions
from benchloom._campaign.schema import Campaign, validated
from benchloom._campaign.secrets import with_secrets
from benchloom._campaign.source import Source, read_source
from benchloom._core.case_key import CaseKey, case_key
from benchloom._core.errors import suggestion
from benchloom._core.kinds import KINDS
from benchloom._core.masking import remember, remember_environment
from benchloom._core.references import references
from benchloom._core.step import Step
from benchloom._core.tables import Table

TrialKey = tuple[CaseKey, int]  # What all attempts of a trial share: its placed case and its repeat.
_MOST_TRIALS = 100_000  # Far above real use, so that a slip in a matrix cannot exhaust the machine.
FIRST_LOOK = 3  # Repeats before `repeats: auto` judges. With fewer, its interval has no bounds.
SEQUENCE_VERSION = 2  # The row of `_sequence_tunings` that judges new runs.


@dataclass(frozen=True)
class Location:
    """Where an `each-*` placement puts a trial. `problem` says why it cannot run there."""

    nodes: tuple[str, ...]
    gpu: int | None = None
    device: str | None = None
    problem: str | None = None

    @property
    def node(self) -> str:
        return "+".join(self.nodes)


@dataclass(frozen=True)
class PlannedTrial:
    case: Case
    repeat: int
    location: Location | None = None  # Known once the plan has met a cluster.
    series: frozenset[str] | None = None  # The only ones that are still needed. A suite leaves out the others.

    @property
    def key(self) -> TrialKey:
        node, device = (self.location.node, self.location.device) if self.location else (None, None)
        return case_key(self.case.id, node, device), self.repeat

    @property
    def label(self) -> str:
        if self.location is None:
            return f"{self.case.label} #{self.repeat}"
        gpu = "" if self.location.gpu is None else f" GPU {self.location.gpu}"
        return f"{self.case.label} #{self.repeat} on {self.location.node}{gpu}"


@dataclass(frozen=True)
class PlannedStep:
    name: str
    needs: list[str]  # Steps that must pass as a whole.
    after: list[str]  # The steps in `needs`, and those whose output a case uses.
    cases: list[Case]
    rounds: list[list[PlannedTrial]]  # For each repeat, all cases in a seeded order.
    spare: list[list[PlannedTrial]] = field(default_factory=list)  # Further repeats, for `repeats: auto`.
    max_repeats: int | None = None  # Only where the results decide how many repeats run.

    @property
    def trials(self) -> list[PlannedTrial]:
        return [trial for trials in self.rounds for trial in trials]


@dataclass(frozen=True)
class Plan:
    source: Source
    campaign: Campaign
    steps: list[PlannedStep]  # In the file's order, but each after those it depends on.

    @property
    def trials(self) -> list[PlannedTrial]:
        return [trial for step in self.steps for trial in step.trials]

    @property
    def compares_cases(self) -> bool:
        """Whether a step's cases differ in more than their load."""
        return any(
            value != step.cases[0].params.get(axis) and axis not in case.config._load_keys
            for step in self.steps
            for case in step.cases
            for axis, value in case.params.items()
        )

    @property
    def has_expectations(self) -> bool:
        return any(config.expect for config in self.configs)

    @property
    def configs(self) -> list[Step]:
        """Every config that may run: each case's own, and the one that it has for a node without GPUs."""
        cases = (case for step in self.steps for case in step.cases)
        return [config for case in cases for config in (case.config, case.without_gpus) if config]


def load_plan(
    campaign: str,
    settings: Iterable[str] = (),
    tags: Iterable[str] = (),
    compared: Sequence[str] = (),
    *,
    dry_run: bool = False,
) -> Plan:
    """Read and plan a campaign. Every step runs with each revision in `compared`, and the first is the baseline."""
    source = read_source(campaign)
    for key, value in pairs("--set", settings):
        override(source, key, value)
    source.data.setdefault("name", Path(source.name).stem)
    return make_plan(source, tags, compared, dry_run=dry_run)


def make_plan(source: Source, tags: Iterable[str] = (), compared: Sequence[str] = (), *, dry_run: bool = False) -> Plan:
    """A dry run builds no revision, so its plan can be shown and not run."""
    remember_environment()
    remember([source.data, given_tags := dict(pairs("--tag", tags))])  # Before any message can quote them.
    campaign = with_secrets(validated(Campaign, source.data, source), source)
    campaign = campaign.model_copy(update={"tags": campaign.tags | given_tags})
    for name in campaign.steps:
        if not re.fullmatch(r"\w[\w-]{0,63}", name):
            raise source.error(("steps", name), "a step's name has up to 64 letters, digits, - and _. Rename it.")
    revisions = Revisions(source, campaign, dry_run=dry_run)
    check_revisions(campaign, compared, source, revisions)
    campaign = with_revisions(campaign, compared) if compared else campaign
    counts = {name: math.prod(map(len, entry.matrix.values())) for name, entry in campaign.steps.items()}
    _check_size(counts, campaign, source)
    cases = {name: own_cases(name, campaign, source, revisions) for name in campaign.steps}
    cases = with_guards(cases, campaign, source)
    check_something_differs([case for each in cases.values() for case in each], source)
    after = {name: _dependencies(name, cases[name], campaign, source) for name in campaign.steps}
    steps = []
    for name in _ordered(after, source):
        entry = campaign.steps[name]
        counts[name] = sum(math.prod(len(cases[used]) for used in references(case.config)) for case in cases[name])
        _check_size(counts, campaign, source)
        cases[name] = with_inputs(name, entry, cases, source)
        least, most = _repeats(name, campaign)
        rounds = [_round(cases[name], repeat, campaign.seed) for repeat in range(most)]
        limit = most if most > least else None
        steps.append(PlannedStep(name, entry.needs, after[name], cases[name], rounds[:least], rounds[least:], limit))
    return Plan(source, campaign, steps)


def _repeats(step: str, campaign: Campaign) -> tuple[int, int]:
    """The least and the most repeats of a step.

    A step that makes an output runs once unless it sets `repeats` itself, because making the same output again measures
    little.
    """
    entry = campaign.steps[step]
    repeats = entry.repeats or (1 if entry.kind in KINDS and KINDS[entry.kind].config.has_output else campaign.repeats)
    most = entry.max_repeats or campaign.max_repeats
    return (min(FIRST_LOOK, most), most) if repeats == "auto" else (repeats, repeats)


def _check_size(cases: Mapping[str, int], campaign: Campaign, source: Source) -> None:
    trials = {step: count * _repeats(step, campaign)[1] for step, count in cases.items()}
    if sum(trials.values()) > _MOST_TRIALS:
        message = f"the campaign would have over {_MOST_TRIALS:,} trials, before exclusions. Shrink it, or split it."
        raise source.error(("steps", max(trials, key=trials.__getitem__)), message)


def _round(cases: list[Case], repeat: int, seed: int) -> list[PlannedTrial]:
    """The trials of one repeat. Each repeat has a new order, so that a drift in the machine's speed favours no case."""
    shuffled = random.Random(f"{seed}/{cases[0].step}/{repeat}").sample(cases, len(cases))
    return [PlannedTrial(case, repeat) for case in shuffled]


def _dependencies(name: str, cases: list[Case], campaign: Campaign, source: Source) -> list[str]:
    used = {step: key for case in cases for step, key in references(case.config).items()}
    keys = dict.fromkeys(campaign.steps[name].needs, "needs") | used
    for step, key in keys.items():
        if step not in campaign.steps:
            raise source.error(("steps", name, key), f"there is no step '{step}'. {suggestion(step, campaign.steps)}")
        if step in used and not KINDS[kind := campaign.steps[step].kind].config.has_output:
            message = f"'{step}' is a {kind} step, which has no output. Name a pack step, or use needs to wait for it."
            raise source.error(("steps", name, key), message)
    return list(keys)


def _ordered(after: Mapping[str, list[str]], source: Source) -> list[str]:
    try:
        TopologicalSorter(after).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        message = f"these steps form a cycle: {' needs '.join(cycle)}. Remove one of the edges."
        raise source.error(("steps", cycle[0], "needs"), message) from None
    order: dict[str, None] = {}
    while len(order) < len(after):
        order[next(name for name in after if name not in order and all(step in order for step in after[name]))] = None
    return list(order)


def trial_table(plan: Plan) -> Table:
    after = {step.name: step.after for step in plan.steps}
    rows = [(t.case.step, t.case.kind, t.case.params, t.repeat, after[t.case.step], t.case.id) for t in plan.trials]
    return Table(["step", "kind", "params", "repeat", "needs", "case_id"], rows)
