"""A file of records, which a rank appends to and its node's agent reads.

Appending takes microseconds and wakes no other process, so it does not disturb the next timed span. What was appended
outlives the rank, however that ends.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchloom._core.records import Record, Report


@contextmanager
def spool_writer(path: Path) -> Iterator[Report]:
    encode = json.JSONEncoder(default=_as_json, check_circular=False).encode
    with path.open("ab") as file:

        def append(topic: str, values: dict[str, Any]) -> None:
            file.write(encode([topic, values]).encode() + b"\n")
            file.flush()

        yield append


def _as_json(value: object) -> object:
    """Convert such things as a path among a trial's details."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


def read_spool(path: Path, offset: int, size: int) -> bytes:
    """Read about `size` bytes from `offset` on. A last line that is still being written is left for the next call."""
    if not path.exists():
        return b""
    with path.open("rb") as file:
        file.seek(offset)
        data = file.read(size) + file.readline()
    return data[: data.rfind(b"\n") + 1]


def parse_spool(data: bytes) -> list[Record]:
    return [tuple(json.loads(line)) for line in data.splitlines()]
