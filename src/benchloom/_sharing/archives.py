"""Packs a part of a run into one file, and unpacks it.

A run's many small files are much alike, so they are compressed together. One file also arrives whole or not at all.
"""

import gzip
import io
import os
import shutil
import tarfile
import zlib
from dataclasses import replace
from pathlib import Path

from benchloom._sharing.parts import TEXTS, Edits, Part, part_of
from benchloom._sharing.snapshot import DamagedError, RefusedError, Snapshot
from benchloom._store import checksums, run_paths
from benchloom._store.checksums import Checksums
from benchloom._store.columns import COLUMNS


def pack(run: Snapshot, part: Part, target: Path, edits: Edits) -> None:
    """The same files give the same bytes, with no owner's name and no time."""
    edits = edits | {
        f"{prefix}{run_paths.CHECKSUMS}": _checksums(run.folder, prefix, edits).as_json().encode()
        for prefix in _runs_among(run.files[part])
    }
    with (
        gzip.GzipFile(target, "wb", compresslevel=6 if part == Part.rows else 1, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as tar,
    ):
        for name in (name for name in run.files[part] if name not in edits):
            with (run.folder / name).open("rb") as file:
                tar.addfile(_member(name, os.fstat(file.fileno()).st_size), file)
        for name, content in edits.items():
            if content is not None:
                tar.addfile(_member(name, len(content)), io.BytesIO(content))


def unpack(source: Path, part: Part, folder: Path) -> None:
    """Write an archive's files into a new folder. Anyone with access to the place may have made the archive."""
    folder.mkdir()
    try:
        with gzip.open(source) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            names = [_extract(tar, member, part, folder) for member in tar]
            while stream.read(2**20):  # gzip checks its CRC at the end.
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, FileExistsError, NotADirectoryError) as error:
        raise DamagedError(str(error)) from None
    for prefix in _runs_among(names):
        _restore_times(folder / prefix, {name.removeprefix(prefix) for name in names if name.startswith(prefix)})


def _member(name: str, size: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size = size
    return member


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, part: Part, folder: Path) -> str:
    name = member.name
    is_inside = {"", ".", ".."}.isdisjoint(name.split("/")) and "\0" not in name
    belongs = part_of(name) == part or (not part_of(name) and name.endswith(".parquet"))  # A later release's table.
    if not (is_inside and belongs and member.isreg() and (content := tar.extractfile(member))):
        raise DamagedError(f"{name!r} does not belong in it")
    if not (path := folder / name).parent.is_dir():
        path.parent.mkdir(parents=True)
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    return name


def _runs_among(names: list[str]) -> list[str]:
    """The start of the names of each run's files: the run's own, and those of its explanations."""
    return [name.removesuffix(run_paths.ROW) for name in names if f"/{name}".endswith(f"/{run_paths.ROW}")]


def _checksums(outer: Path, prefix: str, edits: Edits) -> Checksums:
    """The checksums of the files as they travel, so that no reader takes an edit for damage, or the texts for lost."""
    run = outer / prefix
    try:
        known = checksums.read_checksums(str(run))
    except ValueError:
        raise RefusedError(f"{run / run_paths.CHECKSUMS} is damaged. Delete it, and run `benchloom refresh`.") from None
    files = known.files or {
        table: {path.name: list(checksums.stamp(str(path))) for path in run_paths.table_files(run, table)}
        for table in COLUMNS
    }
    for table, stamps in files.items():
        for name, stamp in stamps.items():
            content = edits.get(f"{prefix}{table}/{name}")
            if content and checksums.unchanged(f"{run}/{table}/{name}", stamp, thorough=True):
                stamps[name] = [len(content), stamp[1], zlib.crc32(content)]
    return replace(known, files=files | {TEXTS: {}})


def _restore_times(run: Path, names: set[str]) -> None:
    """Give each sound file the time that its checksum has. Otherwise every query would read all files to check them."""
    try:
        for table, files in checksums.read_checksums(str(run)).files.items():
            for name, known in files.items():
                path = f"{run}/{table}/{name}"
                if f"{table}/{name}" in names and checksums.unchanged(path, known, thorough=True):
                    os.utime(path, ns=(known[1], known[1]))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        raise DamagedError(f"its {run_paths.CHECKSUMS} cannot be read") from None
