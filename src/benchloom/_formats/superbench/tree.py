"""Reads the folder that SuperBench writes, or any part of it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from benchloom._analysis.sorting import in_order
from benchloom._analysis.superbench.results import Results
from benchloom._core.errors import InputError
from benchloom._formats.documents import read_document
from benchloom._formats.foreign import ForeignRun, as_number
from benchloom._formats.superbench.importing import as_run
from benchloom._formats.superbench.results import NODE_SUMMARY, SUMMARY, node_of, read_results, with_numbers

RANK_RESULTS = "results.json"

_REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "avg": lambda values: sum(values) / len(values),
    "max": max,
    "min": min,
    "sum": sum,
    "last": lambda values: values[-1],
}


def is_node(folder: Path) -> bool:
    return (folder / NODE_SUMMARY).is_file() or bool(_rank_files(folder))


def is_output(folder: Path) -> bool:
    return (folder / SUMMARY).is_file() or bool(_nodes(folder))


def read_output(folder: Path) -> ForeignRun:
    """Read an output folder from its summary, or from its ranks' files if the run was stopped before it had one."""
    if (folder / SUMMARY).is_file():
        return read_summary(folder / SUMMARY)
    return read_nodes(folder, _nodes(folder))


def read_summary(path: Path) -> ForeignRun:
    results = read_results(path)
    if not any("/" in key for values in results.values() for key in values):
        raise InputError(f"{path} has no key like BENCHMARK/METRIC.")
    return _with_metadata(path, results, _nodes(path.parent) if path.name == SUMMARY else [])


def read_node_summary(path: Path, values: dict[str, Any]) -> ForeignRun:
    """Read one node's summary under any name. A node that is named after the file is no part of the run's id."""
    if path.name == NODE_SUMMARY:
        return read_nodes(path, [path.parent])
    run = _with_metadata(path, with_numbers({node_of(path): values}), [])
    return replace(run, content=list(run.content.values()))


def read_nodes(source: Path, nodes: Sequence[Path]) -> ForeignRun:
    return _with_metadata(source, with_numbers({_name(node): _node_values(node) for node in nodes}), nodes)


def read_rank(path: Path) -> ForeignRun:
    """Read one rank's file. Its place, `nodes/HOST/benchmarks/NAME/rankN`, names its node."""
    parents = path.absolute().parents
    node = _name(parents[3]) if len(parents) > 3 and parents[2].name == "benchmarks" else "unknown"
    return as_run(path, _checked(path, {node: _summed_up([path])}), {}, list(_times([path])))


def _with_metadata(source: Path, results: Results, nodes: Sequence[Path]) -> ForeignRun:
    infos = {}
    for node in nodes:
        with suppress(InputError):  # Most runs have none.
            if isinstance(info := read_document(node / "sys_info.json"), dict):
                infos[_name(node)] = info
    times = [time for node in nodes for time in _times(_rank_files(node))]
    return as_run(source, _checked(source, results), infos, times)


def _checked(source: Path, results: Results) -> Results:
    if not any(results.values()):
        raise InputError(f"{source} has no results.")
    return results


def _name(node: Path) -> str:
    return unquote(node.absolute().name)


def _nodes(output: Path) -> list[Path]:
    """List the nodes' folders, including those of nodes that ran nothing, so that these cannot be overlooked."""
    folders = sorted(folder for folder in output.glob("nodes/*") if folder.is_dir())
    return folders if any(map(is_node, folders)) else []


def _rank_files(node: Path) -> list[Path]:
    return sorted(node.glob(f"benchmarks/*/rank*/{RANK_RESULTS}"), key=in_order)


def _node_values(node: Path) -> dict[str, Any]:
    if not (node / NODE_SUMMARY).is_file():
        return _summed_up(_rank_files(node))
    if not isinstance(values := read_document(node / NODE_SUMMARY), dict):
        raise InputError(f"{node / NODE_SUMMARY} must hold one object, with a value for each key.")
    return values


def _benchmarks(path: Path) -> Iterator[dict[str, Any]]:
    document = read_document(path)
    for entry in document if isinstance(document, list) else [document]:
        match entry:
            case {"name": str(), "result": dict(result)} if all(isinstance(runs, list) for runs in result.values()):
                yield entry
            case None:  # It could not be launched, and only the folder has its name.
                yield {"name": path.absolute().parent.parent.name, "result": {"return_code": [4]}}
            case _:
                raise InputError(f"{path} is not SuperBench's results.json: each entry needs a name and a result.")


def _times(paths: Sequence[Path]) -> Iterator[str]:
    for path in paths:
        with suppress(InputError):  # Where a summary has the figures, a damaged file costs only its times.
            yield from (str(e[key]) for e in _benchmarks(path) for key in ("start_time", "end_time") if e.get(key))


def _summed_up(paths: Sequence[Path]) -> dict[str, Any]:
    """Make a node's keys by SuperBench's rules, except that a missing rank does not renumber the others."""
    ranks: dict[tuple[str, str], dict[int, list[Any]]] = defaultdict(dict)
    reductions: dict[tuple[str, str], str] = {}
    for path in paths:
        number = int(match[1]) if (match := re.fullmatch(r"rank(\d+)", path.absolute().parent.name)) else 0
        for entry in _benchmarks(path):
            for metric, runs in entry["result"].items():
                found = ranks[entry["name"], metric]
                found[max(found) + 1 if number in found else number] = runs
                if isinstance(operations := entry.get("reduce_op"), dict):
                    reductions.setdefault((entry["name"], metric), str(operations.get(metric)))
    return {
        f"{name}{f'/{run}' if len(runs) > 1 else ''}/{metric}{rank}": value
        for (name, metric), found in ranks.items()
        for rank, runs in _reduced(found, reductions.get((name, metric), "")).items()
        for run, value in enumerate(runs)
    }


def _reduced(ranks: dict[int, list[Any]], operation: str) -> dict[str, list[Any]]:
    """Return the values of the runs under the ending of their key, which is empty where the ranks are reduced."""
    if operation in _REDUCTIONS and all(as_number(value) is not None for runs in ranks.values() for value in runs):
        runs = zip(*ranks.values(), strict=False)
        # `max` and `min` would pass over a NaN.
        return {"": [next((v for v in values if v != v), _REDUCTIONS[operation](values)) for values in runs]}
    return {"" if list(ranks) == [0] else f":{rank}": runs for rank, runs in ranks.items()}
