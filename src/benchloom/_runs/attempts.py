"""What a run has tried so far."""

from pathlib import Path
from typing import NamedTuple

from benchloom._campaign.plan import TrialKey
from benchloom._store import run_paths
from benchloom._store.views import open_runs

PASSING = ("ok", "unsupported")


class Attempt(NamedTuple):
    number: int
    status: str
    is_paired: bool
    case_id: str
    node: str | None


def last_attempts(run: Path) -> dict[TrialKey, Attempt]:
    """Each trial's last attempt. It is read through the views, so a trial that has lost rows counts as `damaged`."""
    query = """select case_key, repeat, attempt, status, is_paired, case_id, placed_node
        from _last_trials join _traits using (trial_id, case_id)"""
    with open_runs([run], only=["_last_trials", "_traits"], thorough=True) as connection:
        return {row[:2]: Attempt(*row[2:]) for row in connection.execute(query).fetchall()}


def found_batch_sizes(run: Path) -> dict[str, int]:
    """What `batch_size: auto` has settled on, by case."""
    query = """select distinct case_id, (details ->> 'batch_size')::bigint as size from trials
        where (config ->> 'batch_size') = 'auto' and size is not null"""
    with open_runs([run], only=["trials"]) as connection:
        return dict(connection.execute(query).fetchall())


def close_unfinished(run: Path) -> None:
    """Store the rows of the trials that died with the run. Only the run's writer may call this."""
    for draft in run_paths.table_files(run, run_paths.UNFINISHED):
        (row := run_paths.table_file(run, "trials", draft.stem)).parent.mkdir(exist_ok=True)
        if row.exists():
            draft.unlink()
        else:
            draft.rename(row)
