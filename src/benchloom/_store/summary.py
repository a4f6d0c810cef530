"""Stores a run's summary views beside its rows."""

from pathlib import Path

import pyarrow.compute as pc

from benchloom._store import run_paths
from benchloom._store.columns import COLUMNS
from benchloom._store.definitions import MATERIALISED, all_views
from benchloom._store.files import write_parquet
from benchloom._store.listing import list_runs
from benchloom._store.views import open_listed


def materialise_views(folders: list[Path]) -> None:
    """Store each run's summary views, and the checksums that tell later readers whether they are still current."""
    views = [view for view in all_views() if view.endswith("summary") or view in MATERIALISED]
    runs = list_runs(folders, COLUMNS, thorough=True)
    # Nearly every summary rests on `_trial_values`, which reads all iterations.
    with open_listed(runs, ["runs", *views], as_tables=["_trial_values"], use_materialised=False) as connection:
        ids = connection.execute("select run_id, filename from stored.runs").fetchall()
        for view in views:
            table = connection.table(view).to_arrow_table()
            for run_id, file in ids:
                path = run_paths.table_file(run_paths.run_of(file), run_paths.SUMMARY, view)
                if (rows := table.filter(pc.equal(table["run_id"], run_id))).num_rows:
                    write_parquet(path, rows)
                else:
                    path.unlink(missing_ok=True)
    for run in runs:
        run.seal()
