"""Opens results in DuckDB, with the views in `sql/`."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from benchloom._core.errors import InputError
from benchloom._store import definitions, run_paths
from benchloom._store.columns import COLUMNS
from benchloom._store.definitions import MATERIALISED, describe_views
from benchloom._store.files import results_folder
from benchloom._store.listing import StoredRun, list_runs, warn
from benchloom._store.lock import abandoned
from benchloom._store.parquet import in_memory, paths, plain, scan

__all__ = ["connect", "describe_views", "open_listed", "open_runs", "run_folders"]

_JSON_COLUMNS = {name for columns in COLUMNS.values() for name, kind in columns.items() if kind == "JSON"}
# Up to release 0.2.0, only a trial's error said what it lacked. The views read that from its details.
_UPGRADE = r"""
    update stored.trials
    set details = json_merge_patch(details, json_object('lacks', if('not fit' in error, 'memory', 'program')))
    where status = 'unsupported' and regexp_matches(error, '^[^\n]*(It does not fit in|lacks the program)')
"""
# A trial that passed runs again if it is damaged, or with its repeat in lockstep. Only the last pass counts.
# Where the damaged file was the trial's own row, both attempts have one number.
_SUPERSEDE = """
    update stored.trials set status = 'superseded', error = 'It ran again, with its repeat or while it was damaged.'
    where rowid in (
        select rowid from stored.trials where status = 'ok'
        qualify rank() over (
            partition by run_id, case_id, repeat, placed_node, placed_device order by attempt desc, started_at desc
        ) > 1
    )
"""


def connect(results: str | os.PathLike[str] | None = None) -> DuckDBPyConnection:
    """An in-memory DuckDB connection whose views show the results as they are now; connect again for later rows.

    `results` defaults to `BENCHLOOM_RESULTS`, then to `./results`. No lock is taken, so a run may be writing.
    Every file is checked, and a damaged one is named in a warning from the logger `benchloom.store`.
    """
    folder = results_folder(results)
    if not folder.is_dir():
        raise InputError(f"There are no results in {folder}. Run a campaign, or name the folder that has them.")
    return open_runs(run_folders(folder), thorough=True)


def run_folders(results: Path) -> list[Path]:
    folders = []
    for folder in sorted(results.glob(f"{run_paths.RUNS}/*"), key=str):
        has_trials = os.path.isdir(f"{folder}/trials")  # Asked first: a new run writes its own row before any trial.
        if os.path.lexists(f"{folder}/{run_paths.ROW}"):
            folders.append(folder)
        elif has_trials:
            warn(f"{folder}/{run_paths.ROW} is missing, so the run is left out. Restore it, or move the run away.")
    return folders


def open_runs(
    folders: Iterable[Path],
    *,
    only: Collection[str] | None = None,
    as_tables: Collection[str] = (),
    variables: Mapping[str, object] | None = None,
    thorough: bool = False,
) -> DuckDBPyConnection:
    """Connect to these runs.

    Making `only` some views is much quicker than making all. Those in `as_tables` are computed at once, which pays if
    several queries need them, and `variables` are set before that. `thorough` also checks the files that look
    unchanged.
    """
    folders, views = list(folders), definitions.all_views() if only is None else only
    tables = {table for view in views for table in definitions.tables_behind(view)}

    def opened(*, thorough: bool) -> DuckDBPyConnection:
        runs = list_runs(folders, tables, thorough=thorough)
        connection = open_listed(runs, views, as_tables=as_tables, variables=variables)
        if "runs" in tables:
            _settle_statuses(connection, runs)
        return connection

    for is_thorough in (thorough, True):
        with suppress(duckdb.Error):  # A file has decayed, or was replaced while it was being read.
            return opened(thorough=is_thorough)
    return opened(thorough=True)


def open_listed(
    runs: list[StoredRun],
    views: Collection[str],
    *,
    as_tables: Collection[str] = (),
    variables: Mapping[str, object] | None = None,
    use_materialised: bool = True,
) -> DuckDBPyConnection:
    connection = in_memory()
    for name, value in (variables or {}).items():
        connection.execute(f"set variable {name} = ?", [value])
    _define(connection, "memory", runs, views, MATERIALISED if use_materialised else (), as_tables)
    return connection


def _settle_statuses(connection: DuckDBPyConnection, runs: list[StoredRun]) -> None:
    """Correct the runs' statuses.

    A run that ended after its trials were listed still shows as running. A run that lost its writer shows as crashed.
    """
    status = dict(connection.execute("select filename, status from stored.runs").fetchall())
    for run in runs:
        [file] = run.files("runs")
        if run.replaced():
            change = "status = 'running', ended_at = null"
        # It is asked twice, since a writer may have left, or come, while the status was read again.
        elif status.get(file) == "running" and abandoned(run.folder) and not run.replaced() and abandoned(run.folder):
            change = "status = 'crashed'"
        else:
            continue
        connection.execute(f"update stored.runs set {change} where filename = ?", [file])


def _define(
    connection: DuckDBPyConnection,
    catalog: str,
    runs: list[StoredRun],
    views: Collection[str],
    materialisable: Iterable[str],
    as_tables: Collection[str] = (),
) -> None:
    """Make these views over these runs in the catalog that is in use."""
    needed = definitions.needed_by(views)
    sources = {view: {run: run.materialised(view) for run in runs} for view in materialisable if view in needed}
    sources = {view: files for view, files in sources.items() if any(each is not None for each in files.values())}
    names = definitions.needed_by(views, given=sources)
    tables = definitions.tables_in(set(names) - sources.keys())
    connection.execute("create schema stored; create schema materialised")
    for table in tables:
        _define_table(connection, table, runs)
    for name in names:
        if name in sources:
            query = _materialised_query(connection, catalog, name, sources[name])
            connection.execute(definitions.creating(name, query, as_table=name in as_tables))
        else:
            connection.execute(definitions.statement(name, as_table=name in as_tables))


def _materialised_query(
    connection: DuckDBPyConnection, catalog: str, view: str, sources: dict[StoredRun, list[str] | None]
) -> str:
    """A query for a view: the rows that runs have stored, plus the other runs' rows, computed in a separate catalog."""
    files = [file for each in sources.values() for file in each or []]
    others = [run for run, each in sources.items() if each is None]
    parts = []
    if files:
        rows = f"read_parquet({paths(files)}, hive_partitioning = false)"
        connection.execute(f"create table materialised.{view} as from {rows}")
        casts = [
            f"{c}::json as {c}" if c in _JSON_COLUMNS else f'"{c}"'
            for c in connection.table(f"materialised.{view}").columns
        ]
        parts.append(f"select {', '.join(casts)} from {catalog}.materialised.{view}")
    if others or not files:
        inner = f"{catalog}_{view}"
        connection.execute(f"attach ':memory:' as {inner}; use {inner}")
        _define(connection, inner, others, [view], set(MATERIALISED) - {view})
        connection.execute(f"use {catalog}")
        parts.append(f"from {inner}.main.{view}")
    return " union all ".join(parts)


def _define_table(connection: DuckDBPyConnection, table: str, runs: list[StoredRun]) -> None:
    columns = plain(COLUMNS[table])
    if files := [file for run in runs for file in run.files(table)]:
        rows = f"select *, filename from {scan(files, columns)}"
    else:
        blank = (f'null::{kind} as "{name}"' for name, kind in (columns | {"filename": "VARCHAR"}).items())
        rows = f"select {', '.join(blank)} where false"
    # These are small, and either get replaced or are joined many times.
    connection.execute(definitions.creating(f"stored.{table}", rows, as_table=table in ("runs", "nodes", "trials")))
    if table == "trials":
        mark = "update stored.trials set status = 'damaged', error = ? where filename = ? and status = 'ok'"
        for file, cause in (pair for run in runs for pair in run.damaged_trials().items()):
            connection.execute(mark, [f"Its file {cause} is damaged or missing.", file])
        connection.execute(f"{_SUPERSEDE}; {_UPGRADE}")
