"""Runs loads on all ranks at once. The event loop has a thread to itself, so storing a row never holds a stream up."""

import asyncio
import gc
import json
import resource
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from itertools import chain, islice
from queue import SimpleQueue
from threading import Thread
from typing import Any, Self

from benchloom._core.errors import ProgramError
from benchloom._core.garbage import collecting_afterwards
from benchloom._core.rows import Request, Row, Stage
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.serving.client import Client
from benchloom.tasks.kinds.serving.config import MOST_REQUESTS, Serving
from benchloom.tasks.kinds.serving.load import Load, Sender, arrivals
from benchloom.tasks.kinds.serving.mismatches import Habits, Order
from benchloom.tasks.kinds.serving.prompts import Prompt, Prompts, count_words
from benchloom.tasks.kinds.serving.tally import Tally, merged
from benchloom.tasks.kinds.serving.team import Team

_PREPARED_BYTES, _PREPARED_IF_UNKNOWN = 2**27, 2000
_PROGRESS_SECONDS = 0.5

Tallied = Generator[Row, None, Tally]


class Driver(ExitStack):
    def __init__(self, trial: Trial, config: Serving, team: Team, url: str, prompts: Prompts) -> None:
        super().__init__()
        self._trial, self._config, self._team, self._url, self._prompts = trial, config, team, url, prompts
        self._start = time.monotonic()  # The ranks have just met.
        self.way: Callable[[int], dict[str, Any]] = lambda _: {}  # How this server is asked for a reply's length.
        self.habits = Habits()

    def __enter__(self) -> Self:
        with suppress(ValueError, OSError):  # Each stream is an open file, and the usual limit is 1,024.
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        self.callback(gc.unfreeze)
        opened: Future[None] = Future()
        thread = Thread(target=lambda: asyncio.run(self._keep_open(opened)), daemon=True)
        thread.start()
        opened.result()
        self.callback(thread.join)
        self.callback(self._loop.call_soon_threadsafe, self._closing.set)
        return self

    def run(self, load: Load, prompts: Iterator[Prompt] | None = None, output_tokens: int | None = None) -> Tallied:
        """Yield this rank's rows, and return the tally of all ranks. Raise if no further load is worth sending."""
        rank, ranks = self._trial.rank, self._trial.world_size
        share, seed = load.share(rank, ranks), f"{self._config.seed} {self._trial.repeat}"
        offsets = arrivals(load.requests or 1, load.rate, seed)[rank::ranks] if load.rate else []
        users = 0 if load.rate else len(range(rank, load.concurrency, ranks))
        self._prompts.rewind(is_warmup=not load.stage)
        tokens, tally = output_tokens or self._config.output_tokens, Tally(self._config.limits)
        orders = _prepared((self._order(prompt, tokens) for prompt in prompts or self._prompts), share)
        rows: SimpleQueue[Request | None] = SimpleQueue()
        sender = Sender(self._client, self.habits, load, orders, tally, rows.put)
        gc.freeze()  # So that no collection goes through all imported modules.
        with collecting_afterwards():  # With 500 streams open, each collection would stop them for 3 to 30 ms.
            self._team.gather(None)
            sending = asyncio.run_coroutine_threadsafe(sender.run(users, offsets), self._loop)
            sending.add_done_callback(lambda _: rows.put(None))
            yield from _with_progress(iter(rows.get, None), "requests" if load.stage else "warm-up", share)
        sending.result()
        if (whole := merged(self._team.gather(tally.plain()))).fatal:
            raise ProgramError(whole.fatal)
        return whole

    def check_reuse(self) -> bool:
        return asyncio.run_coroutine_threadsafe(self._client.check_reuse(), self._loop).result()

    async def _keep_open(self, opened: Future[None]) -> None:
        try:
            self._client = Client(self._url, self._config, self._start)
        except Exception as error:
            return opened.set_exception(error)
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        opened.set_result(None)
        await self._closing.wait()
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        return await self._client.close()

    def _order(self, prompt: Prompt, tokens: int) -> Order:
        fields = {"model": self._config.model, "stream": True, "stream_options": {"include_usage": True}}
        fields |= prompt | self.way(tokens) | self._config.body
        body = json.dumps({name: value for name, value in fields.items() if value is not None}, default=str)
        return Order(body.encode(), count_words(prompt), tokens)


def _prepared(orders: Iterator[Order], count: int | None) -> Iterator[Order]:
    """As many as memory allows are made before the clock starts."""
    orders = islice(orders, MOST_REQUESTS if count is None else count)
    ready, size = [], 0
    for order in islice(orders, count or _PREPARED_IF_UNKNOWN):
        ready.append(order)
        if (size := size + len(order.body)) > _PREPARED_BYTES:
            break
    return chain(ready, orders)


def _with_progress(rows: Iterator[Request], name: str, total: int | None) -> Iterator[Row]:
    shown = time.monotonic()
    for done, row in enumerate(rows, 1):
        yield row
        if done == total or time.monotonic() - shown > _PROGRESS_SECONDS:
            shown = time.monotonic()
            yield Stage(name, done, total)
