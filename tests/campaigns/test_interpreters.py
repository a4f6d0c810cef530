"""A rank is a new interpreter, which has imported only what its benchmark asks for, and leaves nothing behind."""

import io
import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest
from commands import BENCHLOOM, alive, benchloom, eventually, local, query, started, write_campaign
from repositories import commit, repository

from benchloom.tasks.worker.job import Job, run_job

MINE = """
import json, os, sys, benchloom

def looks(trial):
    packages = {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names
    print(json.dumps([sorted(packages), hash("text"), id(sys), sys.argv[1:]]), file=open("seen", "a"))
    yield benchloom.Iteration(1)

def imports_late(trial):
    import importlib.util
    assert importlib.util.find_spec("torch") and "torch" not in sys.modules  # As transformers asks.
    import numpy as np
    drawn = np.random.rand()
    import torch
    torch.distributed.all_reduce(total := torch.ones(1, device=trial.device))
    seeded = drawn == np.random.RandomState(7).rand() != np.random.rand() and torch.initial_seed() == 7
    yield from (benchloom.Metric(*each) for each in {"seeded": seeded, "threads": torch.get_num_threads()}.items())

def exits(trial):
    os._exit(3)

def leaves_a_handler(trial):
    import atexit
    atexit.register(lambda: open("left", "w"))
    yield benchloom.Iteration(1)

def stops(trial):
    answer = 41
    breakpoint()
    yield benchloom.Metric("answer", answer)
"""


@pytest.fixture(autouse=True)
def _mine():
    Path("mine.py").write_text(MINE)


def run(function, **keys):
    step = {"kind": "python", "function": f"mine.py:{function}", **keys}
    return benchloom("run", write_campaign(Path.cwd(), {"s": step}), env=local())


def test_each_repeat_has_its_own_hash_seed_and_none_of_benchlooms_heavy_packages(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    assert run("looks", repeats=2).returncode == 0
    packages, hashes, _, arguments = zip(*map(json.loads, Path("seen").read_text().splitlines()), strict=True)
    bare = subprocess.check_output([sys.executable, "-c", "import sys; print(*sys.modules)"], text=True).split()
    assert set(packages[0]) - set(bare) <= {"benchloom", "mine", "psutil"}
    assert (len(set(hashes)), arguments) == (2, ([], []))
    assert query("results", "select count(versions ->> 'torch') from trials") == [(2,)]


def test_torch_is_set_up_when_the_benchmark_imports_it_and_the_timeout_rests_meanwhile(tmp_path):
    slow = "import sys, time\nsys.addaudithook(lambda e, a: e == 'import' and a[0] == 'torch._C' and time.sleep(11))"
    Path("mine.py").write_text(slow + MINE)
    ran = run("imports_late", seed=7, threads=1, timeout=10)
    assert ran.returncode == 0, ran.stderr
    assert dict(query("results", "select metric, value from metrics")) == {"seeded": 1, "threads": 1}
    assert query("results", "select count(versions ->> 'torch_commit') from trials") == [(1,)]


def test_a_rank_that_exits_is_told_from_one_that_was_killed():
    assert run("exits").returncode == 1
    assert "it exited with 3 before the benchmark had ended" in query("results", "select error from trials")[0][0]


def test_a_rank_runs_its_exit_handlers():
    assert (run("leaves_a_handler").returncode, Path("left").exists()) == (0, True)


def test_a_debugger_works_in_a_trial():
    command = [*BENCHLOOM, "trial", "python", "--set=function=mine.py:stops"]
    ran = subprocess.run(command, input="answer += 1\ncontinue\n", capture_output=True, text=True, timeout=300)
    assert "(Pdb)" in ran.stderr
    assert query("results", "select value from metrics") == [(42,)]


def test_a_program_does_not_take_the_slurm_step_of_its_node_for_its_own():
    line = 'echo "$SLURM_STEP_ID,$PMIX_RANK,$SLURM_MINE" >> ' + str(Path("said").absolute())
    steps = {"mpi": ["sh", "-c", line], "launcher": ["sh", "-c", f": srun; {line}"]}
    steps = {name: {"kind": "command", "run": words, "env": {"SLURM_MINE": "m"}} for name, words in steps.items()}
    benchloom("run", write_campaign(Path.cwd(), steps), env=local({"env": {"SLURM_STEP_ID": "4", "PMIX_RANK": "0"}}))
    assert Path("said").read_text().split() == [",,m", "4,0,m"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
@pytest.mark.parametrize("what", ["build", "server"])
def test_no_daemon_outlives_the_command(tmp_path, what, ending):
    daemon = ["sh", "-c", f"env -i setsid /bin/sleep 999 & echo $! > {tmp_path}/pid; wait", "{port}"]
    if what == "build":
        campaign = {"build": daemon, "steps": {"s": {"kind": "python", "function": "bench/b.py:train"}}}
        commit(repo := repository("repo"), {"pr.yaml": json.dumps(campaign)})
        arguments = "run", repo / "pr.yaml", "--against=main"
    else:
        arguments = "trial", "command", "--set=run=[true]", f"--set=server={json.dumps(daemon)}"
    with started(*arguments, env=local(), cwd=tmp_path, log=tmp_path / "log") as command:
        left = psutil.Process(int(eventually(lambda: Path("pid").exists() and Path("pid").read_text())))
        command.send_signal(ending)
        command.wait(120)
    assert eventually(lambda: not alive([left]), 300)


def test_two_commands_on_one_machine_take_turns_and_one_inside_a_trial_does_not_wait(tmp_path):
    inner = f"{' '.join(BENCHLOOM)} trial command --set 'run=[true]' --results {tmp_path}/inner"
    first = json.dumps(["sh", "-c", f"{inner}; until [ -e {tmp_path}/go ]; do sleep 0.1; done"])
    with started("trial", "command", f"--set=run={first}", cwd=tmp_path, log=Path("first")) as one:
        eventually(lambda: query("inner", "from trials"))
        with started("trial", "command", "--set=run=[true]", cwd=tmp_path, log=Path("second")) as other:
            eventually(lambda: "Waiting for another Benchloom command" in Path("second").read_text())
            Path("go").touch()
            assert (one.wait(120), other.wait(120)) == (0, 0)
    assert query("results", "select max(started_at) > min(ended_at) from trials") == [(True,)]


def test_all_that_a_job_prints_is_passed_on():
    job, shown = Job.of("loud", partial(exec, "print('x' * 2**23, 'end')")), io.StringIO()
    run_job(job, os.environ, (shown, shown), subprocess.DEVNULL)
    assert (len(shown.getvalue()), shown.getvalue()[-4:]) == (2**23 + 5, "end\n")
