"""Files that stand in an export for those that it cannot have. A trial that opens one fails with its error.

If they were simply absent, a program could take a fallback in every revision, and no change would show.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from benchloom._campaign.exports.checkouts import Checkouts
from benchloom._campaign.exports.file_types import starts_with
from benchloom._core.guard.guard import BUILD_ADVICE

_TEXT = "#!/bin/sh\nexit 'This file was not built from its revision.'\n"


def unbuilt_code(checkouts: Checkouts, names: Collection[str], revision: str) -> dict[str, str]:
    """The error for each program, library or module that git ignores, and that is not among the revision's `names`."""
    return {
        str(name): f"{name} is code that git ignores, so revision {revision} lacks it, and the checkout's is not that "
        f"revision's. {BUILD_ADVICE} If it is not the project's, keep it outside the repository."
        for checkout in checkouts
        for name in checkout.ignored_code
        if not any(str(each) in names for each in (name, *name.parents))
    }


def left_unbuilt(checkouts: Checkouts, names: Collection[str], revision: str) -> dict[str, str]:
    """The same after a build, for programs and libraries. One that could hide a module of the revision is left out."""
    taken = {_stem(name) for name in names if name.endswith((".py", ".so"))}
    missing = unbuilt_code(checkouts, names, revision)
    return {name: error for name, error in missing.items() if not name.endswith(".py") and _stem(name) not in taken}


def _stem(name: str) -> Path:
    return Path(name).parent / Path(name).name.partition(".")[0]


def write_placeholders(names: Iterable[str], folder: Path) -> None:
    for path in (folder / name for name in names):
        with suppress(FileExistsError, IsADirectoryError, NotADirectoryError):  # The revision has its own use for it.
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x") as file:
                file.write(_TEXT)
            path.chmod(0o755)


def lfs_pointers(folder: Path, names: Collection[str], revision: str) -> dict[str, str]:
    """The error for each file whose content is in LFS, and was not written."""
    attributes = (folder / name for name in names if Path(name).name == ".gitattributes")
    if not any(os.path.isfile(file) and b"filter=lfs" in file.read_bytes() for file in attributes):
        return {}
    return {
        name: f"{name} of revision {revision} is only a pointer into Git LFS. Run `git lfs install` and `git lfs pull`."
        for name in names
        if starts_with(folder / name, (b"version https://git-lfs.",))
    }
