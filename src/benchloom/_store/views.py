"""Opens results in DuckDB, with the views in `sql/`."""

import glob
import os
import re
from collections.abc import Iterable
from graphlib import TopologicalSorter
from importlib import resources
from pathlib import Path

import duckdb

from benchloom._errors import InputError
from benchloom._store.files import results_folder
from benchloom._store.schema import FORMAT_VERSION, SCHEMAS


def connect(results: str | os.PathLike[str] | None = None) -> duckdb.DuckDBPyConnection:
    """An in-memory DuckDB connection whose views show the results as they are now; connect again for later rows.

    `results` defaults to `BENCHLOOM_RESULTS`, then to `./results`. No lock is taken, so a run may be writing.
    """
    folder = results_folder(results)
    if not folder.is_dir():
        raise InputError(f"There are no results in {folder}. Run a campaign, or name the folder that has them.")
    return open_runs(run_folders(folder))


def run_folders(results: Path) -> list[Path]:
    return sorted(path.parent.parent for path in results.glob("runs/*/runs/run.parquet"))


def open_runs(folders: Iterable[Path]) -> duckdb.DuckDBPyConnection:
    folders = list(folders)
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("create schema stored; create schema blank")
    for table, schema in SCHEMAS.items():
        connection.register("no_rows", schema.empty_table())
        connection.execute(
            f"create table blank.{table} as from no_rows; create view stored.{table} as from blank.{table}"
        )
    connection.unregister("no_rows")
    # Views are bound anew by each query. Made while the tables are blank, they do not each read every file's footer.
    definitions = _definitions()
    for name in _in_order(definitions):
        is_macro = re.search(r"^create macro", definitions[name], re.MULTILINE)
        connection.execute(definitions[name] if is_macro else f"create view {name} as {definitions[name]}")
    # Files are written rows first, then their trial, then the run's status. Listing them the other way round (as
    # SCHEMAS does) never shows a finished run or trial with some of its rows missing.
    for table in SCHEMAS:
        _attach(
            connection, table, [file for folder in folders for file in sorted(folder.glob(f"{table}/[!.]*.parquet"))]
        )
        if table == "runs":
            _check_format(connection)
    return connection


def describe_views() -> list[tuple[str, str]]:
    """Each public view, with the first line of its file, which says what one row is."""
    firsts = {name: sql.partition("\n")[0].removeprefix("-- ") for name, sql in _definitions().items()}
    return [(name, line) for name, line in firsts.items() if not name.startswith("_")]


def _definitions() -> dict[str, str]:
    files = sorted(resources.files("benchloom.sql").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".sql"): file.read_text("utf-8") for file in files if file.name.endswith(".sql")}


def _in_order(definitions: dict[str, str]) -> Iterable[str]:
    uses = r"(?<=from )\w+|(?<=join )\w+|\w+(?=\()"
    used = {name: set(re.findall(uses, sql)) & definitions.keys() - {name} for name, sql in definitions.items()}
    return TopologicalSorter(used).static_order()


def _attach(connection: duckdb.DuckDBPyConnection, table: str, files: list[Path]) -> None:
    if not files:
        return
    literals = ", ".join("'{}'".format(glob.escape(str(file)).replace("'", "''")) for file in files)
    rows = (
        f"from blank.{table} union all by name "
        f"from read_parquet([{literals}], union_by_name = true, hive_partitioning = false)"
    )
    try:
        # A run's row is the one that gets replaced, so it is read now, to stay in step with the other tables.
        connection.execute(
            f"drop view stored.{table}; create {'table' if table == 'runs' else 'view'} stored.{table} as {rows}"
        )
    except duckdb.Error as error:
        raise InputError(f"A results file is damaged: {str(error).splitlines()[0]}. Move it away.") from None


def _check_format(connection: duckdb.DuckDBPyConnection) -> None:
    newer = "select run_id, format_version from stored.runs where format_version > ?"
    if row := connection.execute(newer, [FORMAT_VERSION]).fetchone():
        raise InputError(f"Run {row[0]} is stored in format {row[1]}, by a newer Benchloom. Upgrade to read it.")
