"""`benchloom refresh`."""

from benchloom._cli.options import Results
from benchloom._cli.output import say
from benchloom._cli.sql import stored_runs
from benchloom._core.errors import InputError
from benchloom._store import run_paths
from benchloom._store.columns import COLUMNS
from benchloom._store.definitions import MATERIALISED
from benchloom._store.files import results_folder
from benchloom._store.listing import list_runs
from benchloom._store.summary import materialise_views
from benchloom._store.views import open_runs

_AT_ONCE = 100


def refresh_summaries(results: Results = None) -> None:
    folder = results_folder(results)
    folders = stored_runs(folder)
    with open_runs(folders, only=["runs"]) as connection:
        files = connection.execute("select filename from stored.runs where status != 'running'").fetchall()
    ended = list_runs((run_paths.run_of(file) for (file,) in files), COLUMNS, thorough=False)
    stale = [run.folder for run in ended if any(run.materialised(view) is None for view in MATERIALISED)]
    try:
        for start in range(0, len(stale), _AT_ONCE):
            materialise_views(stale[start : start + _AT_ONCE])
    except OSError as error:
        raise InputError(f"Cannot write summaries to {folder}: {error.strerror or error}.") from None
    say(f"Summarised {len(stale)} of {len(folders)} run(s) again.")
