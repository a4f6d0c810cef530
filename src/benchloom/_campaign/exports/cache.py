"""The cache of exports. An entry is used again only if it was finished, and its files are as they were then."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from benchloom._campaign.exports.file_types import files_under
from benchloom._core.bundle import digest_of, file_digest
from benchloom._core.cache import REVISIONS, Cache, note_size
from benchloom._core.paths import cache_root


def exports_folder() -> Path:
    return cache_root().resolve() / REVISIONS


@dataclass(frozen=True)
class Entry:
    key: object
    name: str  # Of the repository's folder, which a package at its root is imported by.

    @property
    def home(self) -> Path:
        return exports_folder() / digest_of(self.key)

    @property
    def folder(self) -> Path:
        return self.home / "tree" / self.name

    def files(self, make: Callable[[], bool]) -> dict[str, str]:
        """The digest of each file. Unless they are cached, `make` writes them, and says whether they are whole.

        They are written in their final place, because a build may record its own path. The caller holds `home`.
        """
        with FileLock(self.home / "writer.lock"):
            if (files := self.cached()) is not None:
                return files
            self._record.unlink(missing_ok=True)
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            is_whole = make()
            facts = {str(p.relative_to(self.folder)): (_digest(p), _stamp(p)) for p in files_under(self.folder)}
            if is_whole:
                self._record.write_text(json.dumps(facts))
            note_size(self.home)
            Cache().make_room()
            return {name: digest for name, (digest, _) in facts.items()}

    def cached(self) -> dict[str, str] | None:
        with suppress(OSError, ValueError):
            facts = json.loads(self._record.read_text())
            if all(_stamp(self.folder / name) == stamp for name, (_, stamp) in facts.items()):
                return {name: digest for name, (digest, _) in facts.items()}
        return None

    @property
    def _record(self) -> Path:
        return self.home / "files.json"


def _digest(path: Path) -> str:
    if path.is_symlink() or not path.is_file():
        return os.path.realpath(path) if not path.is_symlink() else str(path.readlink())
    return file_digest(path)


def _stamp(path: Path) -> list[int]:
    facts = path.lstat()
    return [facts.st_size, facts.st_mtime_ns]
