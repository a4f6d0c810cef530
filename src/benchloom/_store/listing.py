"""Lists the files of runs, and decides which can be trusted. Each that cannot is named in a warning."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import duckdb

from benchloom._core.errors import InputError
from benchloom._core.tables import printable
from benchloom._store import checksums, copies, parquet
from benchloom._store.checksums import Checksums, stamp, unchanged
from benchloom._store.columns import COLUMNS, FORMAT_VERSION, MEASURED
from benchloom._store.definitions import MATERIALISED, digest, tables_behind
from benchloom._store.files import write_text
from benchloom._store.run_paths import CHECKSUMS, ROW, SUMMARY, table_file

_log = logging.getLogger("benchloom.store")
_PARTS = [table for table, columns in COLUMNS.items() if "trial_id" in columns and table != "trials"]


class StoredRun:
    """One run's files, as they were when listed."""

    def __init__(self, folder: Path, *, thorough: bool) -> None:
        self.folder, self._path, self._thorough = folder, str(folder), thorough
        self._names: dict[str, list[str]] = {}
        self._faulty: dict[str, set[str]] = defaultdict(set)
        self._changed: set[str] = set()  # The tables whose files are not those that were summarised.
        self._doubted = False
        self._incomplete: dict[str, str] = {}  # By a trial's file, the name of a file that it has lost.
        self._status_file = self._identity()
        self.unread: dict[str, list[str]] = {}  # The files that no checksum vouches for.
        try:
            self._known = checksums.read_checksums(self._path)
        except (OSError, ValueError):
            self._known = Checksums()
            warn(f"{folder / CHECKSUMS} is damaged, so files that the run has lost cannot be told. Delete it.")
        self.id = self._known.run_id or ""

    def look_at(self, table: str) -> None:
        known, folder = self._known.files.get(table, {}), f"{self._path}/{table}"
        self._names[table] = names = ["run.parquet"] if table == "runs" else self._listing(table)
        self.unread[table] = [
            f"{folder}/{name}"
            for name in names
            if name not in known or not unchanged(f"{folder}/{name}", known[name], thorough=self._thorough)
        ]
        if self.unread[table] or len(names) != len(known):
            self._changed.add(table)

    def may_have_copies(self, table: str) -> bool:
        names = self._names[table]
        return bool(self.unread[table]) or (len(names) > 1 and any(map(copies.is_renamed, names)))

    def leave_out(self, table: str, copy: str, original: str) -> None:
        self._names[table].remove(copy.rpartition("/")[2])
        self._changed.add(table)
        warn(f"{copy} is a copy of {original}, so it is left out. Delete it.")

    def judge(self, faults: dict[str, str]) -> None:
        """Record the files that could not be read, and find those that differ from their checksums."""
        for table in sorted(self._changed):
            # The run's own row and its nodes are replaced. A trial's rows never are.
            known = self._known.files.get(table, {}) if "trial_id" in COLUMNS[table] else {}
            for path in self.unread[table]:
                name = path.rpartition("/")[2]
                if path in faults:
                    self._mark_damaged(table, name, faults[path])
                elif name in known and Path(path).stat().st_size == known[name][0]:
                    self._mark_damaged(table, name, "it fails its checksum")
                elif name in known:
                    self._doubt(f"{path} was rewritten after its run ended. Its rows are read as they are now.")
            for name in sorted(known.keys() - set(self._names[table])):
                if not self._removed(_trial_of(name)):
                    self._mark_damaged(table, name, "it is missing")
        if "trials" in self._changed:
            self._look_for_gaps()

    def replaced(self) -> bool:
        """Whether a writer has set the run's status since before its files were listed."""
        return self._identity() != self._status_file

    def files(self, table: str) -> list[str]:
        """The table's sound files. If one of a trial's files in this table is damaged, its others are left out too."""
        names = self._names[table]
        if faulty := self._faulty.get(table):
            spoilt = {_trial_of(name) for name in faulty} if table in _PARTS else set()
            names = [name for name in names if name not in faulty and not spoilt & {None, _trial_of(name)}]
        return [f"{self._path}/{table}/{name}" for name in names]

    def damaged_trials(self) -> dict[str, str]:
        """Maps the file of each trial that has lost iterations or metrics to the damaged file."""
        return self._incomplete | {
            f"{self._path}/trials/{trial}": f"{table}/{name}"
            for table in MEASURED
            for name in sorted(self._faulty.get(table, ()))
            for trial in self._names["trials"]
            if _trial_of(name) in (None, _trial_of(trial))
        }

    def materialised(self, view: str) -> list[str] | None:
        """The stored file with the run's rows of a view.

        Empty if the view has no rows, and None if they must be computed.
        """
        if self._known.views.get(view) != digest(view) or not self._changed.isdisjoint(tables_behind(view)):
            return None
        if (known := self._known.files[SUMMARY].get(f"{view}.parquet")) is None:
            return []
        path = f"{self._path}/{SUMMARY}/{view}.parquet"
        return [path] if unchanged(path, known, thorough=self._thorough) else None

    @property
    def is_sound(self) -> bool:
        """Whether none of the listed files is damaged, lost or rewritten."""
        return not (self._doubted or self._faulty)

    def seal(self) -> None:
        """Store checksums of the listed files and of their summaries. A damaged run keeps its old checksums."""
        if not self.is_sound:
            return
        summaries = [f"{view}.parquet" for view in MATERIALISED if table_file(self.folder, SUMMARY, view).exists()]
        files = {
            table: {name: list(stamp(f"{self._path}/{table}/{name}")) for name in names}
            for table, names in (self._names | {SUMMARY: summaries}).items()
        }
        views = {view: digest(view) for view in MATERIALISED}
        write_text(self.folder / CHECKSUMS, Checksums(files, views, self.id).as_json())

    def _identity(self) -> tuple[int, int] | None:
        try:
            facts = os.stat(f"{self._path}/{ROW}")  # noqa: PTH116
        except OSError:
            return None
        return facts.st_ino, facts.st_mtime_ns

    def _listing(self, table: str) -> list[str]:
        try:
            names = os.listdir(f"{self._path}/{table}")  # noqa: PTH208 - pathlib would double the time of a listing.
        except FileNotFoundError:
            return []
        except OSError as error:
            self._changed.add(table)
            self._mark_damaged(table, "", str(error.strerror))
            return []
        return sorted(name for name in names if name.endswith(".parquet") and name[0] != ".")

    def _removed(self, trial: str | None) -> bool:
        """Whether all of a trial's files are gone, as when a user deletes it."""
        return trial is not None and not any(name.startswith(trial) for each in self._names.values() for name in each)

    def _look_for_gaps(self) -> None:
        """Find gaps in the numbers of a trial's files, which count from 1 over all tables.

        Without checksums, a gap is the only sign of a lost file, and nothing says which table that belonged to.
        """
        parts = defaultdict(set)
        for name in (name for table in _PARTS for name in self._names.get(table) or self._listing(table)):
            if match := re.fullmatch(r"(\w+)-(\d{5})\.parquet", name):
                parts[f"{match[1]}.parquet"].add(int(match[2]))
        for name in sorted(parts.keys() & set(self._names["trials"]) - self._known.files.get("trials", {}).keys()):
            if len(parts[name]) < max(parts[name]):
                trial, lost = name.removesuffix(".parquet"), next(n for n in count(1) if n not in parts[name])
                self._incomplete[f"{self._path}/trials/{name}"] = f"{trial}-{lost:05d}.parquet"
                self._doubt(f"{self._path} has lost a file of trial {trial}, which is in no figure. Restore it.")

    def _mark_damaged(self, table: str, name: str, reason: str) -> None:
        self._faulty[table].add(name)
        if trial := _trial_of(name):
            outcome = f"Trial {trial} is left out where it is needed. Restore it, or delete all of the trial's files."
        else:
            outcome = "What rests on it is left out. Restore it, or move the run away."
        warn(f"{self._path}/{table}/{name} is damaged: {reason}. {outcome}")

    def _doubt(self, message: str) -> None:
        self._doubted = True
        warn(message)


def list_runs(folders: Iterable[Path], tables: Collection[str], *, thorough: bool) -> list[StoredRun]:
    """The runs whose own row can be read, each once, with the files of these tables."""
    runs = [StoredRun(folder, thorough=thorough) for folder in dict.fromkeys(folders)]
    wanted = {"runs", *tables, *(["trials"] if set(tables) & set(_PARTS) else [])}
    # Files are written rows first, then their trial. Listing them the other way round (as COLUMNS does) never shows
    # a finished trial with some of its rows missing.
    listed = [table for table in COLUMNS if table in wanted]
    for run in runs:
        for table in listed:
            run.look_at(table)
    faults: dict[str, str] = {}
    for table in listed:
        unread = [path for run in runs for path in run.unread[table]]
        faults |= parquet.faults(table, unread)
        if table == "runs":
            _refuse_newer([path for path in unread if path not in faults], parquet.scratch().cursor())
            for path in faults:  # A newer format may look like damage, and damage may spoil a connection.
                _refuse_newer([path], parquet.in_memory())
    for run in runs:
        run.judge(faults)
    runs = _without_copies(_identified([run for run in runs if run.files("runs")]))
    for table in listed[1:]:
        _leave_out_copied_files(table, [run for run in runs if run.may_have_copies(table)])
    return runs


def warn(message: str) -> None:
    _log.warning("%s", printable(message))


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Yield a list that gets the text of each warning in the block. They are logged all the same."""
    texts: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        texts.append(record.getMessage())
        return True

    _log.addFilter(note)
    try:
        yield texts
    finally:
        _log.removeFilter(note)


def _identified(runs: list[StoredRun]) -> list[StoredRun]:
    """Give each run its id, from its row unless its checksums have it. A folder's name may be a copy's."""
    unknown = {run.files("runs")[0]: run for run in runs if run.unread["runs"] or not run.id}
    stored = copies.run_ids(unknown)
    for file, run in unknown.items():
        run.id = stored.get(file, run.folder.name)
    return runs


def _without_copies(runs: list[StoredRun]) -> list[StoredRun]:
    """Of several folders with one run, the one that is named for it stays."""
    originals: dict[str, StoredRun] = {}
    for run in sorted(runs, key=lambda run: run.folder.name != run.id):
        if (original := originals.setdefault(run.id, run)) is not run:
            warn(f"{run.folder} holds the same run as {original.folder}, so it is left out. Move it away.")
    return [run for run in runs if originals[run.id] is run]


def _leave_out_copied_files(table: str, runs: list[StoredRun]) -> None:
    if holders := {file: run for run in runs for file in run.files(table)}:
        new = {file for run in runs for file in run.unread[table]}
        for copy, original in copies.copies_among(table, {file: run.id for file, run in holders.items()}, new):
            holders[copy].leave_out(table, copy, original)


def _trial_of(name: str) -> str | None:
    """The id of the trial that a file's name gives. With None, the file may hold rows of any trial of its run."""
    match = re.fullmatch(r"([0-9a-f]{16})(-\d+)?\.parquet", name)
    return match[1] if match else None


def _refuse_newer(files: list[str], connection: duckdb.DuckDBPyConnection) -> None:
    rows = parquet.scan(files, {"run_id": "VARCHAR", "format_version": "BIGINT"})
    with suppress(duckdb.Error), connection:
        if files and (row := connection.execute(f"from {rows} where format_version > {FORMAT_VERSION}").fetchone()):
            raise InputError(f"Run {row[0]} is stored in format {row[1]}, by a newer Benchloom. Upgrade to read it.")
