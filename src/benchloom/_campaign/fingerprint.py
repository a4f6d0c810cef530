"""A record of all that decides a run's figures. A resume compares it with the stored one."""

import json
from collections.abc import Iterator
from importlib import metadata
from typing import Any

from benchloom._campaign.cases import Case
from benchloom._campaign.differences import differences, with_defaults
from benchloom._campaign.inputs import Inputs, local_inputs, moved, relocated
from benchloom._campaign.plan import Plan
from benchloom._campaign.revisions import WORKING_TREE
from benchloom._campaign.secrets import without_secret_variables
from benchloom._core.kinds import KINDS
from benchloom._core.masking import has_mark, masked
from benchloom._core.step import Step

_FILES_NAMED = 30
_CONTENT = "the content of "
_WITHOUT_GPUS = " without GPUs"
_CODE = "the digest of the working tree's code"
_VERSION = "Benchloom's version"
_RESUMABLE_RELEASES = ("0.1.0", "0.2.0")  # Releases whose runs this one can finish. See tests/long/test_upgrade.py.


def fingerprint(plan: Plan, inputs: Inputs) -> dict[str, Any]:
    steps = {
        step.name: {
            "repeats": len(step.rounds),
            "is_auto": bool(step.max_repeats),
            "cases": {case.label: _case(case, inputs) for case in step.cases},
        }
        for step in plan.steps
    }
    facts = {"name": plan.campaign.name, _VERSION: metadata.version("benchloom"), "steps": steps}
    return without_secrets(json.loads(json.dumps(facts)))


def without_secrets(facts: dict[str, Any]) -> dict[str, Any]:
    """The fingerprint with its secrets masked, so that a token can be rotated."""
    steps = {
        name: step | {"cases": {label: masked(settings) for label, settings in step["cases"].items()}}
        for name, step in facts["steps"].items()
    }
    return facts | {"steps": steps}


def changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    if before.get(_VERSION) in _RESUMABLE_RELEASES:
        before = before | {_VERSION: now[_VERSION]}
    lines = [_change(*each) for each in differences(before, now) if each[0] != "steps"]
    lines += _comings_and_goings("step", before["steps"], now["steps"])
    for name in (name for name in now["steps"] if name in before["steps"]):
        lines += (f"steps.{name}: {line}" for line in _of_step(before["steps"][name], now["steps"][name]))
    return list(dict.fromkeys(lines))


def _case(case: Case, inputs: Inputs) -> dict[str, Any]:
    settings = _settings(case.config, inputs)
    instead = _settings(case.without_gpus, inputs) if case.without_gpus else {}
    differing = {key + _WITHOUT_GPUS: value for key, value in instead.items() if value != settings.get(key)}
    if case.revision and case.config.revision not in (None, WORKING_TREE):  # A branch may have moved on.
        settings["the revision's commit"] = case.revision.version.git_commit
    elif case.revision:  # Its processes may load any of it.
        settings[_CODE] = case.revision.export.code_digest
    return {"kind": case.kind, "baseline": case.baseline, **settings, **differing}


def _settings(config: Step, inputs: Inputs) -> dict[str, Any]:
    """A case's settings. Files count by their names and content, so that the campaign's folder may move."""
    neutral = config.traits()["neutral_keys"]
    bundles = {source: inputs.bundle(source) for source in local_inputs(config) if source.key not in neutral}
    named = relocated(config, {source: moved(source, bundle, bundle.name) for source, bundle in bundles.items()})
    settings = named.model_dump(mode="json", exclude={*(source.extras_key for source in bundles), *neutral})
    for source, bundle in bundles.items():
        parts = {f"{source.key}'s file {file.name}": file.digest for file in bundle.files}
        for name, digest in (parts if len(parts) <= _FILES_NAMED else {source.key: bundle.key}).items():
            settings[_CONTENT + name] = settings.get(_CONTENT + name, "") + digest  # Two folders may share a name.
    return settings


def _of_step(before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    was_auto = "is_auto" not in before and before["repeats"] == 4  # Up to 0.2.0, `auto` began with four repeats.
    if before["repeats"] != now["repeats"] and not (was_auto and now["is_auto"]):
        yield _change("repeats", before["repeats"], now["repeats"])
    if any(map(has_mark, now["cases"])) and not any(map(has_mark, before["cases"])):
        yield "its matrix has a secret, and an earlier release made the cases' ids from that"
        return
    yield from _comings_and_goings("case", before["cases"], now["cases"])
    for label, new in now["cases"].items():
        old = {_CODE: new.get(_CODE)} | before["cases"].get(label, new)  # Release 0.1.0 kept no digest.
        neutral = KINDS[new["kind"]].config.traits()["neutral_keys"]  # An earlier release may have stored some.
        found = differences(_completed(old, new), _completed(new, old))
        yield from (_change(key, *values) for key, *values in found if key.removesuffix(_WITHOUT_GPUS) not in neutral)


def _completed(settings: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    """Where only the `other` case has a setting of its own for nodes without GPUs, this one has its usual setting."""
    whole = without_secret_variables(with_defaults(settings, settings["kind"]))
    return {key: whole.get(key.removesuffix(_WITHOUT_GPUS)) for key in other if key.endswith(_WITHOUT_GPUS)} | whole


def _comings_and_goings(what: str, before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    added = [f"{what} {name} is new" for name in now if name not in before]
    return added + [f"{what} {name} is gone" for name in before if name not in now]


def _change(key: str, before: Any, now: Any) -> str:
    if key.startswith(_CONTENT):
        return f"{key} has changed" if before and now else f"{key.removeprefix(_CONTENT)} is {'new' if now else 'gone'}"
    return f"{key} was {json.dumps(before)}, and is now {json.dumps(now)}"
