"""Makes a large torch trace, imports it, and checks the time, the peak memory and the kernels' sum.

python benchmarks/trace_import.py [MEGABYTES]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import benchloom

LAYERS, KERNEL_MICROSECONDS, STEP_MICROSECONDS = 2000, 7.25, 100_000
MOST_BYTES = 2 * 10**9


def event(category: str, name: str, start: float, length: float, thread: int = 1, **facts: Any) -> dict[str, Any]:
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": thread,
        "ts": start,
        "dur": length,
        "args": facts,
    }


def step(number: int) -> Iterator[dict[str, Any]]:
    """Its events have fewer facts than real ones, so the file holds more events than a real one of its size."""
    start = 1.4e12 + number * STEP_MICROSECONDS
    yield event("user_annotation", f"ProfilerStep#{number}", start, STEP_MICROSECONDS)
    for layer in range(LAYERS):
        at, link = start + 40 * layer, 1 + number * LAYERS + layer
        yield event("python_function", f"nn.Module: Linear_{layer}", at, 30)
        yield event("python_function", "torch/nn/modules/linear.py(124): forward", at + 1, 28)
        yield event("cpu_op", "aten::addmm", at + 2, 20, **{"External id": link})
        yield event("cuda_runtime", "cudaLaunchKernel", at + 5, 5, correlation=link)
        yield event("kernel", f"gemm_{layer % 50}", at + 12, KERNEL_MICROSECONDS, thread=7, correlation=link)


def write(path: Path, size: float) -> None:
    with path.open("w") as file:
        file.write('{"traceEvents": [{}')
        for number in count():
            file.writelines(f",\n{json.dumps(each)}" for each in step(number))
            if file.tell() >= size:
                break
        file.write("]}")


def main(megabytes: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write(trace := Path(folder, "trace.json"), megabytes * 1e6)
        start = time.perf_counter()
        command = "import", str(trace), "--from", "torch-trace", "--results", folder
        subprocess.run([sys.executable, "-m", "benchloom", *command], check=True, stdout=subprocess.DEVNULL)
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        query = "select sum(device_seconds), max(iterations) from profiles"
        [(device_seconds, steps)] = benchloom.connect(folder).sql(query).fetchall()
        print(
            f"{trace.stat().st_size / 1e6:.0f} MB and {steps * (5 * LAYERS + 1):,} events: "
            f"{seconds:.1f} s, at most {peak / 1e6:.0f} MB of memory"
        )
    if abs(device_seconds * 1e6 - LAYERS * KERNEL_MICROSECONDS) > 0.01:
        sys.exit(f"The kernels of a step add up to {device_seconds} s, which is wrong.")
    if peak > MOST_BYTES:
        sys.exit("That is more than 2 GB.")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 500)
