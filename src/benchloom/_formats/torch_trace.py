"""Reads the traces of one job as a run: a trial for each start of the job, with a rank for each process."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from benchloom._core.errors import InputError
from benchloom._formats.foreign import ForeignRun, ForeignTrial, time_of
from benchloom.tasks.profiling.paths import call_paths
from benchloom.tasks.profiling.trace import Step, Trace, read_trace, read_values
from benchloom.tasks.profiling.tree import Tree, Windows

TOOL = "torch-trace"


@dataclass
class _Process:
    """What one process did, in one trace or in several."""

    device_name: str | None
    first_file: Path
    tree: Tree = field(default_factory=Tree)
    steps: list[Step] = field(default_factory=list)
    traces: set[tuple[Step, int]] = field(default_factory=set)  # Each one's first step, and the time of all its events.


def read_traces(paths: list[Path]) -> ForeignRun:
    """Each path is a trace, or a folder of traces."""
    files = [file for path in paths for file in _files(path)]
    started: dict[tuple[int, str], list[_Process]] = defaultdict(list)  # By rank and process id.
    for file in files:
        _add_file(file, started)
    ranks: dict[int, list[_Process]] = defaultdict(list)
    for (rank, _), processes in sorted(started.items()):
        ranks[rank] = sorted(ranks[rank] + processes, key=lambda process: process.steps)
    device_name = _check_is_one_job(ranks)
    trials = [_trial(repeat, processes) for repeat, processes in enumerate(zip(*ranks.values(), strict=True))]
    content = [device_name, [[trial.seconds, sorted(map(repr, chain(*trial.profiles)))] for trial in trials]]
    time = min(map(time_of, files))
    source = paths[0] if len(paths) == 1 else paths[0].parent
    return ForeignRun(TOOL, TOOL, source, content, trials, time, time, {"unknown": {}}, device_name=device_name)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in sorted(path.rglob("*")) if re.search(r"^[^.].*\.json(\.gz)?$", file.name.lower())]
    if not found:
        raise InputError(f"{path} holds no .json or .json.gz file. Give the traces themselves.")
    return found


def _add_file(file: Path, started: dict[tuple[int, str], list[_Process]]) -> None:
    """Traces of one process are one repeat. An id may be used again, as in containers, but then so are step numbers."""
    trace = read_trace(file)
    steps, job = _steps(trace), _first(file, "distributedInfo", dict)
    rank = job["rank"] if isinstance(job.get("rank"), int) else 0
    processes = started[rank, (trace.main_thread or ("", ""))[0]]
    work = sum(event.end - event.start for event in trace.events())
    if any((steps[0], work) in process.traces for process in processes):  # A copy, perhaps in another encoding.
        return
    numbers, device_name = {step.number for step in steps} - {-1}, _device_name(file, trace)
    same = (each for each in processes if each.device_name == device_name)
    process = next((each for each in same if numbers.isdisjoint(step.number for step in each.steps)), None)
    if not process:
        processes.append(process := _Process(device_name, file))
    process.tree.add(Windows((step.start, step.end) for step in steps), trace)
    process.steps = sorted(process.steps + steps)
    process.traces.add((steps[0], work))


def _steps(trace: Trace) -> list[Step]:
    """The trace's steps, or else one for all of it. A loop that ends while it is traced leaves an empty last step."""
    if not (steps := sorted(trace.steps.get(trace.main_thread or ("", ""), []))):
        return [Step(min(each.start for each in trace.events()), max(each.end for each in trace.events()) + 1, -1)]
    operators = (each for each in trace.events() if each.place.category == "operator")
    work = [each.start for each in operators if "Synchronize" not in each.place.name]
    if len(steps) > 1 and work and max(work) < steps[-1].start:
        steps.pop()
    return [*(step._replace(end=min(step.end, following.start)) for step, following in pairwise(steps)), steps[-1]]


def _first(file: Path, key: str, kind: type[Any]) -> Any:
    return value if isinstance(value := next(read_values(file, key), None), kind) else kind()


def _device_name(file: Path, trace: Trace) -> str | None:
    known = [each for each in _first(file, "deviceProperties", list) if isinstance(each, dict)] if trace.devices else []
    used = [each for each in known if each.get("id") in list(trace.devices)] or known  # ROCm may count the CPUs too.
    return " and ".join(sorted({str(each.get("name")) for each in used})) or None


def _check_is_one_job(ranks: dict[int, list[_Process]]) -> str | None:
    """Return the name of the job's device."""
    devices = {each.device_name: each.first_file for processes in ranks.values() for each in processes}
    if len(devices) > 1:
        named = " and ".join(f"{file} on {device or 'a CPU'}" for device, file in devices.items())
        raise InputError(f"These traces were made on different devices: {named}. Import each side on its own.")
    if len({len(processes) for processes in ranks.values()}) > 1:
        counts = ", ".join(f"rank {rank} from {len(processes)}" for rank, processes in ranks.items())
        raise InputError(f"The ranks' traces come from different numbers of runs: {counts}. Give the same for each.")
    return next(iter(devices))


def _trial(repeat: int, processes: tuple[_Process, ...]) -> ForeignTrial:
    trial = ForeignTrial("trace", {}, {"files": [each.first_file.name for each in processes]}, "unknown", repeat=repeat)
    trial.seconds = [[(step.end - step.start) / 1e9 for step in process.steps] for process in processes]
    trial.profiles = [call_paths(process.tree) for process in processes]
    return trial
