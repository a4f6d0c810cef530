"""Stores the finished runs of a team's CI, for the benchmarks that need many.

python benchmarks/many_runs.py DIR [--runs 1000] [--series 50]

Of ten runs, seven time a suite on the main branch, two train a model, and one times the suite on a branch. Each has
a host name of its own, and one in 97 fails. From the middle run on, the suite's first benchmark takes 20% longer.
Summarising so many would take minutes. So a few samples are stored and summarised, and each run has the rows of one
of those, under its own ids. Runs that are alike share one summary.md, and a link to one report.
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import tempfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from queries import CASES, node_info, store_trial, write

from benchloom._analysis.report.page import write_report
from benchloom._analysis.summary import write_summaries
from benchloom._store import run_paths
from benchloom._store.checksums import read_checksums, stamp
from benchloom._store.columns import FORMAT_VERSION
from benchloom._store.files import write_text
from benchloom._store.summary import materialise_views

REPEATS, ITERATIONS, SLOWDOWN = 3, 10, 1.2
_SAMPLES, _START = 8, datetime(2024, 1, 1, tzinfo=UTC)


class Shape(NamedTuple):
    """What runs that are alike have in common."""

    campaign: str
    is_slower: bool = False
    fails: bool = False


def benchmark_name(index: int) -> str:
    return f"tests/speed/test_{('parse', 'render', 'query')[index % 3]}.py::test_rows[{index}]"


def digest(text: object, length: int = 40) -> str:
    return hashlib.sha256(str(text).encode()).hexdigest()[:length]


def store_suite_trial(run: Path, repeat: int, shape: Shape, series: int) -> None:
    trial, rows = digest((run.name, repeat), 16), series * ITERATIONS
    noise, key = np.random.default_rng(int(trial, 16)), {"trial_id": trial, "rank": 0}
    levels = np.geomspace(1e-4, 0.1, series) * noise.lognormal(0, 0.01, series)
    levels[0] *= SLOWDOWN if shape.is_slower else 1
    iterations = {"series": np.repeat([benchmark_name(each) for each in range(series)], ITERATIONS), "warmup": False}
    iterations |= {"seconds": np.repeat(levels, ITERATIONS) * noise.lognormal(0, 0.01, rows)}
    write(run, "iterations", f"{trial}-00001", key | iterations | {"iteration": np.arange(rows) % ITERATIONS}, rows)
    write(run, "ranks", f"{trial}-00002", key | {"node": "gpu-a", "device": "cpu", "device_name": "AMD EPYC 7763"})
    row = {"case_id": "suite", "baseline_case_id": "suite", "step": "suite", "kind": "python", "params": "{}"}
    row |= {"config": json.dumps({"function": "bench.py:suite"}), "details": "{}", "flags": [], "attempt": 0}
    row |= {"status": "failed", "error": "AssertionError: 3 rows, not 4"} if shape.fails else {"status": "ok"}
    write(run, "trials", trial, key | row | {"repeat": repeat, "started_at": _START})


def store_sample(results: Path, shape: Shape, number: int, series: int) -> Path:
    run = run_paths.run_folder(results / digest((shape, number)), digest((shape, number), 12))
    write(run, "nodes", "nodes", {"node": "gpu-a", "info": node_info()})
    for repeat in range(REPEATS):
        if shape.campaign == "nightly":
            store_suite_trial(run, repeat, shape, series)
        else:
            for case in CASES:
                store_trial(run, case, repeat, _START + timedelta(days=number), ranks=1, steps=50)
    row = {"campaign": shape.campaign, "status": "failed" if shape.fails else "ok", "tags": '{"ci": "github"}'}
    write(run, "runs", "run", row | {"git_dirty": False, "started_at": _START, "format_version": FORMAT_VERSION})
    return run


def store_samples(results: Path, series: int) -> dict[Shape, list[Path]]:
    shapes = [Shape("training"), Shape("nightly"), Shape("nightly", is_slower=True), Shape("nightly", fails=True)]
    samples = {shape: [store_sample(results, shape, number, series) for number in range(_SAMPLES)] for shape in shapes}
    materialise_views([run for alike in samples.values() for run in alike])
    for first, *others in samples.values():
        write_report(first, answer=write_summaries(first))
        for run in others:
            shutil.copy(first / run_paths.SUMMARY_TEXT, run / run_paths.SUMMARY_TEXT)
            os.link(first / run_paths.REPORT, run / run_paths.REPORT)
    return samples


@cache
def tables_of(sample: Path) -> dict[str, pa.Table]:
    return {str(file.relative_to(sample)): pq.ParquetFile(file).read() for file in sample.glob("*/*.parquet")}


def with_values(table: pa.Table, values: dict[str, object]) -> pa.Table:
    """Set these columns, where the table has values in them."""
    for index, field in enumerate(table.schema):
        if field.name in values and (field.name != "node" or not table[index].null_count):
            table = table.set_column(index, field, pa.repeat(pa.scalar(values[field.name], field.type), len(table)))
    return table


def copy_sample(sample: Path, run: Path, values: dict[str, object]) -> None:
    """Store the sample's rows with these values, and with trial ids that no other run has."""
    trials = {file.stem: digest((run.name, file.stem), 16) for file in run_paths.table_files(sample, "trials")}
    known = read_checksums(str(sample))
    stamps: dict[str, dict[str, list[int]]] = {table: {} for table in known.files}
    for name, rows in tables_of(sample).items():
        table, _, old = name.partition("/")
        file = run / table / (trials.get(old[:16], old[:16]) + old[16:])
        if "trial_id" in rows.column_names:
            ids = pa.array([trials[each] for each in rows["trial_id"].to_pylist()])
            rows = rows.set_column(rows.column_names.index("trial_id"), "trial_id", ids)
        file.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(with_values(rows, values), file, compression="zstd")
        if old in known.files[table]:
            stamps[table][file.name] = list(stamp(str(file)))
    for trial in trials.values():
        write_text(run_paths.log_file(run, trial), "A line of the trial's output.\n" * 50)
    shutil.copy(sample / run_paths.SUMMARY_TEXT, run / run_paths.SUMMARY_TEXT)
    os.link(sample / run_paths.REPORT, run / run_paths.REPORT)
    write_text(run / run_paths.CHECKSUMS, replace(known, files=stamps, run_id=run.name).as_json())


def branch_and_shape(number: int, runs: int) -> tuple[str, Shape]:
    branch = f"fix-{number}" if number % 10 == 9 else "main"
    if number % 5 == 2:
        return branch, Shape("training")
    if number % 97 == 96:
        return branch, Shape("nightly", fails=True)
    return branch, Shape("nightly", is_slower=number >= runs // 2 or branch != "main")


def first_slower_commit(runs: int) -> str:
    slower = "main", Shape("nightly", is_slower=True)
    return digest(next(number for number in range(runs) if branch_and_shape(number, runs) == slower))


def store_run(results: Path, number: int, runs: int, samples: dict[Shape, list[Path]]) -> Path:
    started_at, (branch, shape) = _START + timedelta(hours=12 * number), branch_and_shape(number, runs)
    run = run_paths.run_folder(results, f"{started_at:%Y%m%d-%H%M%S}-{number:06x}")
    values = {"run_id": run.name, "node": f"runner-{number}", "git_commit": digest(number), "git_branch": branch}
    times = {"started_at": started_at, "ended_at": started_at + timedelta(minutes=4)}
    copy_sample(random.Random(number).choice(samples[shape]), run, values | times)
    return run


def store_runs(results: Path, runs: int = 1000, series: int = 50) -> list[Path]:
    """Store the runs in a results folder that has none, and return their folders, the earliest first."""
    results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=results) as scratch:
        samples = store_samples(Path(scratch), series)
        return [store_run(results, number, runs, samples) for number in range(runs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--series", type=int, default=50, help="The number of benchmarks in the suite.")
    options = parser.parse_args()
    store_runs(options.results, options.runs, options.series)


if __name__ == "__main__":
    main()
