"""A repository with slowdowns of a known size, and a machine whose load comes and goes. For real_revisions.py.

As a script, it is that load.
"""

import json
import os
import random
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
from gate_commands import Repository

# Each slowdown is a share of the call's own work or time, so it has its size whatever the machine's speed.
LIBRARY = """
import time

import numpy as np

random = np.random.default_rng(0)
x, y = random.normal(size=(32, 64)).astype("f"), np.eye(10, dtype="f")[random.integers(10, size=32)]
first, second = (random.normal(0, 0.05, shape).astype("f") for shape in ((64, 64), (64, 10)))
calls = time.time_ns() // 1000  # With a fixed start, a short trial would see less than its share of the stalls.
owed_seconds = 0.0


def gradients():
    hidden = np.maximum(x @ first, 0)
    odds = np.exp(hidden @ second)
    error = (odds / odds.sum(1, keepdims=True) - y) / len(x)
    return x.T @ (error @ second.T * (hidden > 0)), hidden.T @ error


def work(batches=100 + PERCENT):
    for _ in range(batches):
        gradients()


def stall():
    '''Every 20th call does the extra work of 20 calls.'''
    global calls
    calls += 1
    work(100 + 20 * PERCENT * (calls % 20 == 0))


def sleep():
    '''A sleep that took too long shortens the next ones.'''
    global owed_seconds
    start = time.perf_counter()
    work(100)
    worked = time.perf_counter()
    owed_seconds += (worked - start) * PERCENT / 100
    if owed_seconds > 0:
        time.sleep(owed_seconds)
        owed_seconds -= time.perf_counter() - worked


def torch_step():
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
    inputs, labels = torch.randn(96, 256), torch.randint(10, [96])

    def step():
        for _ in range(20 + PERCENT // 5):
            model.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()

    return step
"""
THREADS = {"work": 1, "stall": 1, "sleep": 1, "torch": 2}
BENCHMARK = """
import mylib


def timed(trial, name):
    return trial.measure(mylib.torch_step() if name == "torch" else getattr(mylib, name), samples=1)
"""
SUITE = """
import mylib


def time_work():
    mylib.work()


def time_stall():
    mylib.stall()


def time_sleep():
    mylib.sleep()


class Torch:
    def setup(self):
        self.step = mylib.torch_step()

    def time_torch(self):
        self.step()
"""


class Project(Repository):
    def __init__(self, folder):
        super().__init__(folder)
        self._commits = 0
        files = {"bench/b.py": BENCHMARK, "asv/__init__.py": "", "asv/suite.py": SUITE}
        for name, threads in THREADS.items():
            step = {"kind": "python", "function": "bench/b.py:timed", "args": {"name": name}, "threads": threads}
            files[f"{name}.yaml"] = json.dumps({"steps": {name: step}})
        self.write(files | {".gitignore": "__pycache__\n"})
        self.configure_asv("asv")
        self.git("init", "--quiet", "--initial-branch=main")

    def commit(self, percent):
        """A commit whose calls take this much longer than the first one's. For torch, it is a multiple of 5."""
        self._commits += 1
        self.write({"mylib.py": f"# Version {self._commits}\nPERCENT = {percent}\n{LIBRARY}"})
        return self.commit_all(f"Version {self._commits}")


@contextmanager
def busy_machine(seed):
    command = [sys.executable, __file__, str(seed), str(os.getpid())]
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}) as background:
        try:
            yield
        finally:
            background.kill()


def load(seed, parent):
    """Keep one core and its memory busy for 1 to 10 seconds, and then rest for as long again, on average."""
    spells, big, square = random.Random(seed), np.ones(2**23), np.ones((256, 256), "f")
    while os.getppid() == parent:
        end = time.monotonic() + spells.uniform(1, 10)
        while time.monotonic() < end:
            big.copy(), square @ square
        time.sleep(spells.uniform(1, 10))


if __name__ == "__main__":
    load(*map(int, sys.argv[1:]))
