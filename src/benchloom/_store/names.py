"""Finds the run that a user names."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchloom._errors import InputError
from benchloom._store.views import run_folders

_FORMS = "Give a run's id or its start, latest, CAMPAIGN@latest or CAMPAIGN@previous"


def find_run(results: Path, name: str) -> Path:
    if not (folders := run_folders(results)):
        raise InputError(f"There is no run '{name}', as {results} has none. Run a campaign, or give --results.")
    if match := re.fullmatch(r"(?:(.+)@)?(latest|previous)", name):
        rows = [_row(folder) for folder in folders]
        newest = sorted(
            (row for row in rows if match[1] in (None, row["campaign"])),
            key=lambda row: row["started_at"],
            reverse=True,
        )
        found = [Path(row["folder"]) for row in newest][match[2] == "previous" :][:1]
    else:
        found = [folder for folder in folders if name and folder.name.startswith(name)]
    if len(found) > 1:
        raise InputError(
            f"'{name}' starts {len(found)} runs, such as {found[0].name} and {found[1].name}. Give more of it."
        )
    if not found:
        raise InputError(f"There is no run '{name}' in {results}. {_FORMS}.")
    return found[0]


def earlier_run(results: Path, name: str, *, but: Path | None = None) -> Path | None:
    """What a run that is about to start, or the resumed run `but`, is compared with.

    Both `latest` and `previous` mean the newest other run that came to its end, and None if there is none yet.
    """
    if not (match := re.fullmatch(r"(?:(.+)@)?(latest|previous)", name)):
        if (found := find_run(results, name)).name == (but and but.name):
            raise InputError(f"Run {found.name} cannot be compared with itself. Name another run.")
        return found
    rows = [_row(folder) for folder in run_folders(results) if folder.name != (but and but.name)]
    ended = [row for row in rows if row["status"] in ("ok", "failed") and match[1] in (None, row["campaign"])]
    return Path(max(ended, key=lambda row: row["started_at"])["folder"]) if ended else None


def _row(folder: Path) -> dict[str, Any]:
    try:
        [row] = pq.ParquetFile(folder / "runs" / "run.parquet").read(["campaign", "status", "started_at"]).to_pylist()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"The run in {folder} is damaged: {error}. Move it away.") from None
    return {**row, "folder": folder}
