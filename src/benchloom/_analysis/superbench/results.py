"""Results as SuperBench keeps them: for each node, a flat object of keys."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from benchloom._analysis.superbench.keys import parse_key
from benchloom._core.errors import InputError
from benchloom._store.typed import fetch, fetch_column
from benchloom._store.views import open_runs

Results = dict[str, dict[str, Any]]  # By node, then key.
_ON_ONE_NODE = re.compile(
    r"gpu-(burn|copy|sm-copy|stream)|cpu-(hpl|stream|memory)|cublas|cudnn|hipblas|gemm-flops|mem-bw|disk-benchmark"
    r"|kernel-launch|nvbandwidth|ib-loopback|tensorrt-|ort-|directx-"
)


class _Entry(NamedTuple):
    node: str
    key: str
    value: Any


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
    entries = (entry for values in results.values() for entry in values.items())
    return list(dict.fromkeys(key for key, value in entries if value != 34 or "/return_code" not in key))


def left_to_others(results: Results) -> dict[str, set[str]]:
    """Return, for each node, the keys that it lacks only because another node records them for it.

    Under MPI or DDP every rank stores a return code, but only rank 0 of each group stores figures. So a node is not
    missing a figure if its return codes for that benchmark are all 0, and the nodes that have the figure have it for
    one rank and share no figure of the benchmark with this node.
    """
    parsed = {key: parse_key(key) for key in expected_keys(results)}
    codes: dict[tuple[str, str], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    figures: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for node, values in results.items():
        for key in values.keys() & parsed.keys():
            if parsed[key].metric == "return_code":
                codes[parsed[key][:2]][node].append(values[key])
            else:
                figures[parsed[key][:2]][node].add(key)
    excused: dict[str, set[str]] = defaultdict(set)
    for benchmark, ran in codes.items():
        recorded = figures[benchmark]
        leaders = set(map(frozenset, recorded.values()))
        has_other_ranks = any(key != without_rank(key) and not key.endswith(":0") for keys in leaders for key in keys)
        if has_other_ranks or _ON_ONE_NODE.match(benchmark[0]):
            continue
        for node in (node for node, own in ran.items() if all(code == 0 for code in own)):
            excused[node].update(*(keys for keys in leaders if keys.isdisjoint(recorded.get(node, ()))))
    return excused


def imported(run: Path) -> Results:
    """What the file held, texts and NaN too, if the run came from SuperBench. Otherwise nothing."""
    results = _read(run, "_superbench_imported", lambda _, value: json.loads(value or "null"))
    return results if any(results.values()) else {}


def of_run(run: Path) -> Results:
    results = imported(run) or _read(run, "node_summary", lambda k, value: int(value) if "/return_code" in k else value)
    if not any(results.values()):
        raise InputError(f"Run {run.name} has no results on any node.")
    return results


def _read(run: Path, view: str, convert: Callable[[str, Any], Any]) -> Results:
    """A node that ran nothing is there too, so that it cannot be overlooked."""
    with open_runs([run], only=[view, "nodes"]) as connection:
        results: Results = {node: {} for node in fetch_column(connection, str, "select node from nodes order by node")}
        for node, key, value in fetch(connection, _Entry, f"from {view} order by key"):
            results.setdefault(node, {})[key] = convert(key, value)
    return results
