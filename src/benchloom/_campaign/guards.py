"""Gives each case of a revision its guard, and refuses the paths that would lead it to another version's files."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from benchloom._campaign.cases import Case
from benchloom._campaign.exports import other_versions
from benchloom._campaign.exports.export import Export
from benchloom._campaign.exports.file_types import TO_COMPILE
from benchloom._campaign.exports.import_guard import import_guard
from benchloom._campaign.exports.packages import Packages, installed, normalized, top_level
from benchloom._campaign.inputs import local_inputs
from benchloom._campaign.revisions import Revision
from benchloom._campaign.schema import Campaign
from benchloom._campaign.source import Source
from benchloom._core.guard.guard import Guard
from benchloom._core.inputs import Input, Reads, marked, strings
from benchloom._core.kinds import KINDS

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")  # The guard leads these to the export.
_MOST_DATA_FILES = 500  # That are watched only so that the run can name them.


def with_guards(cases: Mapping[str, list[Case]], campaign: Campaign, source: Source) -> dict[str, list[Case]]:
    revisions = {case.revision for each in cases.values() for case in each if case.revision}
    project, guarded = _Project(sorted(revisions, key=lambda each: each.export.revision)), {}
    for revision in revisions if campaign.build else ():
        if error := project.path_error(revision, campaign.build):
            raise source.error(("build",), error)
    for step, each in cases.items():
        changed = _changed({case.revision.export for case in each if case.revision})
        for case in each:
            for key, texts in _free_texts(case):
                if case.revision and (error := project.path_error(case.revision, texts)):
                    raise source.error(("steps", step, key), error)
        guarded[step] = [replace(c, guard=project.guard(c, c.revision, changed)) if c.revision else c for c in each]
    return guarded


class _Project:
    """What the guards of a campaign's cases have in common."""

    def __init__(self, revisions: list[Revision]) -> None:
        self._exports = [each.export for each in revisions]
        self._packages = {export: Packages(export) for export in self._exports}
        self._differing = cache(lambda each: other_versions.in_checkouts(each.export, each.version.git_commit))
        self._names, self._copies = cache(self._import_names), cache(self._installed_copies)

    def guard(self, case: Case, revision: Revision, changed: list[str] | None) -> Guard:
        export, packages = revision.export, self._packages[revision.export]
        modules = (
            [] if revision.awaits_build else [each for each in local_inputs(case.config) if each.scope == "module"]
        )
        runs_users_code = modules or case.config.runs_program
        texts = _texts(case, modules) if runs_users_code else ()
        guard = replace(
            import_guard(export, packages, self._names(texts) if runs_users_code else self._declared_names(case)),
            compiles=any(name.endswith(TO_COMPILE) for name in export.files),
            changed=changed,
            placeholders=export.placeholders,
            off_limits=list(map(str, self._differing(revision))),
            ignored=[str(export.checkout / name) for name in export.checkouts[0].ignored_data[:_MOST_DATA_FILES]],
            borrowed=sorted(map(str, {*export.lent, *(export.checkout / name for name in export.borrowed)})),
        )
        if not runs_users_code:
            return guard
        return replace(
            guard,
            roots=list(map(str, packages.roots)),
            beside=[os.path.realpath(r) for each in modules for r in each.roots if not r.is_relative_to(export.folder)],
            off_limits=[*guard.off_limits, *map(str, self._copies(texts))],
            shared=other_versions.installed_here(packages.homes),
        )

    def path_error(self, revision: Revision, texts: list[str]) -> str | None:
        """The error for an absolute path to a file or folder of a checkout that is not as the revision has it."""
        for path in other_versions.absolute_paths(texts):
            if found := revision.export.checkouts.locate(path):
                checkout, name = found
                is_data = checkout.ignores(name) and os.path.isdir(path)
                if not is_data and any(file.is_relative_to(checkout.root / name) for file in self._differing(revision)):
                    return (
                        f"{path} is in the checkout, and not as revision {revision.export.revision} has it. "
                        "Use a relative path, and in a step name it in `files` too."
                    )
        return None

    @cached_property
    def _declared(self) -> set[str]:
        return {name for packages in self._packages.values() for name in packages.declared}

    def _import_names(self, texts: tuple[str, ...]) -> list[str]:
        """The project's, in all revisions. One that lacks a name must not get the installed copy."""
        names = {name for packages in self._packages.values() for name in (*packages.homes, *packages.renamed)}
        return sorted(names.union(*map(top_level, installed(self._declared, other_versions.sites_in(texts)))))

    def _declared_names(self, case: Case) -> list[str]:
        """A kind that runs none of the user's code takes from the export only what the project says it installs."""
        known = self._declared.union(
            *map(top_level, installed(self._declared)), [KINDS.entry(case.kind).module.partition(".")[0]]
        )
        return [name for name in self._names(()) if {name, normalized(name), name.partition(".")[0]} & known]

    def _installed_copies(self, texts: tuple[str, ...]) -> list[Path]:
        sites = other_versions.sites_in(texts)
        packages = other_versions.installed_packages(self._names(texts), installed(self._declared), sites)
        return packages + other_versions.installed_programs(self._exports, texts)


def _texts(case: Case, modules: list[Input]) -> tuple[str, ...]:
    """All that may name a program or an environment: the case's PATH, its settings, and its benchmark's source."""
    search_path = case.config.env.get("PATH", os.environ.get("PATH", ""))
    sources = [text for each in modules for text in each.sources()]
    return search_path, *sources, *sorted({text for _, each in _free_texts(case) for text in each if "/" in text})


def _changed(exports: set[Export]) -> list[str] | None:
    if len(exports) < 2:
        return None
    names = {name for export in exports for name in export.files}
    return sorted(name for name in names if len({export.files.get(name) for export in exports}) > 1)


def _free_texts(case: Case) -> Iterator[tuple[str, list[str]]]:
    """The texts under each key that is no input, and so was not resolved."""
    config = case.config
    if case.revision and not case.revision.awaits_build:
        inputs = {*marked(type(config), Reads), *(source.extras_key for source in local_inputs(config))}
        settings = config.model_dump(mode="json", exclude=inputs, exclude_defaults=True)
        settings["runtime_env"] = config.runtime_env.get("env_vars", {})
        for key, value in settings.items():
            is_environment = key in ("env", "runtime_env")
            yield (
                key,
                list(strings([v for k, v in value.items() if k not in _SEARCH_PATHS] if is_environment else value)),
            )
