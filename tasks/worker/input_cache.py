"""A node's copies of input files, by content. Several agents may share the folder."""

import fcntl
import hashlib
import os
import shutil
import stat
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import IO

from benchloom._core.bundle import Bundle, File, listing
from benchloom._core.errors import InputError
from benchloom.tasks.data.caches import Entry, entries, evict

_PREFIX = "benchloom-input-"  # The folder may be one that the user keeps other things in.
_COPIED_NS = 10**18  # A copy gets this time, so that a trial which writes to it spoils no later one.


class InputCache:
    """An entry is a folder with a lock file, which is held while a trial uses the entry or its draft is written."""

    def __init__(self, folder: Path, limit_bytes: float, owner: str) -> None:
        self.folder, self.limit_bytes = folder, limit_bytes
        self._owner = owner
        self._held: dict[str, list[IO[str]]] = defaultdict(list)

    def locate(self, bundle: Bundle, user: str) -> str | None:
        """The folder that has its files, if any. A copy is kept until `user` is released."""
        if bundle.is_shared():
            return bundle.folder
        entry = self._entry(bundle)
        with suppress(OSError):
            self._hold(entry, user)
            if all(_is_intact(entry / "copy" / bundle.name / file.name, file) for file in bundle.files):
                (entry / "lock").touch()
                _remove_additions(entry / "copy" / bundle.name, bundle)
                return str(entry / "copy" / bundle.name)
            shutil.rmtree(entry)
        return None

    def release(self, user: str) -> None:
        for lock in self._held.pop(user, ()):
            lock.close()

    def begin(self, bundle: Bundle, user: str) -> None:
        """Make room for a copy, by removing the least recently used entries."""
        draft = self._draft(bundle)
        shutil.rmtree(draft, ignore_errors=True)
        (draft / "copy" / bundle.name).mkdir(parents=True)
        (draft / "lock").touch()
        self._hold(draft, user)
        found = entries(self.folder, _PREFIX)
        stored = sum(entry.size for entry in found)
        excess = max(stored + bundle.size - self.limit_bytes, bundle.size - shutil.disk_usage(self.folder).free)
        if evict(found, excess, _remove) > 0:
            raise InputError(
                f"{self.folder} has no room for {bundle.size / 1e9:.3g} GB from {bundle.folder}. "
                "Raise BENCHLOOM_CACHE_GB, or set BENCHLOOM_CACHE to a larger disk."
            )

    def write(self, draft_of: str, name: str, offset: int, data: bytes) -> None:
        """`draft_of` is the bundle's key, and `name` starts with the bundle's."""
        path = self.folder / f"{_PREFIX}{draft_of}-{self._owner}.draft" / "copy" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def commit(self, bundle: Bundle) -> None:
        draft = self._draft(bundle)
        for file in bundle.files if draft.exists() else ():
            with (path := draft / "copy" / bundle.name / file.name).open("rb") as copy:
                if hashlib.file_digest(copy, "sha256").hexdigest() != file.digest:
                    raise InputError(changed(bundle, file))
                os.fsync(copy.fileno())
            if file.executable:
                path.chmod(path.stat().st_mode | stat.S_IXUSR)
            os.utime(path, ns=(_COPIED_NS, _COPIED_NS))
        with suppress(OSError):  # Another agent was quicker, with the same content.
            draft.rename(self._entry(bundle))
        shutil.rmtree(draft, ignore_errors=True)

    def room_bytes(self) -> float:
        """The most that one trial can have here."""
        nearest = next(folder for folder in (self.folder, *self.folder.parents) if os.path.exists(folder))
        if not os.access(nearest, os.W_OK):
            return 0
        stored = sum(entry.size for entry in entries(self.folder, _PREFIX))
        return min(self.limit_bytes, shutil.disk_usage(nearest).free + stored)

    def _entry(self, bundle: Bundle) -> Path:
        return self.folder / f"{_PREFIX}{bundle.key}"

    def _draft(self, bundle: Bundle) -> Path:
        return self.folder / f"{_PREFIX}{bundle.key}-{self._owner}.draft"

    def _hold(self, entry: Path, user: str) -> None:
        self._held[user].append(lock := (entry / "lock").open())
        with suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_SH)


def changed(bundle: Bundle, file: File) -> str:
    return f"{Path(bundle.folder, file.name)} has changed since the run began. Restore it, or start a new run."


def _is_intact(path: Path, file: File) -> bool:
    return path.is_file() and (path.stat().st_size, path.stat().st_mtime_ns) == (file.stamp.size, _COPIED_NS)


def _remove_additions(copy: Path, bundle: Bundle) -> None:
    """What one trial wrote there, such as an autotuner's findings, must not speed up the next."""
    for name in set(listing(copy, "tree")) - {file.name for file in bundle.files}:
        (copy / name).unlink()


def _remove(entry: Entry, room_is_needed: bool) -> bool:
    """A draft goes in any case. What a trial uses, or an agent still writes, is locked and stays."""
    if room_is_needed or entry.folder.suffix == ".draft":
        with suppress(OSError), (entry.folder / "lock").open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(entry.folder / "copy", ignore_errors=True)
            shutil.rmtree(entry.folder)
            return True
    return False
