"""Makes a program's working folder, in which it cannot spoil the user's files, or a later trial's."""

import os
import shutil
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

_MOST_BYTES, _MOST_FILES = 2**30, 10_000  # Of one entry. Copying more would take each trial many seconds.


def fill(folder: Path, files: Mapping[str, str], *, copies: bool) -> None:
    """Give the folder each of `files` under its name. The name `.` stands for all that a folder has."""
    entries = dict(files)
    if whole := entries.pop(".", None):
        entries = {entry.name: str(entry) for entry in Path(whole).iterdir() if not entry.name.startswith(".")}
    for name, path in entries.items():
        (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not (copies and _is_small(source := Path(path))):
            target.symlink_to(path)
        elif source.is_dir():
            shutil.copytree(source, target, copy_function=_place, ignore_dangling_symlinks=True)
        else:
            _place(source, target)


def _place(source: str | Path, target: str | Path) -> None:
    """Code stays a link, because a script or a program finds its modules and libraries beside its real path."""
    if os.path.isfile(source) and not (os.access(source, os.X_OK) or Path(source).suffix == ".py"):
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
