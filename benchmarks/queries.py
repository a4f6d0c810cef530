"""Times the whole command `benchloom sql` on a large store, beside plain DuckDB on the same files.

python benchmarks/queries.py store DIR      # once: it takes some minutes
python benchmarks/queries.py time DIR
python benchmarks/queries.py report DIR     # stores runs of 5M iterations in an empty DIR, and times their reports
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchloom._core.tables import Table, markdown
from benchloom._store.columns import FORMAT_VERSION
from benchloom._store.files import write_parquet
from benchloom._store.schema import SCHEMAS
from benchloom._store.summary import materialise_views
from benchloom.tasks.hardware.info import system_info

CASES, REPEATS, RANKS, STEPS = ["padded", "packed"], 5, 2, 500
METRICS = ["peak_memory_bytes", "peak_flops_per_second", "train_runtime", "train_loss", "parameters", "init_seconds"]

# Benchloom's query, and the table whose files plain DuckDB reads for the same answer.
QUERIES = {
    "select metric, avg(value) from summary group by all": "summary/summary",
    "select rank, count(*), sum(tokens) / sum(seconds) from iterations group by all": "iterations/*",
    "select status, count(*) from runs group by all": "runs/*",
    "select status, count(*) from trials group by all": "trials/*",
    "select node, count(*) from nodes group by all": "nodes/*",
    "select case_id, avg(tokens_per_second) from train_summary group by all": "summary/train_summary",
    "select count(*), sum(value) from node_summary": "summary/node_summary",
}
# No plain query over the files gives these.
DERIVED = ["select verdict, count(*) from verdicts group by all", "select stepped, count(*) from history group by all"]
# The repeats of each case, the ranks and the steps, of runs with 5M iterations.
LONG_RUNS = [(5, 2, 250_000), (5, 1, 500_000), (1, 1, 2_500_000), (250, 1, 10_000)]


def write(run: Path, table: str, name: str, columns: dict[str, Any], rows: int = 1) -> None:
    """A value that is no array fills its column."""
    columns = {"run_id": run.name, **columns}
    values = [columns.get(field.name) for field in SCHEMAS[table]]
    arrays = [value if isinstance(value, np.ndarray) else [value] * rows for value in values]
    write_parquet(run / table / f"{name}.parquet", pa.table(arrays, schema=SCHEMAS[table]))


def store_trial(run: Path, case: str, repeat: int, started_at: datetime, ranks: int, steps: int) -> None:
    random = np.random.default_rng([started_at.toordinal(), CASES.index(case), repeat])
    trial = random.bytes(8).hex()
    rows, key = ranks * steps, {"trial_id": trial, "series": ""}
    step, tokens = np.arange(rows) // ranks, random.integers(4000, 8192, rows)
    seconds = random.normal(0.2, 0.004) * random.lognormal(0, 0.02, rows)
    iterations = {"rank": np.arange(rows) % ranks, "iteration": step, "warmup": step < 5, "seconds": seconds}
    iterations |= {"samples": random.integers(8, 40, rows), "tokens": tokens, "padded_tokens": 8192}
    iterations |= {"target_tokens": tokens // 2, "flops": tokens * 8.1e8, "loss": random.normal(2, 0.1, rows)}
    iterations |= {"epoch": step / steps, "data_seconds": seconds / 50, "busy_seconds": seconds * 0.9}
    write(run, "iterations", f"{trial}-00001", key | iterations, rows)
    metrics = {"rank": 0, "metric": np.array(METRICS), "value": random.uniform(1e9, 1e10, len(METRICS))}
    write(run, "metrics", f"{trial}-00002", key | metrics, len(METRICS))
    places = {"rank": np.arange(ranks), "node": "gpu-a", "device": np.array([f"cuda:{n}" for n in range(ranks)])}
    write(run, "ranks", f"{trial}-00003", key | places, ranks)
    telemetry = {"rank": np.arange(200) % ranks, "time": started_at, "power_watts": random.normal(600, 20, 200)}
    write(run, "telemetry", f"{trial}-00004", key | telemetry, 200)
    row = {"case_id": case, "baseline_case_id": CASES[0], "step": "finetune", "kind": "train", "repeat": repeat}
    row |= {"params": json.dumps({"batching": case}), "config": json.dumps({"model": "llama", "ranks": ranks})}
    row |= {"attempt": 0, "status": "ok", "flags": [], "details": "{}", "started_at": started_at}
    write(run, "trials", trial, key | row)


def store_run(results: Path, number: int, repeats: int, ranks: int, steps: int) -> Path:
    """A run that is there already is kept."""
    started_at = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=number)
    run = results / "runs" / f"{started_at:%Y%m%d-%H%M%S}-{number:06x}"
    if not (run / "runs").exists():
        write(run, "nodes", "nodes", {"node": "gpu-a", "info": node_info()})
        for repeat, case in product(range(repeats), CASES):
            store_trial(run, case, repeat, started_at, ranks, steps)
        row = {"campaign": "nightly", "status": "ok", "tags": "{}", "format_version": FORMAT_VERSION}
        write(run, "runs", "run", row | {"started_at": started_at, "ended_at": started_at})
    return run


@cache
def node_info() -> str:
    return json.dumps(system_info())


def store(results: Path, runs: int) -> None:
    folders = [store_run(results, number, REPEATS, RANKS, STEPS) for number in range(runs)]
    for start in range(0, len(folders), 100):
        materialise_views(folders[start : start + 100])


def cost(*arguments: str) -> str:
    """The CPU time and the peak memory of one `benchloom` command."""
    process = subprocess.Popen([sys.executable, "-m", "benchloom", *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def reports(folder: Path) -> Iterator[tuple[str, str, str]]:
    for repeats, ranks, steps in LONG_RUNS:
        results = folder / f"{repeats}-{ranks}-{steps}"
        with ProcessPoolExecutor(1) as pool:  # A command would inherit this process's peak memory.
            run = pool.submit(store_run, results, 0, repeats, ranks, steps).result()
        summarising = cost("refresh", "--results", str(results))
        shape = f"{repeats * len(CASES)} of {ranks} rank(s) and {steps:,} steps"
        yield shape, cost("report", run.name, "--results", str(results)), summarising


def timed(*arguments: str) -> tuple[float, list[Any]]:
    """The seconds that a fresh Python takes, and the rows that it prints, to nine digits."""
    start = time.perf_counter()
    text = subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE).stdout
    seconds, rows = time.perf_counter() - start, json.loads(text, parse_float=lambda text: f"{float(text):.9g}")
    return seconds, sorted((list(row.values()) if isinstance(row, dict) else row for row in rows), key=str)


def compare(results: Path, query: str, rounds: int) -> tuple[str, str, str]:
    view = query.partition(" from ")[2].split()[0]
    plain = query.replace(f"from {view}", f"from '{results}/runs/*/{QUERIES[query]}.parquet'")
    script = "import duckdb, json, sys; print(json.dumps(duckdb.execute(sys.argv[1]).fetchall()))"
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(timed("-m", "benchloom", "sql", query, "--results", str(results), "--format", "json"))
        theirs.append(timed("-c", f"import duckdb; duckdb.execute('set enable_progress_bar = false'); {script}", plain))
        assert ours[-1][1] == theirs[-1][1], f"The answers differ for: {query}"
    first, second = (f"{statistics.median(seconds for seconds, _ in each):.2f} s" for each in (ours, theirs))
    return query, first, second


def alone(results: Path, query: str, rounds: int) -> tuple[str, str, str]:
    command = ("-m", "benchloom", "sql", query, "--results", str(results), "--format", "json")
    return query, f"{statistics.median(timed(*command)[0] for _ in range(rounds)):.2f} s", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["store", "time", "report"])
    parser.add_argument("results", type=Path)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.action == "store":
        store(options.results, options.runs)
    elif options.action == "report":
        print(markdown(Table(["Trials", "The report", "Summarising"], list(reports(options.results)), right=(1, 2))))
    else:
        rows = [compare(options.results, query, options.rounds) for query in QUERIES]
        rows += [alone(options.results, query, options.rounds) for query in DERIVED]
        print(markdown(Table(["Query", "benchloom sql", "Plain DuckDB"], rows, right=(1, 2))))


if __name__ == "__main__":
    main()
