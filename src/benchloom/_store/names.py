"""Finds the run that a user names."""

import re
from pathlib import Path

from benchloom._core.errors import InputError
from benchloom._core.paths import refuse_url
from benchloom._store import run_paths
from benchloom._store.views import open_runs, run_folders

_FORMS = "Give a run's id or its start, latest, CAMPAIGN@latest or CAMPAIGN@previous"
_RELATIVE = re.compile(r"(?:(.+)@)?(latest|previous)")


def find_run(results: Path, name: str) -> Path:
    refuse_url(name)
    if not (folders := run_folders(results)):
        raise InputError(f"There is no run '{name}', as {results} has none. Run a campaign, or give --results.")
    if match := _RELATIVE.fullmatch(name):
        found = list(_newest_first(folders, match[1]))[match[2] == "previous" :][:1]
    else:
        found = [folder for folder in folders if name and folder.name.startswith(name)]
        found = [folder for folder in found if folder.name == name] or found
    if len(found) > 1:
        raise InputError(
            f"'{name}' starts {len(found)} runs, such as {found[0].name} and {found[1].name}. Give more of it."
        )
    if not found:
        raise InputError(f"There is no run '{name}' in {results}. {_FORMS}.")
    if not match and not _newest_first(found):
        raise InputError(f"The run in {found[0]} is damaged. Restore its {run_paths.ROW}, or name another run.")
    return found[0]


def run_or_folder(results: Path, name: str) -> Path:
    """Find a run by its name, or by the path of its folder, because CI keeps its baseline outside the results."""
    return Path(name) if run_paths.is_run(name) else find_run(results, name)


def newest_first(results: Path) -> list[Path]:
    return list(_newest_first(run_folders(results)))


def earlier_run(results: Path, name: str, *, but: Path | None = None) -> Path | None:
    """What a run that is about to start, or the resumed run `but`, is compared with.

    Both `latest` and `previous` mean the newest other run that came to its end, and None if there is none yet.
    """
    own = but and but.name
    if match := _RELATIVE.fullmatch(name):
        runs = _newest_first(run_folders(results), match[1])
        return next((run for run, status in runs.items() if status in ("ok", "failed") and run.name != own), None)
    if (found := find_run(results, name)).name == own:
        raise InputError(f"Run {own} cannot be compared with itself. Name another run.")
    return found


def _newest_first(folders: list[Path], campaign: str | None = None) -> dict[Path, str]:
    """The status of each run that can be read."""
    with open_runs(folders, only=["runs"]) as connection:
        query = "select filename, campaign, status from stored.runs order by started_at desc, filename desc"
        rows = connection.execute(query).fetchall()
    return {run_paths.run_of(file): status for file, name, status in rows if campaign in (None, name)}
