"""Clean, built copies of a repository's revisions. They are kept in the cache, so that each is built once."""

import logging
import os
import shlex
import weakref
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from benchloom._campaign.exports.benchmark import Script, check_not_renamed, scripts_of, to_borrow
from benchloom._campaign.exports.cache import Entry
from benchloom._campaign.exports.checkouts import Checkout, Checkouts
from benchloom._campaign.exports.export import Export, mend_links
from benchloom._campaign.exports.import_guard import import_guard
from benchloom._campaign.exports.packages import Packages
from benchloom._campaign.exports.placeholders import left_unbuilt, lfs_pointers, unbuilt_code, write_placeholders
from benchloom._campaign.exports.suites import NamedSuite, differing_files, suites_of
from benchloom._campaign.repository import Repository, Version, unhooked_environment
from benchloom._campaign.schema import Campaign
from benchloom._campaign.source import Source
from benchloom._core.cache import hold
from benchloom._core.errors import InputError
from benchloom._core.guard.guard import guarded_environment
from benchloom._core.imports import EXPORT_MARK
from benchloom._core.machine_lock import this_machine_alone
from benchloom._core.masking import masked_text
from benchloom._core.supervisor import Supervisor

WORKING_TREE = "working-tree"
_LINES_SHOWN = 20
_log = logging.getLogger(__name__)


class Revision(NamedTuple):
    export: Export
    version: Version
    awaits_build: bool = False  # In a dry run.


class _Content(NamedTuple):
    """A revision's own files."""

    version: Version
    names: list[str]
    key: object  # It changes whenever the files do.
    write: Callable[[Path], None]


def repository_of(source: Source) -> Repository:
    """The repository that holds the campaign file, or else the one that holds the current folder."""
    try:
        repository = Repository.around(source.folder)
    except InputError as error:
        try:
            repository = Repository.around(Path.cwd())
        except InputError:
            raise error from None
    repository.check_is_whole()
    return repository


class Revisions:
    """The revisions of one campaign. If the campaign names none, git is not needed."""

    def __init__(self, source: Source, campaign: Campaign, *, dry_run: bool = False) -> None:
        self._source, self._campaign, self._build, self._dry_run = source, campaign, campaign.build, dry_run
        self._made: dict[str, Revision] = {}

    def check(self, name: str) -> None:
        """Raise unless the revision exists. This is quick, so all revisions are checked before any is built."""
        self._repository.commit("HEAD" if name == WORKING_TREE else name)

    def get(self, name: str) -> Revision:
        if name not in self._made:
            try:
                content = self._working_tree() if name == WORKING_TREE else self._commit(name)
                self._made[name] = self._export(name, content)
            except OSError as error:
                raise InputError(f"{name} cannot be exported: {error}. See BENCHLOOM_CACHE.") from None
        return self._made[name]

    @cached_property
    def checkouts(self) -> Checkouts:
        return Checkouts(map(Checkout, self._repository.working_trees()))

    @cached_property
    def _repository(self) -> Repository:
        return repository_of(self._source)

    @cached_property
    def _scripts(self) -> list[Script]:
        return scripts_of(self._campaign, self._source, self.checkouts)

    @cached_property
    def _suites(self) -> list[NamedSuite]:
        return suites_of(self._campaign, self._source, self.checkouts)

    def _working_tree(self) -> _Content:
        names = self._repository.working_files()
        return _Content(self._repository.version(), names, self._stamps(names), partial(self._repository.copy, names))

    def _commit(self, name: str) -> _Content:
        """A submodule may be absent only if the checkout does without the very same."""
        repository = self._repository
        commit = repository.commit(name).hash
        absent = repository.absent_submodules(commit)
        for path, _ in absent.items() - (repository.absent_submodules("HEAD").items() if absent else set()):
            raise InputError(
                f"Revision {name} needs a commit of the submodule {path} that this clone lacks. "
                f"Run `git submodule update --init --recursive` and `git -C {shlex.quote(path)} fetch`."
            )
        for path in absent:
            _log.warning("Revision %s goes without the submodule %s, which is not checked out", name, path)
        version = Version(commit, git_dirty=False)
        return _Content(version, repository.files(commit), [commit, absent], partial(repository.export, commit))

    def _stamps(self, names: Iterable[str | Path]) -> list[object]:
        facts = {str(name): (self._repository.root / name).lstat() for name in names}
        return [(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in facts.items()]

    def _draft(self, name: str, content: _Content) -> Export:
        """The export as it will be before its build, but with no folder and no digests yet."""
        checkout, names = self.checkouts[0], set(content.names)
        versions = [each for each in checkout.version_files if str(each.with_name("__init__.py")) in names]
        borrowed = [each for each in (*to_borrow(self._scripts, checkout, names), *versions) if str(each) not in names]
        commit = name != WORKING_TREE and content.version.git_commit
        of_suites = differing_files(self._suites, checkout, commit) if commit else []
        borrowed += [each for each in of_suites if os.path.isfile(checkout.root / each) and each not in borrowed]
        superseded = {
            each: self._repository.text(commit, each) if commit and each.suffix == ".py" else ""
            for each in of_suites
            if str(each) in names
        }
        names -= set(map(str, superseded))
        missing = {} if self._build else unbuilt_code(self.checkouts, {*names, *map(str, borrowed)}, name)
        return Export(name, self.checkouts, Path(), dict.fromkeys(names, ""), missing, borrowed, superseded)

    def _export(self, name: str, content: _Content) -> Revision:
        draft = self._draft(name, content)
        key = [str(draft.checkout), content.key, self._stamps(draft.borrowed), sorted(draft.placeholders)]
        key += map(str, draft.superseded)
        built, unbuilt = (Entry([*key, build], draft.checkout.name) for build in (self._build, []))
        awaits_build = bool(self._dry_run and self._build and built.cached() is None)
        entry = unbuilt if awaits_build else built
        draft, log = replace(draft, folder=entry.folder), None if entry == unbuilt else entry.home / "build.log"
        weakref.finalize(self.checkouts, hold(entry.home).close)  # Each export refers to these, and so does its plan.
        # A build would disturb another run. That run may want this entry too, so the machine's lock comes first.
        with this_machine_alone(shared=True) if log else nullcontext():
            files, missing = entry.files(partial(self._write, draft, content, log)), draft.placeholders
        if log:
            write_placeholders(missing := left_unbuilt(self.checkouts, files, name), entry.folder)
        pointers = lfs_pointers(entry.folder, draft.files, name) if entry.cached() is None else {}
        export = replace(draft, files=files, placeholders=missing | pointers)
        export.remove_stale_links()
        return Revision(export, content.version, awaits_build)

    def _write(self, draft: Export, content: _Content, build_log: Path | None) -> bool:
        """Write the export, and build it if there is a log for that. Return whether it is whole."""
        folder = draft.folder
        content.write(folder)
        for name in draft.superseded:
            (folder / name).unlink()
        own = [name for name in draft.borrowed if name not in self.checkouts[0].version_files]
        own = [name for name in own if not any(suite.has(name) for suite in self._suites)]
        check_not_renamed(own, self._scripts, draft.checkout, folder, draft.revision)
        self._repository.copy(list(map(str, draft.borrowed)), folder)
        write_placeholders(draft.placeholders, folder)
        mend_links(folder, self.checkouts)
        (folder / EXPORT_MARK).touch()
        if build_log:
            self._run_build(draft, build_log)
        return not lfs_pointers(folder, draft.files, draft.revision)

    def _run_build(self, sources: Export, log: Path) -> None:
        name, folder, packages = sources.revision, sources.folder, Packages(sources)
        guard = import_guard(sources, packages, [*packages.homes, *packages.renamed])
        env = guarded_environment(guard, log.with_name("guard"), unhooked_environment())
        _log.info("Building %s", name)
        failed = f"the build of {name} failed: `{shlex.join(self._build)}`"
        with log.open("wb") as file:
            try:
                with Supervisor(env=env, cwd=folder, stdout=file, stderr=file) as supervisor:
                    supervisor.start(self._build)
                    ended = supervisor.wait()
            except OSError as error:
                raise self._source.error(("build",), f"{failed} cannot be started: {error.strerror}.") from None
            finally:
                log.write_text(printed := masked_text(log.read_text("utf-8", errors="replace")), "utf-8")
        if ended.code:
            lines = printed.splitlines()[-_LINES_SHOWN:]
            raise self._source.error(("build",), "\n".join([f"{failed} {ended}. Its log is {log}", *lines]))
