"""Where results go, and how a file gets there whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from benchloom._core.paths import local_path

if TYPE_CHECKING:
    import pyarrow as pa


def results_folder(results: str | os.PathLike[str] | None) -> Path:
    given = results or os.environ.get("BENCHLOOM_RESULTS") or "results"
    return local_path(given, "The results folder" if results else "BENCHLOOM_RESULTS")


@contextmanager
def in_place_of(path: Path) -> Iterator[Path]:
    """Yield a draft's path, and rename it to `path` when the block is done. If the block fails, remove the draft.

    No reader's pattern matches a draft.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.tmp")
    try:
        yield draft
        draft.replace(path)
    except BaseException:
        remove(draft)
        raise


@contextmanager
def making(folder: Path) -> Iterator[None]:
    """Make a folder with its parents. If the block fails, remove those that were made, where they are empty."""
    new = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for each in new:
            with suppress(OSError):
                each.rmdir()
        raise


def remove(path: Path) -> None:
    """Remove a file or a folder, as far as that is possible."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def write_parquet(path: Path, table: "pa.Table") -> None:
    import pyarrow as pa  # Not at the top, where every query would wait for it.
    import pyarrow.parquet as pq

    # Parquet's statistics leave NaN out, and DuckDB then skips rows that a query asks for.
    with_statistics = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    with in_place_of(path) as draft, draft.open("wb") as file:
        pq.write_table(table, file, compression="zstd", write_statistics=with_statistics)
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with making(path.parent), in_place_of(path) as draft:
        draft.write_text(text, encoding="utf-8")
