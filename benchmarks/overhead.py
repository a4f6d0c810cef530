"""What Benchloom does to the thing it measures. Run `overhead.yaml` on an idle machine."""

import time
from collections.abc import Iterator
from functools import partial

import psutil
import torch
from torch.utils.benchmark import Timer

from benchloom import Iteration, Metric, Trial


def beside_peer(trial: Trial, size: int, blocks: int) -> Iterator[Iteration | Metric]:
    """One product, timed by `measure` and by torch.utils.benchmark in alternating blocks, so that drift hits both."""
    a, b, out = torch.randn(3, size, size, device=trial.device)
    product = partial(torch.mm, a, b, out=out)
    peer = Timer("product()", globals={"product": product}, num_threads=torch.get_num_threads())
    ours = theirs = 0.0
    for _ in range(blocks):
        steady = 0
        for row in trial.measure(product):
            yield row
            if not row.warmup:
                ours, steady = ours + row.seconds, steady + 1
        theirs += peer.timeit(steady).mean * steady
    yield Metric("seconds_over_peer", ours / theirs, better="lower")


def reporting(trial: Trial) -> Iterator[Iteration | Metric]:
    """The time that passes outside the timed span, for each row."""
    start, rows = time.perf_counter(), 0
    for row in trial.measure(int, samples=1):
        yield row
        rows += 1
    yield Metric("between_iterations", (time.perf_counter() - start) / rows * 1e6, unit="µs", better="lower")


def background(trial: Trial) -> Iterator[Iteration | Metric]:
    """The cores that the rest of the machine uses while a trial reports ten rows a second."""

    def others() -> float:
        machine = psutil.cpu_times()
        return machine.user + machine.nice + machine.system - time.process_time()

    start, used = time.perf_counter(), others()
    yield from trial.measure(partial(time.sleep, 0.1))
    yield Metric("background_cores", (others() - used) / (time.perf_counter() - start), better="lower")
