"""What a trial of a revision may read, and the watch that its rank keeps over that."""

import marshal
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchloom._core.errors import InputError
from benchloom._core.guard.reads import Reads
from benchloom._core.guard.startup.sitecustomize import FOLDER, SETTINGS, Redirect

DETAIL = "revision_files"  # The key of a trial's `details`.
BUILD_ADVICE = "Give the campaign a `build` that makes it in the folder where it runs."
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Guard:
    """Relative names start at `export`, which differs on a node that has a copy."""

    revision: str
    export: str
    exports: str  # The folder of all exports.
    checkouts: list[str]  # The repository's working trees.
    foreign: list[str] = field(default_factory=list)  # Their folders that are not the project's, such as other clones.
    packages: dict[str, str | None] = field(default_factory=dict)  # Each one's parent, if this revision has it.
    namespaces: dict[str, list[str]] = field(default_factory=dict)
    roots: list[str] = field(default_factory=list)  # Where to look for a module that is found nowhere else.
    beside: list[str] = field(default_factory=list)  # The import folders of a benchmark outside the repository.
    unbuilt: bool = False  # The project has sources to compile, and the campaign has no `build`.
    changed: list[str] | None = None  # The files in which the step's revisions differ, if it has several.
    placeholders: dict[str, str] = field(default_factory=dict)  # What stands for a missing file, with its error.
    off_limits: list[str] = field(default_factory=list)  # Other versions of the project's files.
    ignored: list[str] = field(default_factory=list)  # Data in the checkout, which a trial may read.
    borrowed: list[str] = field(default_factory=list)  # What is known to come from the working tree.


@contextmanager
def guarding(guard: Guard, folder: Path, report: Callable[[str, dict[str, Any]], None], *, own: bool) -> Iterator[None]:
    """Guard the processes that start in the block, and with `own` this one too. `folder` is for the guard's files.

    A refusal takes the place of an error in the block, which it has probably caused.
    """
    folder.mkdir(parents=True)
    refusals = folder / "refusals"
    refusals.touch()
    settings = _settings(guard, refusals)
    (folder / "settings").write_bytes(marshal.dumps(settings))
    os.environ.update(_environment(Redirect(settings), folder / "settings", os.environ))
    if own:
        Redirect(settings | {"exempt": ["benchloom"]}).install()
    with Reads() as reads:
        reads.watch(
            (f"{guard.export}/{name}" for name in (*(guard.changed or ()), *guard.placeholders)), writing_too=True
        )
        reads.watch([*guard.off_limits, *guard.ignored])
        try:
            yield
        finally:
            read = reads.so_far()
            report("details", {DETAIL: _details(guard, read)})
            if strays := sorted(read.intersection(guard.off_limits)):
                report("strayed", {"error": _strayed(guard, strays[0])})
            _check(guard, read, os.fsdecode(refusals.read_bytes()).split("\0")[:-1])


def first_on_path(folders: list[str]) -> None:
    """Make this process and its children import from these folders first, even what is already imported."""
    names = (
        {name.partition(".")[0] for name in sys.modules}
        - sys.stdlib_module_names
        - {"benchloom", "__main__", "sitecustomize"}
    )
    shadowed = {name for name in names if any(_has_module(folder, name) for folder in folders)}
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
        del sys.modules[name]
    sys.path[:0] = folders
    # A child starts with less of the standard library imported, so a benchmark named queue.py would break it.
    safe = [folder for folder in folders if sys.stdlib_module_names.isdisjoint(_module_files(folder))]
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    paths = [*(each for each in given if each == FOLDER), *safe, *given]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, paths)))


def _has_module(folder: str, name: str) -> bool:
    return os.path.isfile(f"{folder}/{name}.py") or os.path.isfile(f"{folder}/{name}/__init__.py")


def _module_files(folder: str) -> Iterator[str]:
    return (path.stem for path in Path(folder).glob("*.py"))


def _settings(guard: Guard, refusals: Path) -> dict[str, Any]:
    """Only what a `Redirect` needs, because each child process reads it."""
    keys = (
        "revision",
        "export",
        "exports",
        "checkouts",
        "foreign",
        "packages",
        "namespaces",
        "roots",
        "beside",
        "unbuilt",
    )
    return {key: getattr(guard, key) for key in keys} | {"refusals": str(refusals), "exempt": []}


def _environment(redirect: Redirect, settings: Path, given: Mapping[str, str]) -> dict[str, str]:
    def moved(folder: str) -> str:
        counterpart = folder.startswith("/") and redirect.counterpart(os.path.realpath(folder))
        return os.pathsep.join([counterpart, folder]) if counterpart and os.path.isdir(counterpart) else folder

    paths = {
        name: os.pathsep.join(map(moved, given[name].split(os.pathsep))) for name in _SEARCH_PATHS if name in given
    }
    return paths | {
        SETTINGS: str(settings),
        "PYTHONPATH": os.pathsep.join(filter(None, [FOLDER, given.get("PYTHONPATH")])),
    }


def _details(guard: Guard, read: set[str]) -> dict[str, Any]:
    seen = (file for file in sorted(read.intersection(guard.ignored)))
    unnamed = [file for file in seen if not any(Path(file).is_relative_to(each) for each in guard.borrowed)]
    details: dict[str, Any] = {"from_working_tree": guard.borrowed + unnamed}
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
        f"{guard.revision}. Name it in `files` and use its relative path, or have `build` make it. A Python process "
        "must keep the PYTHONPATH that it gets, and run without -I, -E and -S. If another program read it, run again."
    )


def _check(guard: Guard, read: set[str], extensions: list[str]) -> None:
    for name, error in guard.placeholders.items():
        if f"{guard.export}/{name}" in read:
            raise InputError(error) from None
    for file in extensions:
        raise InputError(
            f"The project needs {file}, which was not built from revision {guard.revision}. {BUILD_ADVICE}"
        ) from None
