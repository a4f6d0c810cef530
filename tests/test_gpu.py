"""Every CUDA path. These need neither Ray nor Prefect: `pytest -m gpu`."""

import json
import subprocess
import sys

import pytest
import torch
from commands import BENCHMARKS
from tiny import run_here

from benchloom.tasks.clock import Clock

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _cuda_first():
    """A trial on the CPU hides the GPUs, which would last if CUDA first started during it."""
    torch.cuda.init()


def test_the_clock_leaves_no_work_queued():
    matrix = torch.randn(8192, 8192, device="cuda")
    for _ in range(10):
        torch.mm(matrix, matrix)
    Clock(matrix.device).now()
    assert torch.cuda.current_stream().query()


@pytest.mark.parametrize("precision", ["float64", "float32", "tf32", "bfloat16", "float16"])
def test_gemm_runs_on_the_gpu_and_names_it(tmp_path, precision):
    ran = run_here("gemm", tmp_path, gpus=1, precision=precision, iterations=2)
    [rank] = ran.records["ranks"]
    assert (ran.error, rank["device"], rank["device_uuid"][:4]) == (None, "cuda:0", "GPU-")
    assert set(ran.column("series")) == {"4096", "8192"}


@pytest.mark.parametrize("batching", ["packed", "padded"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("tf32", 1e-2), ("bfloat16", 5e-2)])
def test_training_gives_the_cpus_losses(tmp_path, llama, packs, batching, precision, tolerance):
    common = {"model": llama, "data": packs, "batching": batching, "batch_size": 2}
    on_gpu = run_here("train", tmp_path, gpus=1, precision=precision, **common)
    assert on_gpu.column("loss") == pytest.approx(run_here("train", tmp_path, **common).column("loss"), rel=tolerance)


def test_generation_gives_the_cpus_texts(tmp_path, t5, news):
    on_cpu, on_gpu = (run_here("seq2seq", tmp_path, model=t5, data=news, task="summarization", gpus=n) for n in (0, 1))
    assert len(on_gpu.records["outputs"]) == 11
    assert on_gpu.records["outputs"] == on_cpu.records["outputs"]


@pytest.mark.parametrize("gpus", [1, 2])
def test_ranks_reduce_over_nccl(tmp_path, gpus):
    if torch.cuda.device_count() < gpus:
        pytest.skip(f"needs {gpus} GPUs")
    code = f"""import json, sys
from benchloom.tasks.python import Python
from benchloom.tasks.rank import Rank, run_rank
config = Python(function={f"{BENCHMARKS}:all_reduce"!r}, gpus={gpus}, ranks={gpus}, threads=1)
order = Rank("python", config, 0, {str(tmp_path)!r}, int(sys.argv[1]))
run_rank(order, lambda topic, row: row.get("metric") == "total" and print(json.dumps(row["value"])))"""
    ranks = [subprocess.Popen([sys.executable, "-c", code, str(n)], stdout=subprocess.PIPE) for n in range(gpus)]
    totals = [json.loads(rank.communicate(timeout=300)[0].splitlines()[-1]) for rank in ranks]
    assert totals == [gpus * (gpus + 1) / 2] * gpus
