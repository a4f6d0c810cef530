"""Tells whose results a file or a folder holds."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchloom._core.errors import InputError
from benchloom._formats.documents import MOST_BYTES, read_document
from benchloom._formats.foreign import ForeignRun
from benchloom._formats.suites import asv, pytest_benchmark
from benchloom._formats.superbench import tree as superbench
from benchloom._formats.superbench.results import NODE_SUMMARY, SUMMARY, is_node_summary
from benchloom._formats.torchbench import importing as torchbench
from benchloom._formats.torchbench.keys import names_a_case
from benchloom._store import run_paths
from benchloom._store.views import open_runs, run_folders

FORMATS = (
    "Give asv's results folder, pytest-benchmark's JSON, TorchBench's metrics-*.json, "
    "SuperBench's results-summary.jsonl, or a folder with them. "
    "For a program's output, name its parser with --from, and for torch's trace add --from torch-trace"
)
SUITES = {asv.TOOL: asv.read, pytest_benchmark.TOOL: pytest_benchmark.read}


class Find(NamedTuple):
    """A place that may hold a run. If its name says so, it is `expected`, and failing to read it is an error."""

    read: Callable[[], ForeignRun]
    expected: bool = True


def find(path: Path, tool: str | None = None) -> Iterator[Find]:
    """With `tool`, which is one of `SUITES`, any other tool's results are passed over."""
    if os.path.isfile(path):
        yield Find(partial(_read_as, tool, path) if tool else partial(_read_file, path))
    elif not os.path.isdir(path):
        raise InputError(f"There is no file or folder {path}. {FORMATS}.")
    elif own := [path] if run_paths.is_run(path) else run_folders(path):
        open_runs(own, only=["runs"]).close()  # This refuses a newer format.
        raise InputError(f"{path} holds Benchloom's own results. Copy each run's folder into the results' runs/.")
    elif tool:
        yield from _of_tool(tool, path)
    elif processes := _process_files(path):
        yield Find(partial(torchbench.read_processes, path, processes))
    else:
        yield from _in_folder(path)


def _of_tool(tool: str, top: Path) -> Iterator[Find]:
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if not _is_asvs_own(Path(folder, name)))
        for file in _documents([Path(folder, name) for name in sorted(names)]):
            yield Find(partial(_read_as, tool, file), expected=_tool_by_name(file) == tool)


def _in_folder(folder: Path) -> Iterator[Find]:
    if not os.access(folder, os.R_OK | os.X_OK):
        raise InputError(f"{folder} cannot be read. Change its permissions, or give the folders beside it.")
    if superbench.is_output(folder):
        yield Find(partial(superbench.read_output, folder))
        # A baseline has the shape of a node's summary, but beside a run's results it is none.
        others = [path for path in folder.glob("*") if path.name not in ("nodes", SUMMARY)]
        yield from _among(folder, sorted(path for path in others if path.is_dir() or "baseline" not in path.name))
    elif folder.absolute().name == "nodes" and superbench.is_output(folder.absolute().parent):
        yield Find(partial(superbench.read_output, folder.absolute().parent))
    elif superbench.is_node(folder):
        yield Find(partial(superbench.read_nodes, folder, [folder]))
    else:
        yield from _among(folder, sorted(folder.glob("*")))


def _among(folder: Path, paths: list[Path]) -> Iterator[Find]:
    files = _documents(paths)
    for file in files:
        is_named = file.name.startswith(("metrics-", "results-summary")) or _tool_by_name(file) is not None
        yield Find(partial(_read_file, file), expected=is_named)
    cases = {path: processes for path in paths if (processes := _process_files(path))}
    # A combined file beside the cases' folders holds all that they do.
    if cases and not any(re.fullmatch(r"metrics-\d{14}\.json", file.name) for file in files):
        yield Find(partial(torchbench.read_processes, folder, [path for each in cases.values() for path in each]))
    for path in paths:
        if path.is_dir() and not path.is_symlink() and path not in cases and not _is_asvs_own(path):
            yield from _in_folder(path)


def _documents(paths: list[Path]) -> list[Path]:
    files = (path for path in paths if re.search(r"^[^.].*\.jsonl?$", path.name.lower()) and path.is_file())
    return [file for file in files if not asv.is_description(file)]


def _is_asvs_own(folder: Path) -> bool:
    """Whether it has the environments or the pages that asv keeps beside its results."""
    return folder.name in ("env", "html") and asv.is_results_folder(folder.with_name("results"))


def _tool_by_name(file: Path) -> str | None:
    return (
        asv.TOOL if asv.is_result_file(file) else pytest_benchmark.TOOL if pytest_benchmark.is_saved_run(file) else None
    )


def _read_as(tool: str, path: Path) -> ForeignRun:
    return SUITES[tool](path, read_document(path))


def _process_files(folder: Path) -> list[Path]:
    return sorted(filter(torchbench.is_process_file, folder.glob("metrics-*.json")))


def _read_file(path: Path) -> ForeignRun:
    """Tell the file's format by its content. Only a case's folder and a node's folder go by their names."""
    if torchbench.is_process_file(path):
        return torchbench.read_processes(path, [path])
    try:
        document = read_document(path)
    except InputError:
        if _tool_by_name(path) or (path.suffix == ".json" and path.stat().st_size > MOST_BYTES):
            raise
        document = None  # It may have a document on each line.
    if asv.is_results(document):
        return asv.read(path, document)
    if pytest_benchmark.is_results(document):
        return pytest_benchmark.read(path, document)
    if torchbench.is_metrics_file(document):
        if torchbench.is_of_one_process(document) and names_a_case(path.absolute().parent.name):
            return torchbench.read_processes(path, [path])
        return torchbench.read_combined(path, document)
    match document:
        case [None | {"result": _}, *_] | {"name": _, "result": _}:
            return superbench.read_rank(path)
        case dict() if is_node_summary(document) or (path.name == NODE_SUMMARY and "node" not in document):
            return superbench.read_node_summary(path, document)
        case None | {"node": _} | [{"node": _}, *_]:
            return superbench.read_summary(path)
    raise InputError(f"{path} holds the results of no tool that Benchloom knows. {FORMATS}.")
