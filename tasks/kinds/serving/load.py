"""Decides when each request is due, and sends it then."""

import asyncio
import gc
import math
import random
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from benchloom._core.rows import Request
from benchloom._core.units import counted
from benchloom.tasks.kinds.serving.client import Client
from benchloom.tasks.kinds.serving.mismatches import Habits, Payload, mismatches
from benchloom.tasks.kinds.serving.reply import Reply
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
    ramp: float = 0  # The seconds over which the users start.
    speed: float | None = None  # That of a trace, which then has `rate` as its mean.
    most_misses: int | None = None  # Once more have missed the limits, it sends no further request.
    batch: int = 0  # A search may send a stage several loads.

    def __str__(self) -> str:
        if self.speed:
            return f"speed {self.speed:.4g}"
        return f"{self.rate:.4g} requests/s" if self.rate else counted(self.concurrency, "user")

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
        payloads: Iterator[Payload],
        tally: Tally,
        deliver: Callable[[Request], None],
        think_time: float,
    ) -> None:
        self._client, self._load, self._payloads, self._tally, self._deliver = client, load, payloads, tally, deliver
        self._habits, self._think_time, self._tick = habits, think_time, 0.0
        self._lags, self._lateness = array("d"), array("d")  # Of the ticks, and of the requests.
        self._left = self._end = math.inf  # How many more requests a closed loop may send, and until when.

    async def run(self, offsets: Sequence[float], requests: int | None) -> None:
        """At each offset, an open loop begins a conversation, and a closed one a user. Its users share `requests`."""
        load, start = self._load, self._client.now()
        self._tick = start
        if not load.rate:
            self._left, self._end = math.inf if requests is None else requests, start + (load.duration or math.inf)
        watch = asyncio.create_task(self._watch_lag())
        try:
            async with asyncio.TaskGroup() as group:
                for offset in offsets:
                    payload = next(self._payloads) if load.rate else None
                    await self._until(start + offset)
                    if self._is_lost:
                        break
                    group.create_task(self._converse(payload, start + offset) if payload else self._user())
        except* _HopelessError:
            pass
        finally:
            watch.cancel()
        self._tally.lag = max(map(_p99, (self._lags, self._lateness)))

    @property
    def _is_lost(self) -> bool:
        return self._load.most_misses is not None and self._tally.misses > self._load.most_misses

    def _may_send(self, due: float) -> bool:
        return self._left > 0 and due < self._end and not self._is_lost

    async def _until(self, due: float) -> None:
        if (wait := due - self._client.now()) > 0:  # Else each request would wait for a turn of the loop.
            await asyncio.sleep(wait)

    async def _user(self) -> None:
        while self._may_send(self._client.now()):
            await self._converse(next(self._payloads), self._client.now())  # All users draw from this one iterator.

    async def _converse(self, payload: Payload, due: float) -> None:
        """A failed turn ends its conversation, and so does a warm-up's first."""
        self._left -= 1
        while True:
            row, reply = await self._send(payload, due)
            if not (payload.following and row.status == "ok" and self._load.stage):
                return
            payload = payload.following(reply.answer)
            if not self._may_send(due := max(row.ended_seconds + self._think_time, self._client.now())):
                return
            self._left -= 1
            await self._until(due)

    async def _send(self, payload: Payload, due: float) -> tuple[Request, Reply]:
        self._lateness.append(self._client.now() - due)
        row, ticks = self._row(payload, due), len(self._lags)
        try:
            reply = await self._client.send(payload.body, row)
            if row.status == "ok":
                row.mismatches = mismatches(payload, row, reply, self._habits, self._longest_pause(ticks))
                if payload.shared is not None and row.input_tokens:
                    template = min(self._habits.template_tokens, row.input_tokens)
                    row.ideal_cached_tokens = template + round(payload.shared * (row.input_tokens - template))
        except asyncio.CancelledError:
            self._client.fail(row, "cancelled", _ENDED)
            raise
        finally:
            self._tally.add(row)
            self._deliver(row)
        if self._tally.requests % _REQUESTS_PER_COLLECTION == 0:
            gc.collect(1)
        if self._tally.fatal:
            raise _HopelessError
        return row, reply

    def _row(self, payload: Payload, due: float) -> Request:
        load = self._load
        row = Request(load.stage, load.rate, due, speed=load.speed, concurrency=None if load.rate else load.concurrency)
        row.asked_input_tokens, row.asked_output_tokens = payload.input_tokens, payload.output_tokens or None
        row.session, row.turn = (payload.session, payload.turn) if load.stage else (None, None)
        return row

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
