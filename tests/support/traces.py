"""Chrome traces as torch writes them, from a few literal events. Times are in microseconds."""

import gzip
import json
from pathlib import Path


def event(category, name, start, end, *, thread=1, pid=1, **facts):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": thread,
        "ts": start,
        "dur": end - start,
        "args": facts,
    }


def operator(name, start, end, link=None, **where):
    return event("cpu_op", name, start, end, **where, **{"External id": link})


def step(number, start, end, **where):
    return event("user_annotation", f"ProfilerStep#{number}", start, end, **where)


def launch(start, end, link, name="cudaLaunchKernel", **where):
    return event("cuda_runtime", name, start, end, correlation=link, **where)


def kernel(name, start, end, link=None, **facts):
    return event("kernel", name, start, end, thread=7, pid=0, correlation=link, **facts)


def saved(name, *events, **header):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"traceEvents": events, **header}).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path
