"""Reads one file of asv's results folder, which is one commit in one environment, as a run."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field

from benchloom._core.errors import InputError
from benchloom._core.rows import Benchmark, Metric
from benchloom._formats.documents import checked, read_document
from benchloom._formats.foreign import ForeignRun, ForeignTrial, as_number
from benchloom._formats.suites import CAMPAIGN

TOOL = STEP = "asv"
_MACHINE, _CATALOGUE = "machine.json", "benchmarks.json"
_NEWEST_FORMAT = 2
_RESULT_FILE = "a result file of asv"

# By asv's type of a benchmark: how its function's name starts, and its metric and unit.
_TYPES = {
    "time": ("time(raw)?_|Time(raw)?[A-Z_]", "median_seconds", "s"),
    "peakmemory": ("peakmem_|PeakMem[A-Z_]", "peakmem_bytes", "B"),
    "memory": ("mem_|Mem[A-Z_]", "mem_bytes", "B"),
}
_UNITS: dict[str | None, str | None] = {
    "bytes": "B",
    "seconds": "s",
    "unit": None,
}  # Of track_. The last is asv's default.


class _File(BaseModel):
    version: int
    commit_hash: Annotated[str, Field(min_length=1)]
    date: Annotated[int, Field(ge=0, lt=10**14)]  # The commit's, in milliseconds.
    params: dict[str, Any]  # Of the machine and the environment.
    env_name: str | None = None
    python: str | None = None
    requirements: dict[str, Any] = Field(default_factory=dict)
    results: dict[str, Any]
    result_columns: list[str] = Field(default_factory=list)
    benchmark_version: dict[str, Any] = Field(default_factory=dict)  # Only in format 1.


class _Entry(BaseModel):
    """One benchmark's results, with a value for each combination of its parameters."""

    result: list[Any] | None = None
    params: list[list[str]] | None = None
    version: Any = None
    samples: list[list[Any] | None] | None = None


class _Benchmark(BaseModel):
    """What benchmarks.json says of a benchmark as it is today."""

    type: str | None = None
    unit: str | None = None
    version: Any = None


class _Reading(NamedTuple):
    benchmark: str
    name: str  # With its parameters.
    version: Any
    value: Any
    samples: list[Any]


def is_results(document: Any) -> bool:
    return isinstance(document, dict) and {"commit_hash", "results"} <= document.keys()


def is_results_folder(folder: Path) -> bool:
    return any(folder.glob(f"*/{_MACHINE}"))


def is_result_file(path: Path) -> bool:
    """Whether it has the name and the place that asv gives a commit's results."""
    return bool(re.fullmatch(r"[0-9a-f]{8}-.*\.json", path.name)) and path.with_name(_MACHINE).is_file()


def is_description(path: Path) -> bool:
    """Whether it is one of the files that describe a results folder's machines and benchmarks."""
    if path.name == _MACHINE:
        return is_results_folder(path.absolute().parent.parent)
    return path.name == _CATALOGUE and is_results_folder(path.parent)


def read(path: Path, document: Any) -> ForeignRun:
    file = checked(_File, document, path, _RESULT_FILE)
    if file.version > _NEWEST_FORMAT:
        raise InputError(f"{path} is in asv's format {file.version}. Benchloom reads up to format {_NEWEST_FORMAT}.")
    entries = {name: _entry(path, file, name) for name in file.results}
    readings = [reading for name, entry in entries.items() for reading in _readings(path, name, entry)]
    if not readings:
        raise InputError(f"{path} has no benchmarks.")
    machine = str(file.params.get("machine") or "unknown")
    params = {"machine": machine, "environment": file.env_name or file.python or "unknown"}
    reported = {
        name: {key: entry[key] for key in entry.keys() - {"samples", "profile"}} for name, entry in entries.items()
    }
    # asv measures old commits in any order, so the commit's time is the one that puts a history in order.
    time = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=file.date)
    return ForeignRun(
        tool=TOOL,
        campaign=CAMPAIGN,
        source=path,
        content=[file.commit_hash, params, {reading.name: reading.value for reading in readings}],
        trials=_trials(ForeignTrial(STEP, params, reported, machine, "cpu"), readings, _catalogue(path)),
        started_at=time,
        ended_at=time,
        nodes={machine: {TOOL: file.params}},
        has_rivals=False,
        versions=file.requirements | {"python": file.python},
        git_commit=file.commit_hash,
        device_name=str(file.params.get("cpu") or "") or None,
    )


def _entry(path: Path, file: _File, name: str) -> dict[str, Any]:
    """A benchmark's columns by their names. In format 2 they are a list, which may stop early."""
    stored = file.results[name]
    if file.version == _NEWEST_FORMAT:
        if not isinstance(stored, list) or "result" not in file.result_columns:
            raise InputError(f"{path} is not {_RESULT_FILE}: {name!r:.200} is not a list of its result_columns.")
        return dict(zip(file.result_columns, stored, strict=False))
    entry = (stored if isinstance(stored, dict) else {"result": stored}) | {"version": file.benchmark_version.get(name)}
    if not isinstance(result := entry.get("result"), list | None):
        entry["result"] = [result]
    if (samples := entry.get("samples")) and isinstance(samples, list) and as_number(samples[0]) is not None:
        entry["samples"] = [samples]
    return entry


def _readings(path: Path, benchmark: str, columns: dict[str, Any]) -> Iterator[_Reading]:
    entry = checked(_Entry, columns, path, _RESULT_FILE, within=("results", benchmark))
    params = entry.params or []
    if entry.result is None:  # No combination gave a figure.
        yield _Reading(benchmark, benchmark, entry.version, None, [])
        return
    count = math.prod(map(len, params))
    samples = entry.samples or [None] * len(entry.result)
    if not count == len(entry.result) == len(samples):
        raise InputError(f"{path}: {benchmark!r:.200} needs {count} result(s), one for each combination of its params.")
    for values, value, times in zip(product(*params), entry.result, samples, strict=True):
        name = f"{benchmark}({', '.join(values)})" if values else benchmark
        yield _Reading(benchmark, name, entry.version, value, times or [])


def _catalogue(path: Path) -> dict[str, _Benchmark] | None:
    if not (file := path.absolute().parent.parent / _CATALOGUE).is_file():
        return None
    document = read_document(file)
    entries = document.items() if isinstance(document, dict) else ()
    what = "asv's list of benchmarks"
    return {name: checked(_Benchmark, each, file, what, within=(name,)) for name, each in entries if name != "version"}


def _trials(
    measured: ForeignTrial, readings: list[_Reading], catalogue: dict[str, _Benchmark] | None
) -> list[ForeignTrial]:
    """A benchmark that failed or was skipped is a case of its own, so that the others' figures stay."""
    others = []
    for reading in _distinct(readings):
        if trouble := _trouble(reading.value):
            params = measured.params | {"benchmark": reading.name}
            others.append(ForeignTrial(STEP, params, {}, measured.node, measured.device, *trouble))
            continue
        measured.metrics.append(metric := _metric(reading, catalogue))
        if reading.version is not None:  # It may be today's version now, and an earlier one by the next import.
            measured.rows.append(Benchmark(metric.series, "ok", version=str(reading.version)[:16]))
        if metric.name == "median_seconds":
            measured.samples[metric.series] = [
                time for each in reading.samples if (time := as_number(each)) is not None
            ]
    return [measured, *others] if measured.metrics else others


def _distinct(readings: list[_Reading]) -> Iterator[_Reading]:
    """Older releases of asv let two values of a parameter print alike. Number the later ones."""
    seen: dict[str, int] = {}
    for reading in readings:
        count = seen[reading.name] = seen.get(reading.name, 0) + 1
        yield reading if count == 1 else reading._replace(name=f"{reading.name} #{count}")


def _trouble(value: Any) -> tuple[str, str] | None:
    if value is None:
        return "failed", "The benchmark failed under asv, which stores no cause."
    if (number := as_number(value)) is None:
        return "failed", f"Not a number: {value!r:.200}"
    return ("unsupported", "asv skipped the benchmark.") if math.isnan(number) else None


def _metric(reading: _Reading, catalogue: dict[str, _Benchmark] | None) -> Metric:
    """Results of a benchmark's earlier code measured something else, so they are a series of their own."""
    today, series = (catalogue or {}).get(reading.benchmark, _Benchmark()), reading.name
    if catalogue is not None and reading.version not in (None, today.version):
        today, series = _Benchmark(type=today.type), f"{series} [version {reading.version!s:.8}]"
    function = reading.benchmark.rpartition(".")[2]
    asv_type = today.type or next((name for name, (start, *_) in _TYPES.items() if re.match(start, function)), "track")
    name, unit = _TYPES[asv_type][1:] if asv_type in _TYPES else ("value", _UNITS.get(today.unit, today.unit))
    return Metric(name, as_number(reading.value) or 0, unit=unit, better="lower", series=series)
