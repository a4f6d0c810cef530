"""Reads one of pytest-benchmark's JSON files as a run of one trial."""

import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from benchloom._core.errors import InputError
from benchloom._core.rows import Metric
from benchloom._formats.documents import checked
from benchloom._formats.foreign import ForeignRun, ForeignTrial, as_number
from benchloom._formats.suites import CAMPAIGN

TOOL, STEP = "pytest-benchmark", "pytest"
# A run with no branch counts for the main one. A detached commit must not, as CI checks out pull requests that way.
_BRANCHES: dict[str | None, str | None] = {"": None, "(unknown)": None, "(detached head)": "HEAD"}


class _Stats(BaseModel):
    median: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    data: list[Any] | None = None  # Each round's time per call.
    rounds: int | None = None

    @property
    def samples(self) -> list[float]:
        """None at all if `data` was cut to save room, because the rest would not be a fair sample."""
        times = [time for each in self.data or () if (time := as_number(each)) is not None]
        return times if len(times) == len(self.data or ()) and self.rounds in (None, len(times)) else []


class _Benchmark(BaseModel, extra="allow"):
    fullname: Annotated[str, Field(min_length=1)]
    stats: _Stats


class _Commit(BaseModel):
    id: str | None = None
    dirty: bool | None = None
    branch: str | None = None


class _File(BaseModel):
    benchmarks: list[_Benchmark]
    time: Annotated[datetime, Field(alias="datetime")]
    machine_info: dict[str, Any]
    commit_info: _Commit = _Commit()
    version: str | None = None


def is_results(document: Any) -> bool:
    return isinstance(document, dict) and {"benchmarks", "machine_info"} <= document.keys()


def is_saved_run(path: Path) -> bool:
    """Whether it has the name and the place that `--benchmark-save` gives a file."""
    return bool(re.fullmatch(r"\d{4,}_.*\.json", path.name) and path.absolute().parent.name.endswith("bit"))


def read(path: Path, document: Any) -> ForeignRun:
    file = checked(_File, document, path, f"a result file of {TOOL}")
    if not file.benchmarks:
        raise InputError(f"{path} has no benchmarks.")
    [(name, count)] = Counter(each.fullname for each in file.benchmarks).most_common(1)
    if count > 1:
        raise InputError(f"{path} has the benchmark {name!r:.200} {count} times. Keep one.")
    time = file.time.astimezone(UTC) if file.time.tzinfo else file.time.replace(tzinfo=UTC)
    trial, commit = _trial(file, document["benchmarks"]), file.commit_info
    is_versioned = commit.id not in (None, "", "unversioned", "unknown")
    medians = {each.fullname: each.stats.median for each in file.benchmarks}
    return ForeignRun(
        tool=TOOL,
        campaign=CAMPAIGN,
        source=path,
        # A session that both saves its run and writes a report dates the two files a moment apart.
        content=[f"{time:%F %R}", commit.id, trial.node, trial.params, medians],
        trials=[trial],
        started_at=time,
        ended_at=time,
        nodes={trial.node: {TOOL: file.machine_info}},
        versions={"python": file.machine_info.get("python_version"), TOOL: file.version},
        git_commit=commit.id if is_versioned else None,
        git_dirty=commit.dirty if is_versioned else None,
        git_branch=_BRANCHES.get(commit.branch, commit.branch),
        device_name=_processor(file.machine_info),
    )


def _trial(file: _File, entries: list[dict[str, Any]]) -> ForeignTrial:
    machine = file.machine_info
    # A CI runner has a new host name every time, so the processor says which runs are alike.
    params = {"machine": _processor(machine) or "unknown", "environment": _environment(machine)}
    reported = {entry["fullname"]: _without_data(entry) for entry in entries}
    trial = ForeignTrial(STEP, params, reported, str(machine.get("node") or "unknown"), "cpu")
    for each in file.benchmarks:
        trial.metrics.append(
            Metric("median_seconds", each.stats.median, unit="s", better="lower", series=each.fullname)
        )
        trial.samples[each.fullname] = each.stats.samples
    return trial


def _processor(machine: dict[str, Any]) -> str | None:
    cpu = machine.get("cpu")
    brand = (cpu.get("brand_raw") or cpu.get("brand")) if isinstance(cpu, dict) else None
    return str(brand or machine.get("processor") or machine.get("machine") or "") or None


def _environment(machine: dict[str, Any]) -> str:
    """As in Linux-CPython-3.11. pytest-benchmark keeps its saved runs apart by the same facts."""
    minor_version = ".".join(str(machine.get("python_version") or "").split(".")[:2])
    parts = machine.get("system"), machine.get("python_implementation"), minor_version
    return "-".join(str(part) for part in parts if part) or "unknown"


def _without_data(entry: dict[str, Any]) -> dict[str, Any]:
    return entry | {"stats": {name: value for name, value in entry["stats"].items() if name != "data"}}
