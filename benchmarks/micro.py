"""The microbenchmarks' CPU figures beside `torch.utils.benchmark` on the same operations, on one thread.
Then how often `diagnose` is right on simulated fleets.

python benchmarks/micro.py
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import torch
from torch.utils.benchmark import Timer

from benchloom._analysis.diagnosis.outliers import Reading, outliers
from benchloom._core.kinds import KINDS
from benchloom._core.rows import Iteration
from benchloom._core.trial import Trial
from benchloom.tasks.hardware.clock import Clock

ROUNDS = 15
ARRAYS = "a, b, out = (torch.randint(2**20, (2**24,), dtype=torch.float32) for _ in range(3))"
MATRICES = "a, b, out = (torch.randn({0}, {0}) for _ in range(3))"
HEADS = "q, k, v = (torch.randn(2, 16, 256, 128, requires_grad=True) for _ in range(3))"
STREAM = {
    "copy": "out.copy_(a)",
    "scale": "torch.mul(a, 3, out=out)",
    "add": "torch.add(a, b, out=out)",
    "triad": "torch.add(a, b, alpha=3, out=out)",
}
# A kind, its settings and a series; then the peer's statement and set-up.
PAIRS = [
    ("kernel-launch", {"iterations": 30}, "event", "launch()", "launch = torch.ones(1).neg_"),
    *(("gemm", {"sizes": [n]}, str(n), "torch.mm(a, b, out=out)", MATRICES.format(n)) for n in (128, 512)),
    *(("memory-bandwidth", {"operations": [op], "size_bytes": 2**26}, op, code, ARRAYS) for op, code in STREAM.items()),
    ("attention", {"iterations": 5, "warmup": 1}, "forward/256", "sdpa(q, k, v, is_causal=True)", HEADS),
]


def ours(kind: str, settings: dict[str, object], series: str) -> float:
    config, device = KINDS[kind].config(**settings), torch.device("cpu")
    rows = resolve_name(KINDS.code(kind).run)(Trial(device, 0, 1, 0, config, Clock(device).now, Path()), config)
    return statistics.median(steady(rows, series, config.iterations))


def steady(rows: Iterator[object], series: str, count: int) -> list[float]:
    measured = (row for row in rows if isinstance(row, Iteration) and row.series == series and not row.warmup)
    return [next(measured).seconds for _ in range(count)]


def theirs(statement: str, setup: str) -> float:
    names = {"torch": torch, "sdpa": torch.nn.functional.scaled_dot_product_attention}
    exec(setup, names)
    return Timer(statement, globals=names, num_threads=1).blocked_autorange(min_run_time=0.1).median


def accused(speeds: np.ndarray) -> set[int]:
    """`speeds` has a row for each check, and a column for each device."""
    readings = (
        Reading(str(n), None, "", "", str(check), "higher", speed) for (check, n), speed in np.ndenumerate(speeds)
    )
    return {int(finding.node) for finding in outliers(readings)}


def simulate(checks: int, fleets: int = 2000) -> None:
    """64 devices with 1% noise. The slow one is 10% slow in one check only."""
    rng, found, false_alarms = np.random.default_rng(0), 0, 0
    for _ in range(fleets):
        speeds = rng.normal(1, 0.01, (checks, 64))
        false_alarms += bool(accused(speeds))
        speeds[0, 0] *= 0.9
        found += 0 in accused(speeds)
    print(f"{checks} check(s), {fleets} fleets: slow device found in {found}, healthy fleet accused in {false_alarms}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    ratios = defaultdict(list)
    for _ in range(ROUNDS):
        for kind, settings, series, statement, setup in PAIRS:
            ratios[kind, series].append(ours(kind, settings, series) / theirs(statement, setup))
    for (kind, series), each in ratios.items():
        low, middle, high = statistics.quantiles(each)
        print(f"{kind} {series}: our time over theirs is {middle:.3f}, quartiles {low:.3f} to {high:.3f}")
    for checks in (1, 100):
        simulate(checks)
