"""Two cases take turns on one GPU."""

import json

import pytest
from commands import benchloom, local, query, write_campaign

pytestmark = pytest.mark.gpu

SIDE = """
import torch

def products(trial, count):
    a = torch.randn(4096, 4096, device=trial.device)
    yield from trial.measure(lambda: [a @ a for _ in range(count)])
    if count == 20:  # It leaves work queued, for which the other side must not pay.
        for _ in trial.schedule(3):
            [a @ a for _ in range(count)]

def most_of_the_memory(trial, side):
    block = torch.empty(int(0.6 * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device=trial.device)
    yield from trial.measure(block.zero_)
"""


def run(folder, function, matrix, **keys):
    (folder / "side.py").write_text(SIDE)
    step = {"kind": "python", "function": f"side.py:{function}", "gpus": 1, "matrix": matrix, **keys}
    done = benchloom("run", write_campaign(folder, {"s": step}, repeats=1), env=local({"gpus": 1}), cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder / "results"


def test_twice_the_work_takes_twice_the_time(tmp_path):
    results = run(tmp_path, "products", {"args.count": [10, 20]})
    assert query(results, "select lockstep, 'shared-gpu' in flags from trials") == [(True, False)] * 2
    assert query(results, "select ratio from verdicts where not by_product") == [(pytest.approx(2, rel=0.05),)]


def test_cases_that_do_not_fit_together_run_alone(tmp_path):
    results = run(tmp_path, "most_of_the_memory", {"args.side": [0, 1]}, iterations=3)
    rows = query(results, "select details from trials where status = 'ok' and not lockstep")
    assert len(rows) == 2
    assert any("memory" in json.loads(details)["ran_alone"] for (details,) in rows)
