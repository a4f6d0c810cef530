"""Tells whether a case did the same work in two runs."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_jsonable_python

from benchloom._analysis.verdicts.cases import ComparedRun, StoredCase
from benchloom._core.data_source import split_dialect
from benchloom._core.kinds import KINDS
from benchloom._core.references import referenced_step

ENVIRONMENT = ("env", "runtime_env", "labels", "revision")  # What people change in order to compare.
FROM_HARDWARE = ("gpus", "ranks", "threads")  # The cluster decides these, unless the campaign does.
LENGTH = ("warmup", "iterations", "duration")  # How long it is measured, which leaves its rates as they are.


def changed_settings(before: StoredCase, after: StoredCase, baseline: ComparedRun, run: ComparedRun) -> list[str]:
    """Each change of model, data or settings, in words."""
    ignored = () if _hardware(before, baseline) == _hardware(after, run) else FROM_HARDWARE
    return list(_changes(before, after, baseline, run, (*ignored, *LENGTH)))


def changed_length(before: StoredCase, after: StoredCase) -> list[str]:
    return [
        line
        for key in LENGTH
        if key in before.config and key in after.config
        for line in _changes_of(key, before, after)
    ]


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
    yield from _changes_of_new_keys(before, after, (before.config.keys() ^ after.config.keys()) - skipped)
    for key in sorted(before.config.keys() & after.config.keys() - skipped):
        yield from _changes_of(key, before, after)
        for step in sorted(_steps_used(before.config[key]) & _steps_used(after.config[key])):
            if (old := _source(step, before, baseline)) and (new := _source(step, after, run)):
                neutral = (*new.output_neutral_keys, *FROM_HARDWARE)
                yield from (f"{step}.{each}" for each in _changes(old, new, baseline, run, neutral))


def _changes_of_new_keys(before: StoredCase, after: StoredCase, keys: set[str]) -> Iterator[str]:
    """The changes in keys that only one run has.

    Such a key came with a later release, so the other run counts as having its default.
    """
    fields = KINDS[after.kind].config.model_fields if keys and after.kind in KINDS else {}
    for key in sorted(keys & fields.keys()):
        if not fields[key].is_required():
            default = to_jsonable_python(fields[key].get_default(call_default_factory=True))
            if (old := before.config.get(key, default)) != (new := after.config.get(key, default)):
                yield _change(key, old, new)


def _changes_of(key: str, before: StoredCase, after: StoredCase) -> Iterator[str]:
    old, new = before.config[key], after.config[key]
    digests = before.inputs.get(key), after.inputs.get(key)
    if key in after.code_keys:  # Its code is what is being compared, and its file moves with each checkout.
        old, new = old.rpartition(":")[2], new.rpartition(":")[2]
    elif all(digests):
        if digests[0] != digests[1] and old == new:
            yield f"{key}: its content changed"
        # A file may move. The splits of a data set on the hub share a commit, so there the config counts too.
        if digests[0] == digests[1] and not (isinstance(old, dict) and "hub" in old):
            old, new = (split_dialect(each)[1].model_dump() for each in (old, new))
    old, new = leaves(old, key), leaves(new, key)
    yield from (_change(name, old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name))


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
