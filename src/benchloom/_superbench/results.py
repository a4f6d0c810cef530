"""Results as SuperBench keeps them: for each node, a flat object of keys."""

import json
import math
import re
from pathlib import Path
from typing import Any, TypeGuard
from urllib.parse import quote

from duckdb import DuckDBPyConnection

from benchloom._errors import InputError
from benchloom._store.files import write_text
from benchloom._store.views import open_runs
from benchloom.tasks.data.reader import read_rows

Results = dict[str, dict[str, Any]]  # By node, then key.


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and abs(value) < 1e300 and math.isfinite(value)


def without_rank(key: str) -> str:
    return re.sub(r":\d+$", "", key)


def has_failed(key: str, value: object) -> bool:
    """34 says that the hardware lacks something, which is no failure."""
    return without_rank(key).endswith("/return_code") and value not in (0, 34, None)


def all_keys(results: Results) -> list[str]:
    return list(dict.fromkeys(key for values in results.values() for key in values))


def expected_keys(results: Results) -> list[str]:
    """A return code that only says of some node that it cannot run a benchmark is not one that the others lack."""
    return list(
        dict.fromkeys(
            key
            for values in results.values()
            for key, value in values.items()
            if value != 34 or "/return_code" not in key
        )
    )


def of_run(run: Path) -> Results:
    with open_runs([run]) as connection:
        if results := imported(connection):
            return results
        results = _blank(connection)
        for node, key, value in connection.execute("select node, key, value from node_summary order by key").fetchall():
            results.setdefault(node, {})[key] = int(value) if "/return_code" in key else value
    if not any(results.values()):
        raise InputError(f"Run {run.name} has no results on any node.")
    return results


def imported(connection: DuckDBPyConnection) -> Results:
    """What the file held, texts and NaN too, if the connection's run came from SuperBench. Otherwise nothing."""
    entries = connection.execute("select node, key, value from _superbench_imported order by key").fetchall()
    results = _blank(connection) if entries else {}
    for node, key, value in entries:
        results[node][key] = json.loads(value or "null")
    return results


def _blank(connection: DuckDBPyConnection) -> Results:
    """A node that ran nothing is there too, so that it cannot be overlooked."""
    return {node: {} for (node,) in connection.execute("select node from nodes order by node").fetchall()}


def read_results(path: Path) -> Results:
    results: Results = {}
    for row in read_rows(str(path), ["node"]):
        values = row.fields
        if not isinstance(node := values.pop("node", None), str | int):
            raise InputError(f"{row.place}: this row names no node. Give SuperBench's results-summary.jsonl.")
        if str(node) in results:
            raise InputError(f"{row.place}: the node '{node}' stands twice. Keep one of its rows.")
        results[str(node)] = values
    if not any(is_number(value) for values in results.values() for value in values.values()):
        raise InputError(f"{path} has no results: no key in it has a number.")
    return dict(sorted(results.items()))


def write_results(results: Results, folder: Path) -> None:
    for node, values in results.items():
        write_text(
            folder / "nodes" / quote(node, safe="") / "results-summary.json", json.dumps(values, indent=2) + "\n"
        )
    lines = (json.dumps({**values, "node": node}) + "\n" for node, values in results.items())
    write_text(folder / "results-summary.jsonl", "".join(lines))
