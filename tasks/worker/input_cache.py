"""A node's copies of input files, by content. Several agents may share the folder."""

import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from benchloom._core.bundle import Bundle, File, file_digest, listing
from benchloom._core.cache import INPUTS, Cache, draft_of, hold, publish
from benchloom._core.errors import InputError

_COPIED_NS = 10**18  # A copy gets this time, so that a trial which writes to it spoils no later one.


class InputCache(Cache):
    """`owner` names the agent. A `user` is a trial, and the copies that it asks for stay until it is released."""

    def __init__(self, env: Mapping[str, str], owner: str) -> None:
        super().__init__(env)
        self._owner = owner
        self._held: dict[str, list[IO[str]]] = defaultdict(list)

    def locate(self, bundle: Bundle, user: str) -> str | None:
        """The folder that has its files, if any. A copy is kept until `user` is released."""
        if bundle.is_shared():
            return bundle.folder
        if not os.path.exists(entry := self._entry(bundle.key)):
            return None
        copy = entry / "copy" / bundle.name
        with suppress(OSError):
            self._held[user].append(hold(entry))
            if all(_is_intact(copy / file.name, file) for file in bundle.files):
                _remove_additions(copy, bundle)
                return str(copy)
            shutil.rmtree(entry)
        return None

    def release(self, user: str) -> None:
        for lock in self._held.pop(user, ()):
            lock.close()

    def begin(self, bundle: Bundle, user: str) -> None:
        """Make room for a copy, by removing the least recently used entries."""
        draft = self._draft(bundle.key)
        shutil.rmtree(draft, ignore_errors=True)
        self._held[user].append(hold(draft))
        (draft / "copy" / bundle.name).mkdir(parents=True)
        if not self.make_room(bundle.size):
            raise InputError(
                f"{self.folder} has no room for {bundle.size / 1e9:.3g} GB from {bundle.folder}. "
                "Raise BENCHLOOM_CACHE_GB, or set BENCHLOOM_CACHE to a larger disk."
            )

    def write(self, key: str, name: str, offset: int, data: bytes) -> None:
        """`key` is the bundle's, and `name` starts with the bundle's name."""
        path = self._draft(key) / "copy" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def commit(self, bundle: Bundle) -> None:
        draft = self._draft(bundle.key)
        for file in bundle.files if draft.exists() else ():
            if file_digest(path := draft / "copy" / bundle.name / file.name) != file.digest:
                raise InputError(changed(bundle, file))
            with path.open("rb") as copy:
                os.fsync(copy.fileno())
            if file.executable:
                path.chmod(path.stat().st_mode | stat.S_IXUSR)
            os.utime(path, ns=(_COPIED_NS, _COPIED_NS))
        publish(draft, self._entry(bundle.key))

    def _entry(self, key: str) -> Path:
        return self.folder / f"{INPUTS}{key}"

    def _draft(self, key: str) -> Path:
        return draft_of(self._entry(key), self._owner)


def changed(bundle: Bundle, file: File) -> str:
    return f"{Path(bundle.folder, file.name)} has changed since the run began. Restore it, or start a new run."


def _is_intact(path: Path, file: File) -> bool:
    return path.is_file() and (path.stat().st_size, path.stat().st_mtime_ns) == (file.identity.size, _COPIED_NS)


def _remove_additions(copy: Path, bundle: Bundle) -> None:
    """What one trial wrote there, such as an autotuner's findings, must not speed up the next."""
    for name in set(listing(copy, "tree")) - {file.name for file in bundle.files}:
        (copy / name).unlink()
