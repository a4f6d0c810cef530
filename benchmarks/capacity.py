"""How often the search for a server's capacity is wrong, against simulated servers. It needs no quiet machine.

python benchmarks/capacity.py [--runs N]
"""

import argparse
import heapq
import random
import statistics
from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace

from benchloom._core.rows import Metric, Request
from benchloom.tasks.kinds.serving.config import Limits, Serving
from benchloom.tasks.kinds.serving.load import Load, arrivals
from benchloom.tasks.kinds.serving.search import CapacitySearch
from benchloom.tasks.kinds.serving.tally import Tally


@dataclass
class Queue:
    """Stands in for the driver and its server. Each of its `slots` takes a second for a request, on average."""

    slots: int
    limit: float  # On a request's latency.
    varies: bool = False  # Its times are then exponential.
    failures: float = 0  # The share of requests that fail, whatever the load.

    def searching(self, seed, **keys):
        self._rng, self._seeds, self.sent = random.Random(seed), (f"{seed} {n}" for n in count()), 0
        config = Serving.model_construct(**{"rate": "auto", "limits": Limits(latency=self.limit), **keys})
        return CapacitySearch(self, SimpleNamespace(turns=1, period=None), config)

    def run(self, load):
        tally, free = Tally(Limits(latency=self.limit)), [0.0] * self.slots
        users = [load.ramp * user / load.concurrency for user in range(load.concurrency)]
        dues = arrivals(load.requests, load.rate, next(self._seeds)) if load.rate else None
        for number in range(load.requests):
            due = dues[number] if dues else heapq.heappop(users)
            start = max(due, heapq.heappop(free))
            heapq.heappush(free, end := start + (self._rng.expovariate(1) if self.varies else 1))
            if not dues:
                heapq.heappush(users, end)
            status = "cut" if self._rng.random() < self.failures else "ok"
            now = 10**6 * load.batch
            tally.add(Request(load.stage, load.rate, now + due, ended_seconds=now + end, status=status))
            if load.most_misses is not None and tally.misses > load.most_misses:
                break
        self.sent += tally.requests
        yield from ()
        return tally

    def rate_at(self, share, requests=100_000):
        """The rate at which that share of a long load misses."""
        low, high = 0.0, float(self.slots)
        for _ in range(9):
            self.searching(0)
            tally = outcome(self.run(Load(1, requests, rate=(rate := (low + high) / 2))))
            low, high = (low, rate) if tally.misses > share * requests else (rate, high)
        return (low + high) / 2

    def passes(self, rate, runs):
        """The share of stages that pass at this rate."""
        searches = (self.searching(seed) for seed in range(runs))
        return statistics.fmean(outcome(search.judge(search.load(1, rate)))[1] is None for search in searches)

    def found(self, seed, **keys):
        return next(row.value for row in self.searching(seed, **keys).run() if isinstance(row, Metric))


def outcome(generator):
    try:
        while True:
            next(generator)
    except StopIteration as end:
        return end.value


QUEUES = {
    "1 slot, a limit of 4 service times": Queue(1, 4),
    "1 slot, a limit of 10": Queue(1, 10),
    "16 slots, a limit of 1.5": Queue(16, 1.5),
    "16 slots, a limit of 3": Queue(16, 3),
    "8 slots with exponential times, a limit of 6": Queue(8, 6, varies=True),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    for share in (0.0025, 0.005, 0.01, 0.02):
        print(f"independent misses, {share:.2%}: {Queue(64, 60, failures=share).passes(1, 5 * runs):.1%} pass")
    for name, queue in QUEUES.items():
        capacity, passed = queue.rate_at(0.01), queue.passes(queue.rate_at(0.02), runs)
        ratios, sent = zip(*((queue.found(seed) / capacity, queue.sent) for seed in range(runs // 10)), strict=True)
        within = statistics.fmean(abs(ratio - 1) <= 0.1 for ratio in ratios)
        print(
            f"{name}: at 2% of misses {passed:.1%} pass. Of the capacity, it finds {statistics.median(ratios):.0%} "
            f"({min(ratios):.0%} to {max(ratios):.0%}; {within:.0%} within 10%), "
            f"in {statistics.median(sent):,.0f} requests",
            flush=True,
        )
