"""Functions that show how their trials took turns, or that give a reason not to."""

import fcntl
import itertools
import os
import queue
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import Pool
from pathlib import Path

import psutil

from benchloom import Iteration, Metric
from benchloom._core.errors import WrongResultError


def _note(log, *words):
    with Path(log).open("a") as file:
        print(*words, file=file)


def _nap():
    time.sleep(0.03)  # Longer than a turn.


def logged(trial, side, log, seconds=0.03):
    """Notes each call, with the state of the other side's process."""
    Path(f"{log}.{side}").write_text(str(os.getpid()))

    def call():
        time.sleep(seconds)
        other = Path(f"{log}.{1 - side}")
        _note(log, side, psutil.Process(int(other.read_text())).status(), len(os.sched_getaffinity(0)))

    yield from trial.measure(call)


def naps(trial, side, seconds=0.03):
    yield from trial.measure(lambda: time.sleep(seconds * side))


def quick(trial, side):
    """Each call takes 2 µs by a pretend clock. By the real one, a busy machine can make calls seem to grow longer."""
    now = 0.0

    def call():
        nonlocal now
        now += 2e-6

    yield from replace(trial, now=lambda: now).measure(call)


def fails_once(trial, side, marker):
    yield from trial.measure(_nap)
    if side and not Path(marker).exists():
        Path(marker).touch()
        raise RuntimeError("flaky")


def times_itself(trial, side):
    yield Iteration(1.0)


def reads_ahead(trial, side):
    def read():
        while True:
            time.sleep(0.005)

    threading.Thread(target=read, name="reader", daemon=True).start()
    yield from trial.measure(_nap)


def child_reads_ahead(trial, side):
    subprocess.Popen(["sleep", "600"])
    yield from trial.measure(_nap)


def idle_pools(trial, side):
    with Pool(1) as processes, ThreadPoolExecutor(1) as threads:
        yield from trial.measure(lambda: (processes.apply(os.getpid), threads.submit(_nap).result()))


def own_total(trial, side):
    start = time.perf_counter()
    yield from trial.measure(_nap)
    yield Metric("total_seconds", time.perf_counter() - start, unit="s")


def own_laps(trial, side):
    last = time.perf_counter()
    for warmup in trial.schedule():
        _nap()
        yield Iteration(-last + (last := time.perf_counter()), warmup=warmup)


def listens(trial, side, name):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0{name}")
        yield from trial.measure(_nap)


def locks(trial, side, path):
    with Path(path).open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield from trial.measure(_nap)


def shares_a_file(trial, side, path):
    subprocess.run(["sh", "-c", 'printf "$0" > "$1"', str(side), path], check=True)  # As `torch.save` does, in C.
    Path(path).read_text()
    yield from trial.measure(_nap)
    assert Path(path).read_text() == str(side)


def counts_calls(trial, side):
    calls = itertools.count()
    yield from trial.measure(lambda: next(calls))
    yield Metric("calls", next(calls), better="higher")


def runs_out(trial, side):
    batches = list(range(13))
    yield from trial.measure(batches.pop)


def waits_for_more(trial, side):
    batches = queue.Queue()
    for batch in range(13):
        batches.put(batch)
    yield from trial.measure(batches.get)


def many_series(trial, side):
    for series in range(30):
        yield from trial.measure(int, series=str(series))


def prefetches(trial, side):
    with ThreadPoolExecutor(1, "reader") as pool:
        (lock := threading.Lock()).acquire()
        pool.submit(lock.acquire)
        try:
            yield from trial.measure(_nap)
        finally:
            lock.release()


def wrong_once(trial, side, marker):
    """One side finds a wrong result, and then the other gives a reason to start again."""
    if not (side or Path(marker).exists()):
        Path(marker).touch()
        raise WrongResultError("2 + 2 gave 5.")
    yield from trial.measure(_nap)
    yield Metric("total_seconds", 1)


def leaves_a_child(trial, side, log):
    child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    _note(log, os.getpid(), child.pid)
    yield from trial.measure(_nap)
