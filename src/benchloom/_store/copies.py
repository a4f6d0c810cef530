"""Tells copies by their rows, whatever they are named. A copy that was read would count as further evidence."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from benchloom._store import parquet
from benchloom._store.columns import COLUMNS

_WRITERS_NAME = re.compile(r"([0-9a-f]{16}(-\d{5,})?|nodes(-\d+)?|imported)\.parquet")


def run_ids(files: Collection[str]) -> dict[str, str]:
    """The id in each of these files of the table `runs`."""
    if not files:
        return {}
    query = f"select filename, run_id from {parquet.scan(files, {'run_id': 'VARCHAR'})} where run_id is not null"
    with parquet.scratch().cursor() as connection:
        return dict(connection.execute(query).fetchall())


def is_renamed(name: str) -> bool:
    """Whether Benchloom gives no file this name."""
    return not _WRITERS_NAME.fullmatch(name)


def copies_among(table: str, owners: Mapping[str, str], new: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each file that is a copy, with what it is a copy of.

    `owners` maps each file to the id of the run whose folder has it. `new` are the files that no checksum vouches for.
    """
    columns = parquet.plain(COLUMNS[table])
    row = ", ".join(f'"{name}"' for name in columns)
    query = f"""
        select filename, min(run_id), min({"trial_id" if "trial_id" in columns else "run_id"}), sum(hash({row}))
        from {parquet.scan(owners, columns)} group by filename
    """
    with parquet.scratch().cursor() as connection:
        contents = connection.execute(query).fetchall()
    originals: dict[tuple[str, int], str] = {}
    for file, run_id, _, digest in sorted(contents, key=lambda each: _doubt(each[0], each[2], new)):
        if file in new and run_id not in (None, owners[file]):
            yield file, f"a file of run {run_id}"
        elif (original := originals.setdefault((owners[file], digest), file)) != file:
            yield file, Path(original).name


def _doubt(file: str, trial_id: str | None, new: Collection[str]) -> tuple[bool, bool, int, str]:
    """Of files with the same rows, the one with the least doubt is the original."""
    name = file.rpartition("/")[2]
    return file in new, not name.startswith(str(trial_id)), len(name), name
