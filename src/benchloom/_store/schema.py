"""The stored format. A released column keeps its name and meaning. A new one is NULL in older files."""

import pyarrow as pa

FORMAT_VERSION = 1

_TEXT, _JSON, _COUNT, _INDEX, _REAL = pa.string(), pa.string(), pa.int64(), pa.int32(), pa.float64()
_TIME = pa.timestamp("us", tz="UTC")
_TRIAL = {"run_id": _TEXT, "trial_id": _TEXT}

_COLUMNS = {
    "runs": {
        "run_id": _TEXT,
        "campaign": _TEXT,
        "status": _TEXT,
        "tags": _JSON,
        "git_commit": _TEXT,
        "started_at": _TIME,
        "ended_at": _TIME,
        "benchloom_version": _TEXT,
        "format_version": _INDEX,
    },
    "nodes": {"run_id": _TEXT, "node": _TEXT, "info": _JSON},
    "trials": {
        **_TRIAL,
        "case_id": _TEXT,
        "baseline_case_id": _TEXT,
        "step": _TEXT,
        "kind": _TEXT,
        "params": _JSON,
        "config": _JSON,
        "repeat": _INDEX,
        "attempt": _INDEX,
        "status": _TEXT,
        "flags": pa.list_(_TEXT),
        "error": _TEXT,
        "details": _JSON,
        "started_at": _TIME,
        "ended_at": _TIME,
    },
    "ranks": {
        **_TRIAL,
        "rank": _INDEX,
        "node": _TEXT,
        "device": _TEXT,
        "device_name": _TEXT,
        "device_uuid": _TEXT,
        "pid": _COUNT,
    },
    "iterations": {
        **_TRIAL,
        "series": _TEXT,
        "rank": _INDEX,
        "iteration": _COUNT,
        "warmup": pa.bool_(),
        "seconds": _REAL,
        "samples": _COUNT,
        "tokens": _COUNT,
        "padded_tokens": _COUNT,
        "target_tokens": _COUNT,
        "flops": _REAL,
        "bytes": _COUNT,
        "loss": _REAL,
        "epoch": _REAL,
        "data_seconds": _REAL,
        "busy_seconds": _REAL,
    },
    "metrics": {
        **_TRIAL,
        "rank": _INDEX,
        "series": _TEXT,
        "metric": _TEXT,
        "unit": _TEXT,
        "better": _TEXT,
        "reduce_op": _TEXT,
        "value": _REAL,
    },
    "outputs": {**_TRIAL, "sample": _COUNT, "source": _TEXT, "text": _TEXT, "reference": _TEXT},
}

SCHEMAS = {
    table: pa.schema(columns, metadata={"benchloom.format_version": str(FORMAT_VERSION)})
    for table, columns in _COLUMNS.items()
}
