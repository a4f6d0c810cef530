"""Trials of several ranks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from commands import GUARD, WITHOUT_SERVICES, benchloom, local, query, user_step, write_campaign
from tiny import run_here


@pytest.fixture(scope="module")
def training(llama, packs):
    return {"model": llama, "data": packs, "batching": "padded", "warmup": 0, "iterations": 3, "learning_rate": 0.01}


TWO_NODES = local({}, {})


@pytest.fixture(scope="module")
def results(tmp_path_factory, training):
    folder = tmp_path_factory.mktemp("ranks")
    steps = {
        "uneven": user_step("one_rank_raises", "python", ranks=2),
        "reduce": user_step("all_reduce", "python", ranks=2, matrix={"nodes": [1, 2]}),
        "train": {"kind": "train", "nodes": 2, "threads": 1, "batch_size": 2, **training},
        "many": user_step("known", repeats=3, threads=1, matrix={"args.seconds": [1, 2]}),
    }
    result = benchloom("run", write_campaign(folder, steps), env=TWO_NODES, cwd=folder)
    assert "error: 1 of 10 trials did not pass" in result.stderr, result.stderr
    return folder / "results"


def test_ranks_meet_on_one_node_and_across_two(results):
    def values(metric):
        return query(
            results, f"select value from summary where step = 'reduce' and metric = '{metric}' order by params"
        )

    assert values("total") == [(1 + 2,), (1 + 2 + 3 + 4,)]
    assert values("threads") == [(1,), (1,)]
    assert values("median_seconds") == [(2,), (4,)]
    places = """select count(distinct node), count(distinct pid) from ranks join trials using (trial_id)
        where step = 'reduce' group by params order by params"""
    assert query(results, places) == [(1, 2), (2, 4)]


def test_a_rank_that_raises_is_blamed_and_hangs_no_other(results):
    [(error,)] = query(results, "select error from trials where step = 'uneven'")
    assert error.startswith("Rank 1: ValueError: rank one gives up")


def test_a_start_that_hangs_or_dies_across_nodes_points_to_the_interface(tmp_path):
    """As NCCL does, in C, on an interface that reaches no peer."""
    guard = (GUARD).read_text()
    Path("sitecustomize.py").write_text(
        f"{guard}\nimport time, torch\n"
        "torch.distributed.barrier = lambda: os._exit(1) if os.environ.get('DIE') else time.sleep(1000)"
    )
    step = user_step("known", "python", nodes=2, runtime_env={"py_modules": ["sitecustomize.py"]})
    # A timeout replaces the short limit below, which could pass while the second rank still imports torch.
    steps = {"dies": step | {"env": {"DIE": "1"}, "timeout": 600}, "hangs": step, "overdue": step | {"timeout": 3}}
    code = "import benchloom._core.records as r, runpy, sys; r.JOIN_SECONDS = 5\n"
    code += "runpy.run_path(sys.argv.pop(1), {}, '__main__')"
    command = [sys.executable, "-P", "-c", code, WITHOUT_SERVICES[-1], "run", write_campaign(tmp_path, steps)]
    subprocess.run(command, env=os.environ | TWO_NODES)
    errors = dict(query("results", "select step, split_part(error, chr(10), 1) from trials"))
    for name, cause in {"dies": "The process died", "hangs": "did not start in 5 s", "overdue": "timeout"}.items():
        assert cause in errors[name]
        assert "NCCL_SOCKET_IFNAME" in errors[name]


def test_two_ranks_train_like_one_with_the_joint_batch(results, training, tmp_path):
    alone = run_here("train", tmp_path, batch_size=4, **training)
    rows = (
        "select loss, tokens from job_iterations join trials using (trial_id) where step = 'train' order by iteration"
    )
    losses, tokens = zip(*query(results, rows), strict=True)
    assert list(tokens) == alone.column("tokens")
    assert losses == pytest.approx(alone.column("loss"), rel=1e-4)


def test_trials_never_share_a_node_and_the_cases_of_a_repeat_do(results):
    columns = "trial_id, node, step, repeat, lockstep, started_at, ended_at"
    placed = f"(select distinct {columns} from trials join ranks using (trial_id))"
    overlap = """a.trial_id < b.trial_id and a.started_at < b.ended_at and b.started_at < a.ended_at
        and not (a.lockstep and b.lockstep and (a.step, a.repeat) = (b.step, b.repeat))"""
    assert query(results, f"select distinct a.node = b.node from {placed} a join {placed} b on {overlap}") == [(False,)]
    assert (
        query(results, f"select count(distinct node) from {placed} where step = 'many' group by repeat") == [(1,)] * 3
    )
    host = os.uname().nodename
    assert query(results, "select node from nodes order by node") == [(f"{host}-1",), (f"{host}-2",)]
