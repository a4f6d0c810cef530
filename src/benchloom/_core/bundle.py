"""Files that a trial reads together, as they were when the run began."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from benchloom._core.errors import InputError
from benchloom._core.hub import model_files

# Which of a folder's files count: those named, all, all but logs, or those that load a model with or without weights.
Scope = Literal["named", "tree", "code", "model", "shape"]
_LOGS = (".log", ".out", ".err")  # The run's own log may be growing in the folder of its code.


class Identity(NamedTuple):
    """What identifies a file without reading it. It is equal on all machines that share the file."""

    size: int
    modified_ns: int
    inode: int


class File(NamedTuple):
    name: str
    identity: Identity
    digest: str
    executable: bool


@dataclass(frozen=True)
class Bundle:
    folder: str
    scope: Scope
    files: tuple[File, ...]

    @property
    def size(self) -> int:
        return sum(file.identity.size for file in self.files)

    @property
    def name(self) -> str:
        """The name of a copy's folder. Code keeps its folder's name, because a package is imported by it."""
        return (self.scope in ("tree", "code") and Path(os.path.normpath(self.folder)).name) or "files"

    @cached_property
    def key(self) -> str:
        return digest_of([self.name, [(file.name, file.digest, file.executable) for file in self.files]])

    def is_shared(self) -> bool:
        """Whether this machine has the same content at the same path. A stale copy there must not be measured."""
        folder = Path(self.folder)
        try:
            if self.scope != "named" and listing(folder, self.scope) != [file.name for file in self.files]:
                return False
            return all(_is_same(folder / file.name, file) for file in self.files)
        except OSError:
            return False


def read_bundle(folder: Path, scope: Scope, names: Sequence[str] = ()) -> Bundle:
    try:
        files = tuple(_file(folder, name) for name in names or listing(folder, scope))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
    return Bundle(str(folder), scope, files)


def listing(folder: Path, scope: Scope) -> list[str]:
    names = sorted(_walk(folder, "", frozenset()))
    if scope in ("model", "shape"):
        return model_files(names, weights=scope == "model")
    return [name for name in names if scope != "code" or not name.endswith(_LOGS)]


def is_log_or_generated(root: Path, name: str) -> bool:
    """Whether a file under `root` is a log, bytecode, or part of an environment or of a run's results."""
    return name.endswith(_LOGS) or any(is_generated(root / folder) for folder in Path(name).parents[:-1])


def identity(path: Path) -> Identity:
    facts = path.stat()
    return Identity(facts.st_size, facts.st_mtime_ns, facts.st_ino)


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _file(folder: Path, name: str) -> File:
    path = folder / name
    return File(name, now := identity(path), _digest(path.resolve(), now), os.access(path, os.X_OK))


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    """List a folder's files, without hidden ones, bytecode, environments and results.

    Links are followed, except in a circle.
    """
    if (real := folder.resolve()) in above or (prefix and is_generated(folder)):
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, f"{prefix}{path.name}/", above | {real})
        elif path.is_file():
            yield prefix + path.name


def is_generated(folder: Path) -> bool:
    return folder.name == "__pycache__" or any(os.path.isfile(folder / n) for n in ("pyvenv.cfg", "runs/run.parquet"))


def _is_same(path: Path, file: File) -> bool:
    here = identity(path)
    return here == file.identity or (here.size == file.identity.size and _digest(path, here) == file.digest)


@lru_cache(maxsize=2**16)
def _digest(path: Path, _: Identity) -> str:
    return file_digest(path)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
