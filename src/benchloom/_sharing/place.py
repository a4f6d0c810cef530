"""Where a team keeps its runs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Protocol

from benchloom._sharing.archives import unpack
from benchloom._sharing.parts import Archive
from benchloom._sharing.snapshot import DamagedError, RefusedError, Snapshot

FOLDER = "pushed-runs"  # In a place, it has all the archives.


class Place(Protocol):
    """A set of files that only grows. Each method raises InputError if the place cannot be reached."""

    name: str  # For messages, so it has no credentials.

    def files(self) -> list[str]: ...

    def download(self, name: str, target: Path) -> None: ...

    def upload(self, files: Iterable[Path]) -> None:
        """Add the files under their own names, each whole or not at all. A file is gone once the next is asked for."""


@dataclass
class Transfer:
    """What a push or a pull did with each run, by its id."""

    moved: list[str] = field(default_factory=list)
    known: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # With the reason.
    was_empty: bool = False  # The place had no runs.


def archives_by_run(place: Place) -> dict[str, list[Archive]]:
    """Each run's archives, with the earlier versions first. Other files are ignored."""
    found = defaultdict(list)
    for archive in sorted(filter(None, map(Archive.named, place.files()))):
        found[archive.run_id].append(archive)
    return dict(found)


def fetched(place: Place, archive: Archive, scratch: Path) -> Path:
    """Unpack the archive into a new folder under `scratch`."""
    own = Path(mkdtemp(dir=scratch))
    place.download(str(archive), own / "archive")
    unpack(own / "archive", archive.part, own / "run")
    return own / "run"


def fetched_rows(place: Place, archive: Archive, scratch: Path) -> Snapshot:
    run = Snapshot.of(fetched(place, archive, scratch))
    if run.run_id != archive.run_id or not run.has_ended:
        raise DamagedError("it does not hold the finished run that it is named for")
    return run


def conflict(place: Place, archive: Archive, run: Snapshot) -> RefusedError:
    return RefusedError(
        f"{FOLDER}/{archive} in {place.name} is another run with this id, or was resumed elsewhere. "
        f"Delete that file, or move {run.folder} away."
    )
