"""Decides when each request is due, and sends it then."""

import asyncio
import gc
import random
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from benchloom._core.rows import Request
from benchloom.tasks.kinds.serving.client import Client
from benchloom.tasks.kinds.serving.mismatches import Habits, Order, mismatches
from benchloom.tasks.kinds.serving.tally import Tally

_TICK_SECONDS = 0.005
# The garbage collector is off during a load, but a failed request or a closed connection leaves reference cycles.
_REQUESTS_PER_COLLECTION = 10_000
_ENDED = "The trial ended while this request was under way."


@dataclass(frozen=True)
class Load:
    """What all ranks send together: at a `rate`, or else from `concurrency` users who each wait for their reply."""

    stage: int
    requests: int | None
    concurrency: int = 1
    rate: float | None = None
    duration: float | None = None
    most_misses: int | None = None  # Once more have missed the limits, it sends no further request.

    def share(self, rank: int, ranks: int) -> int | None:
        """How many requests a rank sends. In a closed loop, that goes by how many of the users it has."""
        if self.rate or self.requests is None:
            return self.requests and len(range(rank, self.requests, ranks))
        return sum(len(range(user, self.requests, self.concurrency)) for user in range(rank, self.concurrency, ranks))


def arrivals(count: int, rate: float, seed: str) -> list[float]:
    """Given their number, Poisson arrivals are uniform over their span. So the rate is exact, and not just the mean."""
    rng = random.Random(seed)
    return [0.0, *sorted(rng.uniform(0, count / rate) for _ in range(count - 1))]


class Sender:
    """One rank's part of one load. Each row goes to `deliver` as soon as its request has ended."""

    def __init__(
        self,
        client: Client,
        habits: Habits,
        load: Load,
        orders: Iterator[Order],
        tally: Tally,
        deliver: Callable[[Request], None],
    ) -> None:
        self._client, self._load, self._orders, self._tally, self._deliver = client, load, orders, tally, deliver
        self._habits, self._tick = habits, 0.0
        self._lags, self._lateness = array("d"), array("d")  # Of the ticks, and of the requests.

    async def run(self, users: int, offsets: list[float]) -> None:
        """An open loop has the `offsets` at which its requests are due, and a closed one has `users`."""
        start = self._tick = self._client.now()
        watch = asyncio.create_task(self._watch_lag())
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(users):
                    group.create_task(self._user(start))
                for offset, order in zip(offsets, self._orders, strict=False):
                    wait = start + offset - self._client.now()
                    if wait > 0:  # Else each would wait for a turn of the loop.
                        await asyncio.sleep(wait)
                    if self._load.most_misses is not None and self._tally.misses > self._load.most_misses:
                        break
                    group.create_task(self._send(order, start + offset))
        except* _HopelessError:
            pass
        finally:
            watch.cancel()
        self._tally.lag = max(map(_p99, (self._lags, self._lateness)))

    async def _user(self, start: float) -> None:
        for order in self._orders:  # All users draw from this one iterator.
            await self._send(order, self._client.now())
            if self._load.duration and self._client.now() - start >= self._load.duration:
                return

    async def _send(self, order: Order, due: float) -> None:
        self._lateness.append(self._client.now() - due)
        row, ticks = Request(self._load.stage, self._load.rate, due), len(self._lags)
        try:
            reply = await self._client.send(order.body, row)
            if row.status == "ok":
                row.mismatches = mismatches(order, row, reply, self._habits, self._longest_pause(ticks))
        except asyncio.CancelledError:
            self._client.fail(row, "cancelled", _ENDED)
            raise
        finally:
            self._tally.add(row)
            self._deliver(row)
        if self._tally.requests % _REQUESTS_PER_COLLECTION == 0:
            gc.collect()
        if self._tally.fatal:
            raise _HopelessError

    def _longest_pause(self, ticks: int) -> float:
        """Of the event loop, since it had made that many ticks."""
        return max([self._client.now() - self._tick, *self._lags[ticks:]])

    async def _watch_lag(self) -> None:
        """A chunk waits to be read for as long as a timer does. A long pause counts for every tick that it covers."""
        while True:
            await asyncio.sleep(self._tick + _TICK_SECONDS - self._client.now())
            now = self._client.now()
            while self._tick + _TICK_SECONDS <= now:
                self._tick += _TICK_SECONDS
                self._lags.append(now - self._tick)


def _p99(values: Sequence[float]) -> float:
    return sorted(values)[int(0.99 * len(values))] if values else 0


class _HopelessError(Exception):
    """Ends the other requests too."""
