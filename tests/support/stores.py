"""Runs in the product's layout. As a script, a writer that adds a trial for each line of its input."""

import json
import secrets
import sys
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchloom._analysis.summary import write_summaries
from benchloom._store.files import write_parquet
from benchloom._store.lock import writing
from benchloom._store.schema import SCHEMAS


def write(run, table, name, *rows):
    rows = [{"run_id": run.name, **row} for row in rows]
    write_parquet(run / table / f"{name}.parquet", pa.Table.from_pylist(rows, SCHEMAS[table]))


def set_status(run, status, campaign="nightly"):
    row = {"campaign": campaign, "status": status, "tags": "{}", "format_version": 1}
    write(run, "runs", "run", row | {"started_at": datetime(2025, 1, int(run.name[-1]), tzinfo=UTC)})


def add_trial(run, seconds=1.0, **row):
    """Its first part is slower than its second, so that a figure from either alone is wrong. Whole, it does 100 tokens
    in `seconds`."""
    key = {"trial_id": secrets.token_hex(8), "series": "", "rank": 0}
    name = key["trial_id"]
    for part, share in enumerate([1.5, 0.5]):
        step = key | {"warmup": False, "seconds": seconds * share, "tokens": 100, "flops": 1e12, "loss": 2}
        write(run, "iterations", f"{name}-0000{part + 1}", *(step | {"iteration": 50 * part + n} for n in range(50)))
    write(run, "metrics", f"{name}-00003", key | {"metric": "peak_memory_bytes", "value": 2**30})
    write(run, "ranks", f"{name}-00004", key | {"node": "a", "device": "cuda:0", "device_name": "H100"})
    write(run, "telemetry", f"{name}-00005", key | {"power_watts": 600, "throttle_reasons": ["power"]})
    trial = {"case_id": "c", "step": "g", "kind": "train", "params": "{}", "config": '{"model": "m"}', "details": "{}"}
    trial |= {"repeat": len(list(run.glob("trials/*"))), "attempt": 0, "status": "ok", "flags": []}
    write(run, "trials", name, key | trial | row)
    return name


def ended_run(name, *seconds, results="results", summarised=True):
    run = Path(results).absolute() / "runs" / name
    set_status(run, "ok")
    write(run, "nodes", "nodes", {"node": "a", "info": json.dumps({"hostname": "a"})})
    trials = [add_trial(run, each) for each in seconds]
    if summarised:
        write_summaries(run)
    return run, trials


def everything_in(folder):
    """The text of all its files, with Parquet decoded."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return "".join(
        str(pq.ParquetFile(path).read().to_pylist()) if path.suffix == ".parquet" else path.read_text("latin-1")
        for path in files
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with writing(folder):
        set_status(folder, "running")
        print(flush=True)
        for line in sys.stdin:
            for _ in range(int(line)):
                add_trial(folder)
                set_status(folder, "running")
        set_status(folder, "ok")
        write_summaries(folder)
