"""Functions for the `python` kind, as a user would write them."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import benchloom

visits = []


def known(trial, seconds=1.0):
    visits.append(trial.repeat)
    yield benchloom.Iteration(seconds=seconds * (1 + trial.repeat), samples=12)
    yield benchloom.Metric("visits", len(visits))
    yield benchloom.Metric("greeting", len(os.environ.get("GREETING", "")))
    yield benchloom.Metric("real_home", str(Path.home()) == os.environ.get("EXPECTED_HOME"))


def reads_packs(trial, folder):
    yield benchloom.Metric("shards", len(list(Path(folder, "data").iterdir())))


def raises(trial):
    yield benchloom.Iteration(seconds=1, samples=1)
    raise ValueError("no luck")


def crashes(trial):
    yield from trial.measure(lambda: None)
    os.kill(os.getpid(), signal.SIGKILL)


def dies_of(trial, name):
    yield benchloom.Iteration(seconds=1, samples=1)
    if (child := os.fork()) == 0:  # Its death must not be taken for the rank's.
        os.kill(os.getpid(), signal.SIGUSR2)
    os.waitpid(child, 0)
    if name == "SIGSEGV":
        ctypes.memset(0, 1, 1)
    os.kill(os.getpid(), signal.Signals[name])
    time.sleep(60)


def forks(trial, ending):
    if (child := os.fork()) == 0:
        yield benchloom.Iteration(seconds=50, samples=1)
        if ending == "exit":
            sys.exit(7)
        assert ending == "return"
        return
    yield benchloom.Metric("childs_code", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    yield benchloom.Iteration(seconds=1e-5, samples=1)


def raises_at_length(trial, line, lines):
    raise ValueError("first " + line * lines + " last")


def hangs_in_c(trial, pid_file):
    Path(pid_file).write_text(str(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid))
    yield from trial.measure(lambda: None)
    ctypes.PyDLL(None).sleep(600)  # Keeps the GIL.


def waits_for(trial, file):
    yield benchloom.Iteration(seconds=0.5, samples=21)
    while not Path(file).exists():
        time.sleep(0.1)
    yield benchloom.Iteration(seconds=0.5, samples=21)


def all_reduce(trial):
    import torch

    total = torch.tensor(trial.rank + 1, device=trial.device)
    torch.distributed.all_reduce(total)
    trial.barrier()
    assert trial.gather(trial.rank) == list(range(trial.world_size))
    yield benchloom.Iteration(seconds=1 + trial.rank, tokens=100)
    yield benchloom.Metric("total", total, reduce_op="min")
    yield benchloom.Metric("threads", torch.get_num_threads(), reduce_op="max")


def one_rank_raises(trial):
    import torch

    if trial.rank == 1:
        raise ValueError("rank one gives up")
    torch.distributed.barrier()
    yield benchloom.Metric("passed", 1)


def flaky(trial, failures, counter):
    """Its failed attempts are a hundred times slower, so a figure that counts one shows it."""
    with Path(counter).open("a") as file:
        fails = file.tell() < failures
        file.write("x")
    print("to standard output")
    os.write(2, b"from C, with no end of line")
    yield benchloom.Iteration(seconds=100 if fails else 1, samples=1)
    if fails:
        os.kill(os.getpid(), signal.SIGKILL)


def computes_wrongly(trial):
    from benchloom._core.errors import WrongResultError

    raise WrongResultError("Wrong result on cpu.")


def takes_as_long_as(trial, file):
    yield benchloom.Iteration(seconds=float(Path(file).read_text()) + trial.repeat / 1000)


def floods(trial):
    while True:
        yield benchloom.Iteration(seconds=1, series=os.urandom(200).hex())
