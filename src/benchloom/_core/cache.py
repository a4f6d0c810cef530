"""A machine's cache, with one limit of size for its copies of inputs, its tokenized data and its revisions.

An entry is a folder with a lock file. Whoever uses or writes the entry holds that lock, which keeps the entry from
being removed. The file's time is that of the last use, and its text is the size of a finished entry.
"""

import fcntl
import math
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from benchloom._core.errors import InputError
from benchloom._core.paths import cache_root

# How the entries' paths start. The cache's folder may be one that the user keeps other things in.
INPUTS, TOKENS, REVISIONS = "inputs/benchloom-input-", "tokens/benchloom-tokens-", "revisions/"
_DAY = 24 * 3600
_DRAFT, _DIGEST = ".draft", "[0-9a-f]" * 32
# Each edit of a working tree leaves another revision, so those do not wait until the cache is full.
_MOST_IDLE_SECONDS = {f"{INPUTS}*": math.inf, f"{TOKENS}*": math.inf, f"{REVISIONS}{_DIGEST}*": 14 * _DAY}


class _Entry(NamedTuple):
    idle_seconds: float
    size: int
    folder: Path
    most_idle_seconds: float


class Cache:
    def __init__(self, env: Mapping[str, str] = os.environ) -> None:
        self.folder, self.limit_bytes = cache_root(env), _limit_bytes(env)

    def make_room(self, size: int = 0) -> bool:
        """Remove the least recently used entries until `size` more bytes fit, and return whether they do."""
        entries = self._entries()
        stored = sum(entry.size for entry in entries)
        excess = max(stored + size - self.limit_bytes, size - shutil.disk_usage(self.folder).free)
        for entry in entries:
            is_unwanted = excess > 0 or entry.idle_seconds > entry.most_idle_seconds
            if is_unwanted and remove_unless_held(entry.folder, is_idle=entry.idle_seconds > _DAY):
                excess -= entry.size
        return excess <= 0

    def room_bytes(self) -> float:
        """The most that one trial can have here."""
        nearest = next(folder for folder in (self.folder, *self.folder.parents) if os.path.exists(folder))
        if not os.access(nearest, os.W_OK):
            return 0
        return min(self.limit_bytes, shutil.disk_usage(nearest).free + sum(entry.size for entry in self._entries()))

    def _entries(self) -> list[_Entry]:
        """List the entries, the least recently used first."""
        found, now = [], time.time()
        for pattern, most in _MOST_IDLE_SECONDS.items():
            for folder in self.folder.glob(pattern):
                with suppress(OSError):
                    has_lock = (lock := folder / "lock").exists()  # The tokens of earlier releases have none.
                    idle = now - (lock if has_lock else folder).stat().st_mtime
                    size = int(noted) if has_lock and (noted := lock.read_bytes()).isdigit() else _size(folder)
                    found.append(_Entry(idle, size, folder, _DAY if folder.suffix == _DRAFT else most))
        return sorted(found, reverse=True)


def hold(folder: Path) -> IO[str]:
    """Make the folder if need be, mark it as used, and keep it from removal until the returned file is closed."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("a+")
        with suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_SH)
        with suppress(FileNotFoundError):  # Another process may just have removed the folder.
            if os.path.samestat(os.fstat(lock.fileno()), (folder / "lock").stat()):
                os.utime(lock.fileno())
                return lock
        lock.close()


def remove_unless_held(folder: Path, *, is_idle: bool = False) -> bool:
    """Return whether the folder was removed. Where the file system has no locks, `is_idle` decides."""
    with suppress(OSError):
        with (folder / "lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if isinstance(error, BlockingIOError) or not is_idle:
                    return False
            # The name is free at once, so nobody can come to hold a folder that is half removed.
            doomed = folder.rename(draft_of(folder, "removed"))
        shutil.rmtree(doomed, ignore_errors=True)
        return True
    return False


def draft_of(entry: Path, writer: str) -> Path:
    return entry.with_name(f"{entry.name}-{writer}{_DRAFT}")


def publish(draft: Path, entry: Path) -> None:
    """Turn a finished draft into its entry."""
    with suppress(OSError):  # Another writer was quicker, with the same content.
        note_size(draft)
        draft.rename(entry)
    shutil.rmtree(draft, ignore_errors=True)


def note_size(entry: Path) -> None:
    """Measure a finished entry once, so that making room need not walk through all entries' files."""
    (entry / "lock").write_text(str(_size(entry)))


def _size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file() and path != folder / "lock")


def _limit_bytes(env: Mapping[str, str]) -> float:
    text = env.get("BENCHLOOM_CACHE_GB") or "50"
    with suppress(ValueError):
        if not math.isnan(limit := float(text) * 1e9):
            return limit
    raise InputError(f"BENCHLOOM_CACHE_GB must be a number, not {text!r}.")
