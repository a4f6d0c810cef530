"""An existing suite on a GPU."""

from pathlib import Path

import pytest
from commands import benchloom, query
from repositories import write

pytestmark = pytest.mark.gpu

SUITE = """
import torch

def test_unwaited(benchmark):
    a = torch.randn(8192, 8192, device="cuda")
    benchmark.pedantic(lambda: a @ a, rounds=5, warmup_rounds=2)

def test_waited(benchmark):
    a = torch.randn(8192, 8192, device="cuda")
    benchmark.pedantic(lambda: (a @ a, torch.cuda.synchronize()), rounds=5, warmup_rounds=2)
"""


def test_work_that_a_benchmark_leaves_queued_counts():
    pytest.importorskip("pytest_benchmark")
    write(Path(), {"test_products.py": SUITE})
    done = benchloom("trial", "pytest", "--set", "suite=test_products.py")
    assert done.returncode == 0, done.stderr
    [(unwaited,), (waited,)] = query(
        "results", "select value from summary where metric = 'median_seconds' order by series"
    )
    assert unwaited == pytest.approx(waited, rel=0.5)
