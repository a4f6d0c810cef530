"""A run as it stands in a folder, and whether it goes on from another state of itself."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from benchloom._sharing.parts import Archive, Part, digest, files_in, part_of
from benchloom._store import run_paths
from benchloom._store.columns import FORMAT_VERSION
from benchloom._store.lock import abandoned

_IMPORTED = "trials/imported.parquet"
_NOTES = (run_paths.BASELINE, run_paths.VERDICTS_TEXT, run_paths.FAULTS)  # Unlike the summaries, no row implies them.


class RefusedError(Exception):
    """One run cannot travel, and the others still do. The message names the cause and the remedy."""


class DamagedError(RefusedError):
    """A file is not what its name says."""


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    run_id: str
    status: str
    started_at: datetime | None
    ended_at: datetime | None
    files: dict[Part, list[str]]

    @classmethod
    def of(cls, folder: Path) -> Self:
        try:
            with pq.ParquetFile(folder / run_paths.ROW) as file:
                [row] = file.read(use_threads=False).to_pylist()
            if (version := row.get("format_version") or 0) > FORMAT_VERSION:
                raise RefusedError(f"It is stored in format {version}, by a newer Benchloom. Upgrade to read it.")
            times = (row[key] and row[key].astimezone(UTC) for key in ("started_at", "ended_at"))
            facts = row["run_id"], row["status"], next(times), next(times)
        except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException):
            raise DamagedError(f"its {run_paths.ROW} cannot be read") from None
        files: dict[Part, list[str]] = {part: [] for part in Part}
        for name in files_in(folder):
            if part := part_of(name):
                files[part].append(name)
        return cls(folder, *facts, files)

    @property
    def has_ended(self) -> bool:
        """A run's status is set before its summaries are written, and its explanation comes after both."""
        runs = [self.folder, *self.folder.glob(f"{run_paths.EXPLANATION}/{run_paths.RUNS}/*")]
        return self.status != "running" and all(abandoned(run) for run in runs if (run / run_paths.LOCK).exists())

    def archive(self, part: Part = Part.rows) -> Archive:
        return Archive(self.run_id, part, self._version() if part == Part.rows else digest(self.files[part]))

    def continues(self, earlier: Self) -> bool:
        """Whether this is the same run, either unchanged or after it was resumed or explained."""
        if self.archive() == earlier.archive():
            return True
        is_later = self.archive() > earlier.archive()
        return is_later and self.started_at == earlier.started_at and self._trials() >= earlier._trials()

    def _version(self) -> str:
        """It is the same in each copy of the run, and `refresh` does not change it."""
        if _IMPORTED in self.files[Part.rows]:  # Its id is a digest of its content, whoever imported it and when.
            return "imported"
        names = [name for name in self.files[Part.rows] if _marks_a_version(name)]
        ended = f"{self.ended_at:%Y%m%dT%H%M%S%f}" if self.ended_at else "0"
        return f"{ended}-{len(names):07}-{digest([str(self.started_at), self.status, *names])}"

    def _trials(self) -> set[str]:
        return {name for name in self.files[Part.rows] if name.startswith("trials/")}


def _marks_a_version(name: str) -> bool:
    """A summary does not, as it can be made again. Nor does a plan, which may stay behind."""
    return name in _NOTES or {run_paths.SUMMARY, run_paths.PLAN}.isdisjoint(name.split("/"))
