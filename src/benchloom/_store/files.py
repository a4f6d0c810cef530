"""Where results go, and how a file gets there whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchloom.tasks.step import user_path


def results_folder(results: str | os.PathLike[str] | None) -> Path:
    return user_path(results or os.environ.get("BENCHLOOM_RESULTS") or "results").absolute()


@contextmanager
def in_place_of(path: Path) -> Iterator[Path]:
    """Yield a path beside `path`, and rename it when the block is done. No reader's pattern matches it before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    yield draft
    draft.replace(path)


def write_parquet(path: Path, table: pa.Table) -> None:
    # Parquet's statistics leave NaN out, and DuckDB then skips rows that a query asks for.
    with_statistics = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    with in_place_of(path) as draft, draft.open("wb") as file:
        pq.write_table(table, file, compression="zstd", write_statistics=with_statistics)
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with in_place_of(path) as draft:
        draft.write_text(text, encoding="utf-8")
