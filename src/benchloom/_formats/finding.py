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
from benchloom._formats.superbench import tree as superbench
from benchloom._formats.superbench.results import NODE_SUMMARY, SUMMARY, is_node_summary
from benchloom._formats.torchbench import importing as torchbench
from benchloom._formats.torchbench.keys import names_a_case
from benchloom._store import run_paths
from benchloom._store.views import open_runs, run_folders

FORMATS = (
    "Give TorchBench's metrics-*.json, SuperBench's results-summary.jsonl, or a folder with them. "
    "For a program's output, name its parser with --from, and for torch's trace add --from torch-trace"
)


class Find(NamedTuple):
    """A place that may hold a run. If its name says so, it is `expected`, and failing to read it is an error."""

    read: Callable[[], ForeignRun]
    expected: bool = True


def find(path: Path) -> Iterator[Find]:
    if os.path.isfile(path):
        yield Find(partial(_read_file, path))
    elif not os.path.isdir(path):
        raise InputError(f"There is no file or folder {path}. {FORMATS}.")
    elif own := [path] if run_paths.is_run(path) else run_folders(path):
        open_runs(own, only=["runs"]).close()  # This refuses a newer format.
        raise InputError(f"{path} holds Benchloom's own results. Copy each run's folder into the results' runs/.")
    elif processes := _process_files(path):
        yield Find(partial(torchbench.read_processes, path, processes))
    else:
        yield from _in_folder(path)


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
    files = [path for path in paths if re.search(r"^[^.].*\.jsonl?$", path.name.lower()) and path.is_file()]
    for file in files:
        yield Find(partial(_read_file, file), expected=file.name.startswith(("metrics-", "results-summary")))
    cases = {path: processes for path in paths if (processes := _process_files(path))}
    # A combined file beside the cases' folders holds all that they do.
    if cases and not any(re.fullmatch(r"metrics-\d{14}\.json", file.name) for file in files):
        yield Find(partial(torchbench.read_processes, folder, [path for each in cases.values() for path in each]))
    for path in paths:
        if path.is_dir() and not path.is_symlink() and path not in cases:
            yield from _in_folder(path)


def _process_files(folder: Path) -> list[Path]:
    return sorted(filter(torchbench.is_process_file, folder.glob("metrics-*.json")))


def _read_file(path: Path) -> ForeignRun:
    """Tell the file's format by its content. Only a case's folder and a node's folder go by their names."""
    if torchbench.is_process_file(path):
        return torchbench.read_processes(path, [path])
    try:
        document = read_document(path)
    except InputError:
        if path.suffix == ".json" and path.stat().st_size > MOST_BYTES:
            raise
        document = None  # It may have a document on each line.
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
    raise InputError(f"{path} holds neither TorchBench's results nor SuperBench's. {FORMATS}.")
