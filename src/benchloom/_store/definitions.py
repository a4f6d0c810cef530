"""The files in `sql/`, and what each needs."""

import json
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from graphlib import TopologicalSorter
from importlib import resources
from pathlib import Path
from typing import Any

from benchloom._store.columns import MEASURED
from benchloom._store.parquet import literals, scratch

# The views that an ended run stores as files, which are read in place of its rows. None may compare runs.
MATERIALISED = (
    *("trials", "summary", "seq2seq_summary", "node_summary"),
    *("_evidence", "_hardware", "_machines", "_benchmarks"),
)


def describe_views() -> list[tuple[str, str]]:
    """Each public view, with the first line of its file, which says what one row is."""
    firsts = {name: sql.partition("\n")[0].removeprefix("-- ") for name, sql in _files().items()}
    return [(name, line) for name, line in firsts.items() if not name.startswith("_") and not _is_macro(name)]


def all_views() -> list[str]:
    return list(_files())


def views_in(query: str) -> list[str]:
    """The views that a query may need.

    Those are the ones that it names, or all views if it is not a plain select or may look at the catalog.
    """
    found = _names(query)
    named = [name for name in _files() if name in found["table"] | found["function"]]
    return (
        named
        if named and not (found["other"] or found["stored"]) and found["table"] <= found["own"].union(named)
        else all_views()
    )


def needed_by(views: Iterable[str], *, given: Collection[str] = ()) -> list[str]:
    """These views and all that they depend on, each after its dependencies.

    Views in `given` are supplied from elsewhere, so their dependencies are left out.
    """
    graph: dict[str, list[str]] = {}
    waiting = list(views)
    while waiting:
        if (name := waiting.pop()) not in graph:
            graph[name] = [] if name in given else _uses(name)
            waiting += graph[name]
    return list(TopologicalSorter(graph).static_order())


def tables_in(views: Iterable[str]) -> set[str]:
    """The stored tables that these views name themselves."""
    return {table for name in views for table in _names(_files()[name])["stored"]}


@cache
def tables_behind(view: str) -> frozenset[str]:
    """The tables whose files decide a view's rows. A trial is `damaged` if what it measured is."""
    tables = tables_in(needed_by([view]))
    return frozenset(tables | {*MEASURED} if "trials" in tables else tables)


@cache
def digest(view: str) -> int:
    """A checksum of the SQL of the view, and of all the views that it depends on."""
    return zlib.crc32("".join(statement(name) for name in sorted(needed_by([view]))).encode())


def statement(name: str, *, as_table: bool = False) -> str:
    """The SQL that creates a view or macro."""
    return _files()[name] if _is_macro(name) else creating(name, _files()[name], as_table=as_table)


def creating(name: str, query: str, *, as_table: bool) -> str:
    """A view's binding is deferred, as each query binds it again, and that takes longer than most queries run."""
    return f"create table {name} as {query}" if as_table else f"create view {name} with (defer_binding) as {query}"


def _is_macro(name: str) -> bool:
    return "\ncreate macro" in _files()[name]


def _uses(name: str) -> list[str]:
    found = _names(re.sub(r"\ncreate macro .*?\) as( table)?\b", lambda m: "" if m[1] else "\nselect", _files()[name]))
    return sorted((found["table"] | found["function"]) & _files().keys() - {name})


@cache
def _names(sql: str) -> dict[str, set[str]]:
    """What DuckDB's parser finds in a select. Its `own` tables are those of its with clauses."""
    found = defaultdict(set)

    def note(node: dict[str, Any]) -> None:
        if node.get("error") or node.get("type") == "TABLE_FUNCTION" or node.get("show_type") not in (None, "DESCRIBE"):
            found["other"].add("")
        elif node.get("type") == "BASE_TABLE":
            schema = node.get("schema_name", "").lower()
            found[{"": "table", "stored": "stored"}.get(schema, "other")].add(node["table_name"].lower())
        elif name := node.get("function_name") or node.get("key"):
            found["function" if "function_name" in node else "own"].add(str(name).lower())

    [(tree,)] = scratch().cursor().execute(f"select json_serialize_sql({literals([sql])}[1])").fetchall()
    json.loads(tree, object_hook=note)
    return found


@cache
def _files() -> dict[str, str]:
    files = Path(str(resources.files("benchloom.sql"))).glob("*/*.sql")
    return {file.stem: file.read_text("utf-8") for file in sorted(files, key=lambda file: file.name)}
