"""Brings a place's runs into a results folder. Each is unpacked outside `runs`, and then renamed into it."""

import secrets
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchloom._core.errors import InputError
from benchloom._sharing.parts import Archive, Part, files_in, part_of
from benchloom._sharing.place import FOLDER, Place, Transfer, archives_by_run, conflict, fetched, fetched_rows
from benchloom._sharing.snapshot import DamagedError, RefusedError, Snapshot
from benchloom._store import run_paths
from benchloom._store.listing import list_runs
from benchloom._store.lock import writing
from benchloom._store.views import run_folders

_AT_ONCE = 4  # A bucket takes a while to answer each request.


@dataclass
class Pull:
    place: Place
    results: Path
    extras: Collection[Part] = ()
    _done: Transfer = field(default_factory=Transfer, init=False)

    def receive(self) -> Transfer:
        there = archives_by_run(self.place)
        self._done.was_empty = not there
        here = {run.id: run.folder for run in list_runs(run_folders(self.results), ["runs"], thorough=False)}
        try:
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                list(pool.map(self._receive_run, there, there.values(), map(here.get, there)))
        except OSError as error:
            raise InputError(
                f"Cannot write results to {self.results}: {error.strerror}. Mend that, and pull again."
            ) from None
        return self._done

    def _receive_run(self, run_id: str, archives: list[Archive], folder: Path | None) -> None:
        try:
            if (before := Snapshot.of(folder) if folder else None) and not before.has_ended:
                self._done.unfinished.append(run_id)
                return
            run = self._with_rows(before, [each for each in archives if each.part == Part.rows])
            added = [run and self._add(run, each) for each in archives if each.part in self.extras]
        except RefusedError as error:
            self._done.refused[run_id] = str(error)
        else:
            if run:
                (self._done.moved if run is not before or any(added) else self._done.known).append(run_id)

    def _with_rows(self, run: Snapshot | None, versions: list[Archive]) -> Snapshot | None:
        """Take the versions in their order, so that each is checked against the one before it."""
        if run and run.archive() in versions:
            versions = versions[versions.index(run.archive()) + 1 :]
        for archive in versions:
            try:
                with self._scratch(archive) as scratch:
                    run = self._later_of(run, fetched_rows(self.place, archive, scratch), scratch)
            except DamagedError:
                if archive == versions[-1]:  # A later version has all that an earlier one had.
                    raise
        return run

    def _later_of(self, run: Snapshot | None, other: Snapshot, scratch: Path) -> Snapshot:
        if run is None:
            return self._installed(other)
        if run.continues(other):
            return run
        if not other.continues(run):
            raise conflict(self.place, other.archive(), run)
        _replace(run.folder, other.folder, scratch)
        return Snapshot.of(run.folder)

    def _installed(self, run: Snapshot) -> Snapshot:
        folder = run_paths.run_folder(self.results, run.run_id)
        folder.parent.mkdir(exist_ok=True)
        try:
            run.folder.rename(folder)
        except OSError:
            if not folder.exists():
                raise
            if not _holds(folder, run):  # Otherwise another pull came first.
                raise RefusedError(f"{folder} is in its way. Move that away, and pull again.") from None
        return replace(run, folder=folder)

    def _add(self, run: Snapshot, archive: Archive) -> bool:
        """Add the files that the run lacks, and say whether there were any."""
        if archive == run.archive(archive.part):
            return False
        with self._scratch(archive) as scratch:
            return _merge(fetched(self.place, archive, scratch), run.folder)

    @contextmanager
    def _scratch(self, archive: Archive) -> Iterator[Path]:
        self.results.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".pulling-", dir=self.results) as scratch:
            try:
                yield Path(scratch)
            except DamagedError as error:
                raise DamagedError(
                    f"{FOLDER}/{archive} in {self.place.name} is damaged: {error}. Delete it, and push the run again."
                ) from None


def _holds(folder: Path, run: Snapshot) -> bool:
    try:
        return Snapshot.of(folder).archive() == run.archive()
    except DamagedError:
        return False


def _replace(folder: Path, later: Path, scratch: Path) -> None:
    """Swap in the later version, and keep the folder's logs and other files.

    Readers know a run by its row, and count a copy once. So they find one whole version, wherever this is killed.
    """
    earlier = folder.with_name(f"{folder.name}.earlier-{secrets.token_hex(3)}")
    with writing(folder):
        folder.rename(earlier)
        later.rename(folder)
    for name in files_in(earlier):
        if part_of(name) != Part.rows and name not in (run_paths.REPORT, run_paths.LOCK):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (earlier / name).rename(folder / name)
    earlier.rename(scratch / "earlier")


def _merge(source: Path, target: Path) -> bool:
    """Move in what `target` lacks, a whole folder at a time, and say whether there was anything."""
    if not target.exists():
        source.rename(target)
        return True
    moved = [_merge(each, target / each.name) for each in source.iterdir()] if source.is_dir() else []
    return any(moved)
