"""What a run's files were when its summaries were made from them."""

import json
import os
import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from benchloom._store import run_paths
from benchloom._store.columns import FORMAT_VERSION


class Stamp(NamedTuple):
    size: int
    mtime_ns: int
    crc32: int


@dataclass(frozen=True)
class Checksums:
    files: dict[str, dict[str, list[int]]] = field(default_factory=dict)  # Stamps, by folder and name.
    views: dict[str, int] = field(default_factory=dict)  # The digest of the SQL behind each materialised view.
    run_id: str | None = None  # This spares a listing from opening each run's row. Earlier releases left it out.

    def as_json(self) -> str:
        """The file's text, in three lines. The last line has the checksum of the second."""
        line = json.dumps({"format_version": FORMAT_VERSION, **vars(self)})
        return f'{{"content":\n{line}\n, "crc32": {zlib.crc32(line.encode())}}}\n'


def read_checksums(run: str) -> Checksums:
    """The run's checksums, which are empty if it has none in this format.

    Raises ValueError or OSError if they are damaged.
    """
    try:
        with open(f"{run}/{run_paths.CHECKSUMS}", "rb") as file:  # noqa: PTH123 - pathlib would double the time of a listing.
            _, line, last = file.read().splitlines()
    except (FileNotFoundError, NotADirectoryError):
        return Checksums()
    if last != b', "crc32": %d}' % zlib.crc32(line):
        raise ValueError("it fails its own checksum")
    content = json.loads(line)
    if content["format_version"] != FORMAT_VERSION:
        return Checksums()
    return Checksums(content["files"], content["views"], content.get("run_id"))


def stamp(path: str) -> Stamp:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        facts, crc32 = os.fstat(file.fileno()), 0
        while block := file.read(min(facts.st_size, 2**24)):
            crc32 = zlib.crc32(block, crc32)
    return Stamp(facts.st_size, facts.st_mtime_ns, crc32)


def unchanged(path: str, known: list[int], *, thorough: bool) -> bool:
    """Whether the file still has its `known` content.

    A file with the same size and time is trusted unless `thorough`. Any other, such as a copy, is checked by its CRC.
    """
    size, mtime_ns, crc32 = known
    try:
        facts = os.stat(path)  # noqa: PTH116
        return facts.st_size == size and (
            (facts.st_mtime_ns == mtime_ns and not thorough) or stamp(path).crc32 == crc32
        )
    except OSError:
        return False
