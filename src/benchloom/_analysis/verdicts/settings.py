"""Tells whether a case did the same work in two runs."""

import json
from collections.abc import Iterator
from typing import Any

from benchloom._analysis.verdicts.cases import ComparedRun, StoredCase
from benchloom._campaign.differences import differences, with_defaults
from benchloom._core.data_source import split_dialect
from benchloom._core.references import referenced_step

ENVIRONMENT = ("env", "runtime_env", "labels", "revision")  # What people change in order to compare.
FROM_HARDWARE = ("gpus", "ranks", "threads")  # The cluster decides these, unless the campaign does.
LENGTH = ("warmup", "iterations", "duration")  # How long it is measured, which leaves its rates as they are.


def changed_settings(before: StoredCase, after: StoredCase, baseline: ComparedRun, run: ComparedRun) -> list[str]:
    """Each change of model, data or settings, in words."""
    ignored = () if _hardware(before, baseline) == _hardware(after, run) else FROM_HARDWARE
    return list(_changes(before, after, baseline, run, (*ignored, *LENGTH)))


def changed_length(before: StoredCase, after: StoredCase) -> list[str]:
    return [_change(*each) for each in differences(*_configs(before, after)) if each[0] in LENGTH]


def leaves(value: Any, name: str = "") -> dict[str, Any]:
    """Flatten nested mappings, and join their keys with dots."""
    if not isinstance(value, dict):
        return {name: value}
    inner = (leaves(item, f"{name}.{key}" if name else key) for key, item in value.items())
    return {key: leaf for each in inner for key, leaf in each.items()}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _changes(
    before: StoredCase, after: StoredCase, baseline: ComparedRun, run: ComparedRun, ignored: tuple[str, ...]
) -> Iterator[str]:
    if before.kind != after.kind:
        yield _change("kind", before.kind, after.kind)
        return
    skipped = {*ENVIRONMENT, *before.neutral_keys, *after.neutral_keys, *ignored}
    old_config, new_config = _configs(before, after)
    for key in sorted(old_config.keys() & new_config.keys() - skipped):
        yield from _changes_of(key, old_config[key], new_config[key], before, after)
        for step in sorted(_steps_used(old_config[key]) & _steps_used(new_config[key])):
            if (old := _source(step, before, baseline)) and (new := _source(step, after, run)):
                neutral = (*new.output_neutral_keys, *FROM_HARDWARE)
                yield from (f"{step}.{each}" for each in _changes(old, new, baseline, run, neutral))


def _configs(before: StoredCase, after: StoredCase) -> tuple[dict[str, Any], dict[str, Any]]:
    if before.config.keys() == after.config.keys():  # The kind need then not be imported.
        return before.config, after.config
    return with_defaults(before.config, before.kind), with_defaults(after.config, after.kind)


def _changes_of(key: str, old: Any, new: Any, before: StoredCase, after: StoredCase) -> Iterator[str]:
    digests = before.inputs.get(key), after.inputs.get(key)
    if key in after.code_keys:  # Its code is what is being compared, and its file moves with each checkout.
        old, new = old.partition(".py:")[2], new.partition(".py:")[2]
    elif all(digests):
        if digests[0] != digests[1] and old == new:
            yield f"{key}: its content changed"
        # A file may move. The splits of a data set on the hub share a commit, so there the config counts too.
        if digests[0] == digests[1] and not (isinstance(old, dict) and "hub" in old):
            old, new = (split_dialect(each)[1].model_dump() for each in (old, new))
    yield from (_change(*each) for each in differences(leaves(old, key), leaves(new, key)))


def _change(name: str, *values: Any) -> str:
    texts = (as_text(value) for value in values)
    return f"{name}: " + " → ".join(text if len(text) <= 60 else f"…{text[-59:]}" for text in texts)


def _steps_used(value: Any) -> set[str]:
    if step := referenced_step(value):
        return {step}
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return {step for item in items for step in _steps_used(item)}


def _source(step: str, user: StoredCase, run: ComparedRun) -> StoredCase | None:
    """The case of `step` whose output `user` took.

    Its axes are among the user's, as `STEP.AXIS` unless they are shared.
    """
    candidates = (case for case in run.cases.values() if case.step == step and case is not user)
    axes = {f"{step}.revision": user.params.get("revision")} | user.params
    return next(
        (case for case in candidates if all(axes.get(f"{step}.{k}") == v for k, v in case.params.items())), None
    )


def _hardware(case: StoredCase, run: ComparedRun) -> tuple[list[str], set[Any]]:
    return case.devices, {leaves(run.nodes.get(host, {})).get("cpu.usable_threads") for host in case.hosts}
