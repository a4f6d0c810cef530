"""Multiplies a step's matrix out into checked cases."""

import copy
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

from benchloom._campaign.overrides import assign, key_parts
from benchloom._campaign.revisions import WORKING_TREE, Revision, Revisions
from benchloom._campaign.schema import Campaign, StepEntry, validated
from benchloom._campaign.secrets import masking_axes, values_of
from benchloom._campaign.source import KeyPath, Source
from benchloom._core.errors import InputError, suggestion
from benchloom._core.expect import is_among
from benchloom._core.guard.guard import Guard
from benchloom._core.inputs import Reads, marked
from benchloom._core.kinds import KINDS
from benchloom._core.masking import remember
from benchloom._core.references import references
from benchloom._core.step import Step, TimedStep
from benchloom._core.suite import Suite


@dataclass(frozen=True)
class Case:
    step: str
    kind: str
    params: dict[str, Any]
    config: Step
    inputs: dict[str, str] = field(default_factory=dict)  # The case of each step whose output this one uses.
    baseline: str | None = None  # The id of the case that this one is compared with.
    without_gpus: Step | None = None  # Its config on a cluster that has none, if that differs.
    revision: Revision | None = None  # Where its files come from, unless they are read from the checkout as it is.
    guard: Guard | None = None  # What keeps its trials to that revision.
    has_rivals: bool = False  # Its step has other cases.
    is_paired: bool = False  # Several cases of its step allow lockstep, so the step is judged by total time.

    @property
    def id(self) -> str:
        return case_id(self.step, self.params)

    @property
    def has_open_length(self) -> bool:
        return self.is_paired and isinstance(self.config, TimedStep) and self.config.has_open_length

    @property
    def label(self) -> str:
        return f"{self.step}[{describe_params(self.params)}]" if self.params else self.step

    def removed_benchmarks(self) -> list[str]:
        """Those that its revision's own suite had, and the working tree's lacks."""
        if not (self.revision and isinstance(config := self.config, Suite)):
            return []
        folder, removed = self.revision.export.folder, set[str]()
        for name, source in self.revision.export.superseded.items():
            if (file := folder / name).is_relative_to(config.suite):
                today = file.read_text(errors="replace") if file.is_file() else ""
                removed |= config.benchmarks_in(file, source) - config.benchmarks_in(file, today)
        return sorted(removed)


def case_id(step: str, params: Mapping[str, Any]) -> str:
    """Stored with results to follow a case across runs and releases, so this formula must never change."""
    return hashlib.sha256(_canonical([step, params]).encode()).hexdigest()[:16]


def describe_params(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in params.items())


def own_cases(step: str, campaign: Campaign, source: Source, revisions: Revisions) -> list[Case]:
    """The cases of the step's own matrix.

    Excluded cases are not checked, because they may be excluded for being invalid.
    """
    entry = campaign.steps[step]
    _check_matrix(step, entry, source)
    combinations = [dict(zip(entry.matrix, values, strict=True)) for values in product(*entry.matrix.values())]
    kept = [params for params in combinations if not _excluded(params, entry)]
    cases = [_case(step, params, campaign, source, revisions) for params in kept]
    if any(case.without_gpus and references(case.without_gpus) != references(case.config) for case in cases):
        raise source.error(("steps", step, "without_gpus"), "this cannot change which steps' output is used.")
    return cases


def with_inputs(step: str, entry: StepEntry, cases: Mapping[str, list[Case]], source: Source) -> list[Case]:
    """The step's cases, once for each case of the steps whose output they use, whose axes become `STEP.AXIS`."""
    crossed = [each for case in cases[step] for each in _crossed(case, cases)]
    _check_rules(step, entry, crossed, source)
    if kept := [case for case in crossed if not _excluded(case.params, entry)]:
        shown = masking_axes([case.params for case in kept])
        return _with_baselines([replace(case, params=shown(case.params)) for case in kept], shown(entry.baseline))
    raise source.error(("steps", step, "exclude"), "this leaves no case. Exclude less, or remove the step.")


def _with_baselines(cases: list[Case], values: dict[str, Any]) -> list[Case]:
    """Give each case its baseline: the case that has `values` and is otherwise equal, if there is one.

    With no `values`, the baseline is the first case.
    """
    ids = {_canonical(case.params): case.id for case in cases}
    willing = [case for case in cases if isinstance(case.config, TimedStep) and case.config.lockstep is not False]
    cases = [replace(case, has_rivals=len(cases) > 1, is_paired=len(willing) > 1) for case in cases]
    return [
        replace(case, baseline=ids.get(_canonical(case.params | values)) if values else cases[0].id) for case in cases
    ]


def _crossed(case: Case, cases: Mapping[str, list[Case]]) -> Iterator[Case]:
    """The case, once for each combination of the cases whose output it uses.

    The axis `revision` is shared: a case takes the output that its own revision made, if there is one.
    """
    shared = [("revision", case.params["revision"])] if "revision" in case.params else []
    usable = (
        [used for used in cases[step] if all(each in used.params.items() for each in shared)] or cases[step]
        for step in references(case.config)
    )
    for chosen in product(*usable):
        axes = {
            f"{u.step}.{axis}": value for u in chosen for axis, value in u.params.items() if (axis, value) not in shared
        }
        yield replace(case, params=case.params | axes, inputs={used.step: used.id for used in chosen})


def _case(step: str, params: dict[str, Any], campaign: Campaign, source: Source, revisions: Revisions) -> Case:
    """Make one case.

    With a `build`, even the working tree is exported, because a build must not write to the checkout.
    """
    entry = campaign.steps[step]
    name = params.get("revision", (entry.model_extra or {}).get("revision")) or (campaign.build and WORKING_TREE)
    revision = revisions.get(name) if name and isinstance(name, str) else None
    config = partial(_config, step, params, campaign, source, revision)
    usual, on_cpus = config({}), config(entry.without_gpus) if entry.without_gpus else None
    return Case(step, entry.kind, params, usual, without_gpus=on_cpus, revision=revision)


def _config(
    step: str,
    params: dict[str, Any],
    campaign: Campaign,
    source: Source,
    revision: Revision | None,
    instead: dict[str, Any],
) -> Step:
    entry, kind = campaign.steps[step], KINDS[campaign.steps[step].kind]
    fields = kind.config.model_fields
    # pydantic checks no default, and an input's must be found like any other.
    inputs = {
        key: fields[key].get_default(call_default_factory=True)
        for key in marked(kind.config, Reads)
        if not fields[key].is_required()
    }
    settings = copy.deepcopy(
        {"seed": campaign.seed, "retries": campaign.retries, **inputs, **(entry.model_extra or {}), **instead}
    )
    for axis in sorted(params, key=len):  # `args` before `args.length`, which it would overwrite.
        try:
            assign(settings, _key_of(axis, kind.config), copy.deepcopy(params[axis]))
        except InputError as error:
            raise source.error(("steps", step, "matrix", axis), str(error)) from None
    if not kind.needs_torch and fields["gpus"].default is None and not kind.config.takes_gpu(settings):
        settings.setdefault("gpus", 0)
    if isinstance(env := settings.get("env", {}), dict):
        settings["env"] = campaign.env | env | values_of([*campaign.secrets, *entry.secrets])

    def locate(key: KeyPath) -> KeyPath:
        axes = (
            axis
            for axis in params
            if key and all(a == b for a, b in zip(_key_of(axis, kind.config), key, strict=False))
        )
        if axis := next(axes, None):
            return "steps", step, "matrix", axis
        return "steps", step, *(["without_gpus"] if instead else []), *key

    export = revision.export if revision else None
    try:
        config = validated(
            kind.config, settings, source, locate=locate, other_keys=StepEntry.model_fields, export=export
        )
    except InputError as error:
        if revision and revision.awaits_build and all("there is no f" in line for line in str(error).splitlines()):
            return kind.config.model_construct(**settings)  # The build may make the files that are missing.
        raise
    remember(config.runtime_env)  # It now has the content of its files of requirements.
    if (names := config.metric_names()) is not None:
        for metric in (metric for metric in config.expect if not is_among(metric, names)):
            message = f"this step gives no such metric. Choose from: {', '.join(sorted(names))}."
            raise source.error(locate(("expect", metric)), message)
    return config


def _key_of(axis: str, config: type[Step]) -> list[str]:
    parts = list(key_parts(axis))
    return [config.axes_key, *parts] if config.axes_key and parts[0] not in config.model_fields else parts


def _check_matrix(step: str, entry: StepEntry, source: Source) -> None:
    if entry.kind not in KINDS:
        raise source.error(("steps", step, "kind"), f"unknown kind '{entry.kind}'. {suggestion(entry.kind, KINDS)}")
    for name in KINDS[entry.kind].config.model_fields.keys() & {*StepEntry.model_fields, *Step.__class_vars__}:
        raise source.error(("steps", step, "kind"), f"'{entry.kind}' has a key '{name}', a name that Benchloom uses.")
    for axis, values in entry.matrix.items():
        key = ("steps", step, "matrix", axis)
        if axis in StepEntry.model_fields:
            raise source.error(key, f"a matrix cannot vary '{axis}'. Write a step for each value.")
        if len(set(map(_canonical, values))) < len(values):
            raise source.error(key, "a value stands twice. Remove it, and use repeats to run a case again.")


def _check_rules(step: str, entry: StepEntry, cases: list[Case], source: Source) -> None:
    """Refuse an `exclude` or `baseline` that names an unknown axis or value, as it would silently match nothing.

    The check is skipped if `--set` changed a matrix, because a rule may then rightly match nothing.
    """
    axes = {axis: list(values) for axis, values in entry.matrix.items()}
    for case in cases:
        for axis in case.params.keys() - entry.matrix.keys():
            axes.setdefault(axis, []).append(case.params[axis])
    if not cases or any("matrix" in key for key in source.overrides):
        return
    rules = [*(("exclude", rule) for rule in entry.exclude), ("baseline", entry.baseline)]
    for key, axis, value in ((("steps", step, name), *pair) for name, rule in rules for pair in rule.items()):
        if axis not in axes:
            raise source.error(key, f"'{axis}' is not an axis of the matrix. {suggestion(axis, axes)}")
        if _canonical(value) not in (choices := set(map(_canonical, axes[axis]))):
            raise source.error(key, f"{axis} is never {_canonical(value)}. Choose from: {', '.join(sorted(choices))}.")


def _excluded(params: Mapping[str, Any], entry: StepEntry) -> bool:
    return any(
        all(axis in params and _canonical(params[axis]) == _canonical(value) for axis, value in rule.items())
        for rule in entry.exclude
    )


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
