"""What a trial of a revision may read, and the watch that its rank keeps over that."""

import marshal
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any

from benchloom._core.errors import InputError
from benchloom._core.guard.reads import ReadWatch
from benchloom._core.guard.startup.sitecustomize import FOLDER, SETTINGS, Redirect
from benchloom._core.pace import Turns

DETAIL = "revision_files"  # The key of a trial's `details`.
BUILD_ADVICE = "Give the campaign a `build` that makes it in place, in the folder where it runs."
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
# The fields that a `Redirect` needs. Each child process reads them, so it gets no others.
_OF_IMPORTS = (
    *("revision", "export", "exports", "checkouts", "foreign"),
    *("packages", "renamed", "namespaces", "roots", "beside", "compiles"),
)


@dataclass(frozen=True)
class Guard:
    """Relative names start at `export`, which differs on a node that has a copy."""

    revision: str
    export: str
    exports: str  # The folder of all exports.
    checkouts: list[str]  # The repository's working trees.
    foreign: list[str] = field(default_factory=list)  # Their folders that are not the project's, such as other clones.
    packages: dict[str, str | None] = field(default_factory=dict)  # Each one's parent, if this revision has it.
    renamed: dict[str, str] = field(default_factory=dict)  # The folder of each package installed by another name.
    namespaces: dict[str, list[str]] = field(default_factory=dict)
    roots: list[str] = field(default_factory=list)  # Where to look for a module that is found nowhere else.
    beside: list[str] = field(default_factory=list)  # The import folders of a benchmark outside the repository.
    compiles: bool = False  # Whether the project has sources to compile.
    changed: list[str] | None = None  # The files in which the step's revisions differ, if it has several.
    placeholders: dict[str, str] = field(default_factory=dict)  # What stands for a missing file, with its error.
    off_limits: list[str] = field(default_factory=list)  # Other versions of the project's files.
    # Installed modules that Ray may import too, each with the export's. Only reading one without the other counts.
    shared: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)  # Data in the checkout, which a trial may read.
    borrowed: list[str] = field(default_factory=list)  # What is known to come from the working tree.

    @property
    def watched(self) -> frozenset[str]:
        """The export's files for which it matters whether the trial opens them."""
        names = *(self.changed or ()), *self.placeholders, *self.shared.values()
        return frozenset(f"{self.export}/{name}" for name in names)


@contextmanager
def guarding(
    guard: Guard, folder: Path, report: Callable[[str, dict[str, Any]], None], turns: Turns, *, own: bool
) -> Iterator[None]:
    """Guard the processes that start in the block, and with `own` this one too. `folder` is for the guard's files.

    A refusal takes the place of an error in the block, which it has probably caused.
    """
    os.environ.update(guarded_environment(guard, folder, os.environ))
    if own:
        Redirect(_settings(guard, folder) | {"exempt": ["benchloom"]}).install()
        _keep_in_subprocesses(os.environ[SETTINGS])
    with ReadWatch() as reads:
        reads.watch(guard.watched, writing_too=True)
        reads.watch([*guard.off_limits, *guard.shared, *guard.ignored])
        turns.pauses.append(reads.ignoring)
        try:
            yield
        finally:
            turns.pauses.remove(reads.ignoring)
            read = reads.so_far()
            read -= reads.were_rewritten(read.intersection(guard.off_limits))  # By an editor, or as a growing log.
            report("details", {DETAIL: _details(guard, read)})
            if strays := _strays(guard, read):
                report("strayed", {"error": _strayed(guard, strays[0])})
            _check(guard, read, os.fsdecode((folder / "refusals").read_bytes()).split("\0")[:-1])


def guarded_environment(guard: Guard, folder: Path, given: Mapping[str, str]) -> dict[str, str]:
    """The variables that lead a process's imports and programs to the export. They name files in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "refusals").touch()
    (folder / "settings").write_bytes(marshal.dumps(settings := _settings(guard, folder)))

    def moved(entry: str) -> str:
        counterpart = entry.startswith("/") and Redirect(settings).counterpart(os.path.realpath(entry))
        return f"{counterpart}:{entry}" if counterpart and os.path.isdir(counterpart) else entry

    paths = {name: ":".join(map(moved, given[name].split(":"))) for name in _SEARCH_PATHS if name in given}
    return {**given, **paths, **_variables(str(folder / "settings"), given.get("PYTHONPATH", ""))}


def _keep_in_subprocesses(settings: str) -> None:
    """A benchmark that gives a child an `env` of its own would otherwise drop the guard with the PYTHONPATH."""
    start = subprocess.Popen.__init__

    @wraps(start)
    def guarded(*arguments: Any, **options: Any) -> None:
        if (env := options.get("env")) is not None and all(isinstance(name, str) for name in env):
            options["env"] = {**env, **_variables(settings, os.fsdecode(env.get("PYTHONPATH", "")))}
        start(*arguments, **options)

    subprocess.Popen.__init__ = guarded  # type: ignore[method-assign]


def _variables(settings: str, python_path: str) -> dict[str, str]:
    return {SETTINGS: settings, "PYTHONPATH": f"{FOLDER}:{python_path}" if python_path else FOLDER}


def _settings(guard: Guard, folder: Path) -> dict[str, Any]:
    return {key: getattr(guard, key) for key in _OF_IMPORTS} | {"refusals": str(folder / "refusals"), "exempt": []}


def _strays(guard: Guard, read: set[str]) -> list[str]:
    instead = (file for file, own in guard.shared.items() if f"{guard.export}/{own}" not in read)
    return sorted(read.intersection([*guard.off_limits, *instead]))


def _details(guard: Guard, read: set[str]) -> dict[str, Any]:
    seen = (file for file in sorted(read.intersection(guard.ignored)))
    unnamed = [file for file in seen if not any(Path(file).is_relative_to(each) for each in guard.borrowed)]
    details: dict[str, Any] = {"from_working_tree": guard.borrowed + unnamed}
    if strays := _strays(guard, read):
        details["other_versions_read"] = strays
    if guard.changed is not None:
        details |= {
            "changed": len(guard.changed),
            "loaded": [n for n in guard.changed if f"{guard.export}/{n}" in read],
        }
    return details


def _strayed(guard: Guard, file: str) -> str:
    is_in_checkout = any(Path(file).is_relative_to(each) for each in guard.checkouts) and "/site-packages/" not in file
    return (
        f"{file} was read from {'the checkout' if is_in_checkout else 'an installed copy'}, and not from revision "
        f"{guard.revision}. Name it in `files`, or have `build` make it. A program then finds it by its relative "
        "path, and a function by a path that starts at `__file__`. A Python process must keep the PYTHONPATH that "
        "it gets, and run without -I, -E and -S. If another program read it, run again."
    )


def _check(guard: Guard, read: set[str], extensions: list[str]) -> None:
    for name, error in guard.placeholders.items():
        if f"{guard.export}/{name}" in read:
            raise InputError(error) from None
    for file in extensions:
        raise InputError(
            f"The project needs {file}, which was not built from revision {guard.revision}. {BUILD_ADVICE}"
        ) from None
