"""`rate: auto`: the highest rate at which 99% of requests keep the limits, and the server keeps up."""

import math
from collections.abc import Generator
from statistics import fmean, linear_regression

from benchloom._core.errors import ProgramError
from benchloom._core.rows import Flag, Metric, Note, Row
from benchloom.tasks.kinds.serving.config import MOST_REQUESTS, Serving
from benchloom.tasks.kinds.serving.driver import Driver, Tallied
from benchloom.tasks.kinds.serving.load import Load
from benchloom.tasks.kinds.serving.tally import Tally

_PRECISION = 1.05
_MOST_GROWTH = 0.05  # Seconds of further waiting for each second of load.
_FEWEST_LATENCIES = 10  # A shorter stage would end before the server had filled up.
_MOST_HALVINGS, _MOST_DOUBLINGS, _LARGEST_BURST = 5, 10, 1024


def search(driver: Driver, config: Serving) -> Tallied:
    """Double or halve the rate until one keeps the limits and another misses, and bisect between those two.

    It returns the tally of the stage that gives the trial its figures.
    """
    first, latency = yield from _estimate(driver)
    tried: dict[float, Tally] = {}
    kept, missed, rate = 0.0, math.inf, first
    while missed > _PRECISION * kept and first / 2**_MOST_HALVINGS <= rate <= first * 2**_MOST_DOUBLINGS:
        count = min(MOST_REQUESTS, max(config.requests_at(rate) or 1, math.ceil(_FEWEST_LATENCIES * latency * rate)))
        tally = tried[rate] = yield from driver.run(Load(len(tried) + 1, count, rate=rate, most_misses=count // 100))
        fault = _fault(tally, config)
        yield Note(f"{rate:.4g} requests/s: {fault or 'kept the limits'}")
        kept, missed = (kept, rate) if fault else (rate, missed)
        if not kept and max(tally.mismatches.values(), default=0) == tally.requests:
            break  # The load is not the cause, so no lower rate would do better.
        rate = 2 * kept if missed == math.inf else math.sqrt(kept * missed) or missed / 2
    yield Metric("max_rate_per_second", kept, unit="requests/s", better="higher", reduce_op="max")
    if not kept or missed == math.inf:
        yield Flag("limits-never-missed" if kept else "limits-never-met")
    chosen = tried[kept or missed]
    chosen.lag = max(chosen.lag, tried.get(missed, chosen).lag)  # It may have been the client that missed.
    chosen.mismatches |= tried.get(missed, chosen).mismatches
    return chosen


def _estimate(driver: Driver) -> Generator[Row, None, tuple[float, float]]:
    """A rate to start from, and a request's latency. Bursts of warm-up tell that far sooner than slow stages would."""
    rate, latency, size = 0.0, 0.0, 1
    while size <= _LARGEST_BURST:
        tally = yield from driver.run(Load(0, size, concurrency=size))
        latencies = [each.latency for each in tally.answered]
        if rate and (tally.misses or size / max(latencies) < 1.2 * rate):
            break
        if latencies:
            rate, latency = len(latencies) / max(latencies), fmean(latencies)
        elif size > 2:
            raise ProgramError(f"No request succeeded. {tally.chief_error}")
        size *= 2
    return rate, latency


def _fault(tally: Tally, config: Serving) -> str | None:
    if config.limits and config.limits.tpot and any(each.output_tokens is None for each in tally.answered):
        raise ProgramError("The server does not count its tokens, so the tpot limit cannot be judged. Remove that.")
    if 100 * tally.misses > tally.requests:
        causes = "".join(f", {count} with {name}" for name, count in tally.mismatches.items())
        return f"{tally.misses} of {tally.requests} missed the limits{causes}"
    # Past the server's capacity, a short stage can end before its queue has broken a limit.
    if _grows({each.due: each.ttft for each in tally.answered}):
        return "the server's queue kept growing"
    # A server that batches all that it is sent has no queue. It fills and empties in a stage's outer quarters.
    quarter = len(tally.answered) // 4
    if _grows({each.due: each.latency for each in sorted(tally.answered)[quarter : 3 * quarter]}):
        return "the replies kept getting slower"
    return None


def _grows(delays: dict[float, float]) -> bool:
    """Whether delays, by their due times, rise faster than a server that keeps up would let them."""
    return len(delays) > 1 and linear_regression(list(delays), list(delays.values())).slope > _MOST_GROWTH
