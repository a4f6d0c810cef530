"""`auto`: the highest rate, speed or number of users at which 99% of requests keep the limits."""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import count
from statistics import correlation, fmean, linear_regression

from benchloom._core.errors import ProgramError
from benchloom._core.rows import Flag, Metric, Note, Row
from benchloom.tasks.kinds.serving.config import MOST_REQUESTS, MOST_USERS, Serving
from benchloom.tasks.kinds.serving.driver import Driver, Tallied
from benchloom.tasks.kinds.serving.evidence import ALLOWED_SHARE, SMALLEST_CLUSTER, SequentialTest, cluster_size
from benchloom.tasks.kinds.serving.load import Load
from benchloom.tasks.kinds.serving.prompts import Prompts
from benchloom.tasks.kinds.serving.tally import Answered, Tally, merged

_PRECISION = 1.05
_MOST_GROWTH = 0.05  # Seconds of further waiting for each second of load.
_FEWEST_LATENCIES = 10  # A shorter stage would end before the server had filled up.
_MOST_HALVINGS, _MOST_DOUBLINGS, _LARGEST_BURST = 5, 10, 1024

Judged = Generator[Row, None, tuple[Tally, str | None]]  # A stage's tally, and why it failed.


class CapacitySearch:
    """Its level is a number of users, or else a rate. A trace's speed is sought as the mean rate that it gives."""

    def __init__(self, driver: Driver, prompts: Prompts, config: Serving) -> None:
        self._driver, self._prompts, self._config = driver, prompts, config
        self._test, self._counts_users = SequentialTest(config.error_rate), config.concurrency == "auto"
        self._is_rough = 0 < (config.requests or 0) < self._test.needed(0)  # The step allows too few for the test.
        self._latency = 0.0

    def run(self) -> Tallied:
        """Double or halve the level until one keeps the limits and another misses, and bisect between those two.

        It returns the tally of the stage that gives the trial its figures.
        """
        rate, self._latency = yield from _estimate(self._driver)
        pause = self._latency + (self._config.think_time or 0)
        first = min(MOST_USERS, max(1, round(rate * pause))) if self._counts_users else rate
        least, most = (1, MOST_USERS) if self._counts_users else (first / 2**_MOST_HALVINGS, first * 2**_MOST_DOUBLINGS)
        tried: dict[float, Tally] = {}
        judge = self._judge_roughly if self._is_rough else self.judge
        kept, missed, level = 0.0, math.inf, first
        while missed > _PRECISION * kept and least <= level <= most and level not in tried:
            tally, fault = yield from judge(load := self.load(len(tried) + 1, level))
            tried[level] = tally
            yield Note(f"{load}: {fault or f'kept the limits in {tally.requests} requests'}")
            kept, missed = (kept, level) if fault else (level, missed)
            if not kept and max(tally.mismatches.values(), default=0) == tally.requests:
                break  # The load is not the cause, so no lower one would do better.
            for other in tried.keys() - {kept or missed}:
                tried[other].answered.clear()  # A long trace's stages would fill the memory.
            level = 2 * kept if missed == math.inf else math.sqrt(kept * missed) or missed / 2
            level = math.ceil(level) if self._counts_users else level
            level -= self._counts_users and level == missed
        yield from self._found(kept)
        if self._is_rough:
            yield Flag("rough-capacity")
        if not kept or missed == math.inf:
            yield Flag("limits-never-missed" if kept else "limits-never-met")
        chosen = tried[kept or missed]
        chosen.lag = max(chosen.lag, tried.get(missed, chosen).lag)  # It may have been the client that missed.
        chosen.mismatches |= tried.get(missed, chosen).mismatches
        return chosen

    def load(self, stage: int, level: float) -> Load:
        """The first load of a stage."""
        config, turns = self._config, self._prompts.turns
        pause = self._latency + (config.think_time or 0)
        rate = level / pause if self._counts_users else level
        asked = round(rate * config.duration) if config.duration else config.requests or 0
        fewest = 1 if self._is_rough else self._test.needed(0)
        requests = max(asked, fewest, math.ceil(_FEWEST_LATENCIES * turns * pause * rate))
        if self._counts_users:
            return Load(stage, self._rounded(requests), int(level), ramp=pause)
        return Load(stage, self._rounded(requests), rate=rate, speed=self._speed(rate))

    def judge(self, load: Load) -> Judged:
        """Send the load, and more like it until the test is decided."""
        test, whole, least = self._test, Tally(None), load.requests or 1
        is_random = bool(load.rate and not load.speed)  # Only then are the bursts a matter of chance.
        cluster = SMALLEST_CLUSTER if is_random else 1.0
        for batch in count():
            most_misses = test.most_misses(whole.requests + (load.requests or 1), cluster)
            load = replace(load, batch=batch, most_misses=most_misses - whole.misses)
            whole = merged([whole.plain(), (tally := (yield from self._driver.run(load))).plain()])
            _check_counted(tally, self._config)
            if is_random:
                cluster = cluster_size([each.strain for each in sorted(whole.answered)])
            needed = test.needed(whole.misses, cluster)
            if whole.misses > most_misses or (whole.requests < needed > max(test.most_requests, 2 * least)):
                break
            if (growth := _growth(tally) if load.rate else None) or whole.requests >= needed:
                return whole, growth
            load = replace(load, requests=self._rounded(max(least, needed - whole.requests)))
        return whole, _misses(whole)

    def _judge_roughly(self, load: Load) -> Judged:
        """Go by the share of one load's requests that missed."""
        tally = yield from self._driver.run(replace(load, most_misses=int(ALLOWED_SHARE * (load.requests or 1))))
        _check_counted(tally, self._config)
        if tally.misses > ALLOWED_SHARE * tally.requests:
            return tally, _misses(tally)
        return tally, _growth(tally) if load.rate else None

    def _rounded(self, requests: int) -> int:
        """A trace is replayed whole, because its end may be unlike its start."""
        lap = self._prompts.period[0] if self._prompts.period else 1
        return lap * min(math.ceil(requests / lap), MOST_REQUESTS // lap)

    def _speed(self, rate: float) -> float | None:
        return rate * period[1] / period[0] if (period := self._prompts.period) else None

    def _found(self, level: float) -> Iterator[Metric]:
        name, unit = ("max_concurrency", "users") if self._counts_users else ("max_rate_per_second", "requests/s")
        yield Metric(name, level, unit=unit, better="higher", reduce_op="max")
        if (speed := self._speed(level)) is not None:
            yield Metric("max_speed", speed, better="higher", reduce_op="max")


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
            raise ProgramError(f"No request succeeded. {tally.commonest_error}")
        size *= 2
    return rate, latency


def _check_counted(tally: Tally, config: Serving) -> None:
    if config.limits and config.limits.tpot and any(each.output_tokens is None for each in tally.answered):
        raise ProgramError("The server does not count its tokens, so the tpot limit cannot be judged. Remove that.")


def _misses(tally: Tally) -> str:
    causes = "".join(f", {number} with {name}" for name, number in tally.mismatches.items())
    return f"{tally.misses} of {tally.requests} missed the limits{causes}"


def _growth(tally: Tally) -> str | None:
    """Past the server's capacity, a short stage can end before its queue has broken a limit."""
    if _grows([(each.due, each.ttft) for each in tally.answered]):
        return "the server's queue kept growing"
    # A server that batches all that it is sent has no queue. It fills and empties in a stage's outer quarters.
    quarter = len(tally.answered) // 4
    if _grows(_at_mean_length(sorted(tally.answered)[quarter : 3 * quarter])):
        return "the replies kept getting slower"
    return None


def _at_mean_length(replies: list[Answered]) -> list[tuple[float, float]]:
    """Each one's due time, and its latency if all were equally long."""
    mean = fmean(each.output_tokens or 1 for each in replies) if replies else 1
    return [(each.due, each.ttft + (each.latency - each.ttft) * mean / (each.output_tokens or 1)) for each in replies]


def _grows(delays: list[tuple[float, float]]) -> bool:
    """Whether delays rise with their due times faster than a server that keeps up lets them, and not by chance."""
    dues, values = [due for due, _ in delays], [value for _, value in delays]
    if len(set(dues)) < 3 or (slope := linear_regression(dues, values).slope) <= _MOST_GROWTH:
        return False
    standard_error = slope * math.sqrt(max(0, correlation(dues, values) ** -2 - 1) / (len(dues) - 2))
    return slope - 2 * standard_error > _MOST_GROWTH
