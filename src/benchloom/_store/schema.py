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
        "placed_node": _TEXT,
        "placed_device": _TEXT,
        "status": _TEXT,
        "flags": pa.list_(_TEXT),
        "error": _TEXT,
        "details": _JSON,
        "inputs": _JSON,
        "versions": _JSON,
        "log": _TEXT,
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
    "telemetry": {
        **_TRIAL,
        "rank": _INDEX,
        "time": _TIME,
        "series": _TEXT,
        "cpu_utilization": _REAL,
        "memory_used_bytes": _COUNT,
        "process_cores": _REAL,
        "process_memory_bytes": _COUNT,
        "gpu_utilization": _REAL,
        "gpu_memory_bytes": _COUNT,
        "gpu_processes": _INDEX,
        "sm_clock_hz": _REAL,
        "memory_clock_hz": _REAL,
        "temperature_celsius": _REAL,
        "power_watts": _REAL,
        "power_limit_watts": _REAL,
        "energy_joules": _REAL,
        "throttle_reasons": pa.list_(_TEXT),
        "ecc_corrected": _COUNT,
        "ecc_uncorrected": _COUNT,
    },
}

SCHEMAS = {
    table: pa.schema(columns, metadata={"benchloom.format_version": str(FORMAT_VERSION)})
    for table, columns in _COLUMNS.items()
}
