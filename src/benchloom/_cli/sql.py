"""`benchloom sql`."""

import json
import os
import re
import signal
from pathlib import Path
from typing import Annotated

import duckdb
import typer

from benchloom._cli.options import Results, RowFormat
from benchloom._cli.output import Format, say, show
from benchloom._core.errors import InputError
from benchloom._core.tables import Table
from benchloom._store.definitions import describe_views, views_in
from benchloom._store.files import results_folder
from benchloom._store.views import open_runs, run_folders

_MISTAKES = (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException)
_NAME_AS_ID = re.compile(r"run_id\s*(?:=|in\s*\()\s*('(?:[^']+@)?(?:latest|previous)')", re.IGNORECASE)


def run_query(
    query: Annotated[str | None, typer.Argument(help="DuckDB SQL. Without it, the views are listed.")] = None,
    results: Results = None,
    format: RowFormat = Format.table,
) -> None:
    if query is None:
        show(Table(["view", "description"], describe_views()), format)
        return
    runs = stored_runs(results_folder(results))
    for stop in (signal.SIGINT, signal.SIGTERM):  # Nothing needs saving, and closing would wait for the query's end.
        signal.signal(stop, lambda *_: os._exit(130))
    show(_answer(runs, query), format)
    if name := _NAME_AS_ID.search(query):
        say(f"{name[1]} is a run's name, and not its id. To get the id, write run({name[1]}).")


def stored_runs(folder: Path) -> list[Path]:
    if not (runs := run_folders(folder)):
        raise InputError(f"There are no results in {folder}. Run a campaign, or give --results the folder with them.")
    return runs


def _answer(runs: list[Path], query: str) -> Table:
    try:
        with open_runs(runs, only=views_in(query)) as connection:
            return query_table(connection, query)
    except InputError as error:
        if not isinstance(error.__cause__, duckdb.Error) or isinstance(error.__cause__, _MISTAKES):
            raise
    # A file may have decayed with no change to its size or time.
    with open_runs(runs, only=views_in(query), thorough=True) as connection:
        return query_table(connection, query)


def query_table(connection: duckdb.DuckDBPyConnection, query: str) -> Table:
    try:
        if not connection.extract_statements(query):
            raise InputError("The query is empty. Give none at all to list the views.")
        rows = connection.execute(query).fetchall()
    except (duckdb.Error, OverflowError) as error:
        raise InputError(f"{error}\n`benchloom sql` with no query lists the views.") from error
    columns = connection.description or []
    nested = [str(column[1]) == "JSON" for column in columns]
    return Table(
        [column[0] for column in columns],
        [[_parsed(v) if v and is_json else v for v, is_json in zip(row, nested, strict=True)] for row in rows],
    )


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:  # DuckDB's JSON is laxer than Python's.
        return text
