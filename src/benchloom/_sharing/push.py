"""Sends a place the finished runs that it lacks."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from benchloom._core.masking import masked
from benchloom._sharing.archives import pack
from benchloom._sharing.parts import Archive, Part
from benchloom._sharing.place import Place, Transfer, archives_by_run, conflict, fetched_rows
from benchloom._sharing.snapshot import DamagedError, RefusedError, Snapshot
from benchloom._sharing.variables import without_variables
from benchloom._store import run_paths
from benchloom._store.columns import COLUMNS
from benchloom._store.listing import list_runs

_SETTINGS = {"runs": ["tags"], "trials": ["params", "config"]}


@dataclass
class Push:
    place: Place
    extras: Collection[Part] = ()
    allows_secrets: bool = False
    with_env: bool = False
    _done: Transfer = field(default_factory=Transfer, init=False)

    def send(self, folders: list[Path]) -> Transfer:
        there = archives_by_run(self.place)
        self._done.was_empty = not there
        with TemporaryDirectory(prefix="benchloom-push-") as scratch:
            self.place.upload(self._files(folders, there, Path(scratch)))
        return self._done

    def _files(self, folders: list[Path], there: dict[str, list[Archive]], scratch: Path) -> Iterator[Path]:
        listed = list_runs(folders, ["runs"], thorough=False)
        for folder in set(folders) - {stored.folder for stored in listed}:
            self._done.refused[folder.name] = "It is damaged or a copy. Mend that as the warning says."
        for stored in listed:
            with TemporaryDirectory(dir=scratch) as own:
                try:
                    yield from self._packed(Snapshot.of(stored.folder), there.get(stored.id, []), Path(own))
                except RefusedError as error:
                    self._done.refused[stored.id] = str(error)
                except (FileNotFoundError, PermissionError) as error:
                    self._done.refused[stored.id] = f"Cannot read {error.filename}: {error.strerror}."

    def _packed(self, run: Snapshot, there: list[Archive], scratch: Path) -> list[Path]:
        """The run's archives that the place lacks, with its rows first."""
        if not run.has_ended:
            self._done.unfinished.append(run.run_id)
            return []
        parts = [] if self._has_rows(run, there, scratch) else [Part.rows]
        parts += (part for part in self.extras if run.files[part] and run.archive(part) not in there)
        if not parts:
            self._done.known.append(run.run_id)
            return []
        self._check(run, parts)
        files = [scratch / str(run.archive(part)) for part in parts]
        for part, file in zip(parts, files, strict=True):
            pack(run, part, file, without_variables(run) if part == Part.rows and not self.with_env else {})
        if not run.has_ended or Snapshot.of(run.folder) != run:  # It was resumed meanwhile.
            self._done.unfinished.append(run.run_id)
            return []
        self._done.moved.append(run.run_id)
        return files

    def _has_rows(self, run: Snapshot, there: list[Archive], scratch: Path) -> bool:
        """Whether the place has this version of the run, or a later one."""
        if run.archive() in there:
            return True
        for archive in (each for each in reversed(there) if each.part == Part.rows):
            with suppress(DamagedError):  # A pull names it.
                other = fetched_rows(self.place, archive, scratch)
                if other.continues(run):
                    return True
                if not run.continues(other):
                    raise conflict(self.place, archive, run)
        return False

    def _check(self, run: Snapshot, parts: list[Part]) -> None:
        if Archive.named(str(run.archive())) != run.archive():
            raise RefusedError("Its id cannot be a file's name. Move the run away.")
        if [each.is_sound for each in list_runs([run.folder], COLUMNS, thorough=True)] != [True]:
            raise RefusedError("It has a damaged file. Mend that as the warning says, or move the run away.")
        names = [*COLUMNS, *(name for part in parts for name in run.files[part])]
        if link := next(filter(Path.is_symlink, map(run.folder.joinpath, names)), None):
            raise RefusedError(f"{link} is a link, which may lead anywhere. Replace it with a copy.")
        if not self.allows_secrets and _holds_secret(run.folder):
            raise RefusedError(
                "Its settings hold a secret, as an earlier Benchloom stored them. "
                "Rotate the secret, and push with --allow-secrets."
            )


def _holds_secret(run: Path) -> bool:
    texts = {
        text
        for table, columns in _SETTINGS.items()
        for path in run_paths.table_files(run, table)
        for column in pq.ParquetFile(path).read(columns, use_threads=False).columns
        for text in column.to_pylist()
    }
    return any(masked(settings) != settings for settings in map(json.loads, filter(None, texts)))
