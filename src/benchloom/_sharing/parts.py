"""Which of a run's files travel together, and the names of their archives. The names are a stored format."""

import hashlib
import os
import re
from collections.abc import Iterable
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple, Self

from benchloom._store import run_paths
from benchloom._store.columns import COLUMNS

TEXTS = "outputs"  # The one table that holds the user's data, and no figure.

Edits = dict[str, bytes | None]  # By a file's name, what travels in its place. With None, the file stays behind.


class Part(StrEnum):
    rows = auto()  # It always travels. The others do when they are asked for.
    logs = auto()
    data = auto()


_EXPLANATION = re.compile(rf"^{run_paths.EXPLANATION}/{run_paths.RUNS}/[^/]+/")
_FOLDERS = {"logs": Part.logs, TEXTS: Part.data, "packed": Part.data, "profiles": Part.data}
_TABLES = {*COLUMNS, run_paths.UNFINISHED}
_SINGLE_FILES = {run_paths.CAMPAIGN, run_paths.PLAN, run_paths.LEFT_OUT}
_ARCHIVE = re.compile(rf"(\w[\w.+-]*)\.({'|'.join(Part)})\.([\w-]+)\.tar\.gz")


class Archive(NamedTuple):
    """One part of a run, as a file in a place. The name says what it holds, so it never needs to be replaced."""

    run_id: str
    part: Part
    version: str  # Of a run's rows, the later version sorts later.

    @classmethod
    def named(cls, name: str) -> Self | None:
        match = _ARCHIVE.fullmatch(name)
        return cls(match[1], Part(match[2]), match[3]) if match else None

    def __str__(self) -> str:
        return f"{self.run_id}.{self.part}.{self.version}.tar.gz"


def part_of(name: str) -> Part | None:
    """The part that a file of a run belongs to. With None it never travels, like the lock, the report and drafts."""
    inner = _EXPLANATION.sub("", name)
    folder, _, rest = inner.partition("/")
    if inner in _SINGLE_FILES:
        return Part.rows
    if not rest or rest.startswith("."):
        return None
    is_rows = folder == run_paths.SUMMARY or (folder in _TABLES and rest.endswith(".parquet"))
    return _FOLDERS.get(folder, Part.rows if is_rows else None)


def files_in(run: Path) -> list[str]:
    """The names of all files under a run's folder. Links are not followed."""
    names, folders = [], [""]
    while folders:
        prefix = folders.pop()
        with os.scandir(f"{run}/{prefix}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{prefix}{entry.name}/")
                else:
                    names.append(prefix + entry.name)
    return sorted(names)


def digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()[:12]
