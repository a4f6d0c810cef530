"""The axis `revision`: adding it for `--against` and `bisect`, and checking that it compares something."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchloom._campaign.cases import Case
from benchloom._campaign.exports.packages import commands_of
from benchloom._campaign.inputs import local_inputs
from benchloom._campaign.revisions import WORKING_TREE, Revisions
from benchloom._campaign.schema import Campaign
from benchloom._campaign.source import KeyPath, Source
from benchloom._core.errors import InputError
from benchloom._core.inputs import strings
from benchloom._core.kinds import KINDS


def compared_with(against: str | int | None) -> list[str]:
    """The revisions that `--against` stands for.

    It may be an int, because Prefect reads a hash of only digits as a number.
    """
    return [] if against is None else [str(against), WORKING_TREE]


def with_revisions(campaign: Campaign, compared: Sequence[str]) -> Campaign:
    """Add the axis `revision` to every step, with the first as the baseline. `repeats` defaults to `auto`."""
    steps = {
        name: entry.model_copy(
            update={"matrix": entry.matrix | {"revision": list(compared)}, "baseline": {"revision": compared[0]}}
        )
        for name, entry in campaign.steps.items()
    }
    repeats = campaign.repeats if "repeats" in campaign.model_fields_set else "auto"
    return campaign.model_copy(update={"steps": steps, "repeats": repeats})


def check_revisions(campaign: Campaign, compared: Sequence[str], source: Source, revisions: Revisions) -> None:
    for name in compared:
        revisions.check(name)
    for key, name in _named(campaign):
        if compared:
            raise source.error(key, "--against and bisect set the revision of every step. Remove this key.")
        try:
            revisions.check(name)
        except InputError as error:
            raise source.error(key, str(error)) from None


def check_something_differs(cases: Sequence[Case], source: Source) -> None:
    """Raise if no case reads a file of its revision, because all revisions would then run the same code."""
    compared = [case for case in cases if case.revision and "revision" in case.params]
    if compared and (revision := compared[0].revision) and not any(map(_may_read_its_revision, compared)):
        raise InputError(
            f"{source.name}: no step reads a file that git tracks in {revision.export.checkout}, so every revision "
            "would run the same code. Name a function, model, data or runtime_env.py_modules in that repository."
        )


def _named(campaign: Campaign) -> Iterator[tuple[KeyPath, str]]:
    for step, entry in campaign.steps.items():
        own, axis = [(entry.model_extra or {}).get("revision")], entry.matrix.get("revision", [])
        for key, names in ((["revision"], own), (["matrix", "revision"], axis)):
            yield from ((("steps", step, *key), name) for name in names if name and isinstance(name, str))


def _may_read_its_revision(case: Case) -> bool:
    """Whether it names a file of the export, or something that the project installs."""
    assert case.revision
    assert case.guard
    if case.revision.awaits_build:
        return True
    sources = local_inputs(case.config)
    if any(Path(path).is_relative_to(case.guard.export) for source in sources for path in source.paths):
        return True
    texts = [text for source in sources if source.scope == "module" for text in source.sources()]
    texts += (
        strings(case.config.model_dump(mode="json", exclude={"revision"}, exclude_defaults=True))
        if case.config.runs_program
        else ()
    )
    words = {word for text in texts for word in re.findall(r"[\w-]+", text)}
    names = {name.partition(".")[0] for name in case.guard.packages} | commands_of(case.revision.export)
    return not names.isdisjoint(words | {KINDS.entry(case.kind).module.partition(".")[0]} - {"benchloom"})
