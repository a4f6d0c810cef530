"""Makes a program's working folder, in which it cannot spoil the user's files, or a later trial's."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path

_MOST_BYTES, _MOST_FILES = 2**30, 10_000  # Of one entry. Copying more would take each trial many seconds.


def fill(folder: Path, files: Mapping[str, str], *, linked: Collection[str]) -> None:
    """Give the folder each of `files` under its name. The name `.` stands for all that a folder has.

    The files in `linked` are not copied, and so not opened.
    """
    entries, place = dict(files), partial(_place, linked={os.path.realpath(file) for file in linked})
    if whole := entries.pop(".", None):
        entries = {entry.name: str(entry) for entry in Path(whole).iterdir() if not entry.name.startswith(".")}
    for name, path in entries.items():
        (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
        source = Path(path)
        if folder.resolve().is_relative_to(source.resolve()) or not _is_small(source):  # No folder fits inside itself.
            target.symlink_to(path)
        elif source.is_dir():
            shutil.copytree(source, target, copy_function=place, ignore_dangling_symlinks=True)
        else:
            place(source, target)


def _place(source: str | Path, target: str | Path, linked: Collection[str]) -> None:
    """Code stays a link, because a script or a program finds its modules and libraries beside its real path."""
    is_code = os.access(source, os.X_OK) or Path(source).suffix == ".py"
    if os.path.isfile(source) and not (is_code or os.path.realpath(source) in linked):
        shutil.copy2(source, target)
    else:
        Path(target).symlink_to(source)


def _is_small(source: Path) -> bool:
    sizes = list(islice(_sizes(source), _MOST_FILES + 1))
    return len(sizes) <= _MOST_FILES and sum(sizes) <= _MOST_BYTES


def _sizes(path: Path) -> Iterator[float]:
    """The size of each file and folder. A link to a folder counts as too large, since it may lead in a circle."""
    yield path.stat().st_size if os.path.isfile(path) else 0
    for entry in path.iterdir() if os.path.isdir(path) else ():
        yield from [float("inf")] if entry.is_symlink() and os.path.isdir(entry) else _sizes(entry)
