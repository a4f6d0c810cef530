"""Writes one run's folder. Campaigns, single trials, the callback and imports all store their rows through this."""

import json
import re
import secrets
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchloom._core.errors import InputError, StorageError
from benchloom._core.masking import masked, masked_text, masked_values, remember_environment
from benchloom._store import run_paths
from benchloom._store.columns import COLUMNS, FORMAT_VERSION
from benchloom._store.files import write_parquet
from benchloom._store.schema import SCHEMAS

# The columns that can hold a secret. A name such as `token` marks one in settings, but not among packages' versions.
_MASKS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("tags", "params", "config", "details"), masked),
    **dict.fromkeys(("series", "metric", "label", "source", "text", "reference"), masked_values),
    "error": masked_text,
}


class RunWriter:
    """Writes a run.

    `facts` are columns of `runs`. If the folder has a run already, that run keeps its facts and gains the new tags.
    """

    def __init__(self, folder: Path, tags: Mapping[str, str], **facts: Any) -> None:
        self.folder = folder
        remember_environment()
        own = {"benchloom_version": metadata.version("benchloom"), "format_version": FORMAT_VERSION}
        stored = next(self._stored("runs"), {})
        self.id: str = stored.get("run_id") or folder.name  # Its folder may have been renamed.
        self.row: dict[str, Any] = {"started_at": datetime.now(UTC), **own, **facts, **stored}
        self.row["tags"] = json.loads(stored.get("tags", "{}")) | dict(tags)
        self._held: dict[str, list[dict[str, Any]]] | None = None

    def write(self, table: str, name: str, rows: Iterable[Mapping[str, Any]], *, into: str | None = None) -> None:
        columns = COLUMNS[table]
        stamped = [_storable_row(row, columns) | {"run_id": self.id} for row in rows]
        if self._held is not None:
            self._held[table] += stamped
            return
        with storing(self.folder):
            path = run_paths.table_file(self.folder, into or table, name)
            write_parquet(path, pa.Table.from_pylist(stamped, SCHEMAS[table]))

    @contextmanager
    def in_one_file(self, name: str) -> Iterator[None]:
        """Hold the block's rows back, and write one file for each table."""
        held = self._held = defaultdict(list)
        yield
        self._held = None
        for table, rows in held.items():
            write_parquet(run_paths.table_file(self.folder, table, name), pa.Table.from_pylist(rows, SCHEMAS[table]))

    def add_nodes(self, nodes: Mapping[str, Any]) -> None:
        """Store the nodes that are not stored yet. `nodes` maps each name to its system info."""
        known = {row["node"] for row in self._stored("nodes")}
        if rows := [{"node": name, "info": info} for name, info in nodes.items() if name not in known]:
            self.write("nodes", f"nodes-{len(known)}" if known else "nodes", rows)

    def set_status(self, status: str, ended_at: datetime | None = None) -> None:
        ended_at = None if status == "running" else ended_at or datetime.now(UTC)
        self.write("runs", "run", [self.row | {"status": status, "ended_at": ended_at}])

    def _stored(self, table: str) -> Iterator[dict[str, Any]]:
        for path in run_paths.table_files(self.folder, table):
            try:
                yield from pq.ParquetFile(path).read().to_pylist()
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"{path} is damaged: {error}. Move it away, and resume again.") from None


def new_run_folder(results: Path) -> Path:
    return run_paths.run_folder(results, f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")


def _storable_row(row: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, Any]:
    safe = {name: mask(row[name]) for name, mask in _MASKS.items() if row.get(name)}
    return {name: _storable(value, columns.get(name)) for name, value in {**row, **safe}.items()}


def _storable(value: Any, column: str | None) -> Any:
    """The value with any bytes that are not UTF-8 written as escapes, so that its row can still be stored."""
    if column == "JSON" and isinstance(value, dict):
        # As JSON's own escapes, DuckDB would refuse the whole column.
        return re.sub(r"[\ud800-\udfff]", lambda odd: f"\\\\u{ord(odd[0]):04x}", json.dumps(value, ensure_ascii=False))
    return value.encode(errors="backslashreplace") if isinstance(value, str) else value


@contextmanager
def storing(run: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write results to {run}: {error.strerror or error}. What was stored can be read. "
            f"Mend that, and go on with --resume {run.name}."
        ) from None


def check_writable(results: Path) -> None:
    try:
        (results / run_paths.RUNS).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=results / run_paths.RUNS, buffering=0) as probe:
            probe.write(bytes(4096))
    except OSError as error:
        raise InputError(
            f"Cannot write results to {results}: {error.strerror}. Give --results another folder."
        ) from None
