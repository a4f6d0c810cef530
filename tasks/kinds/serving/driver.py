"""Runs loads on all ranks at once. The event loop has a thread to itself, so storing a row never holds a stream up."""

import asyncio
import gc
import resource
import time
from collections.abc import Coroutine, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from itertools import chain, islice
from queue import SimpleQueue
from threading import Thread
from typing import Any, Self, TypeVar

from benchloom._core.errors import ProgramError
from benchloom._core.garbage import collecting_afterwards
from benchloom._core.rows import Request, Row, ServerMetric, Stage
from benchloom._core.trial import Trial
from benchloom.tasks.kinds.serving.bodies import Bodies
from benchloom.tasks.kinds.serving.client import Client
from benchloom.tasks.kinds.serving.config import Serving
from benchloom.tasks.kinds.serving.energy import energy_counter
from benchloom.tasks.kinds.serving.load import Load, Sender
from benchloom.tasks.kinds.serving.mismatches import Payload
from benchloom.tasks.kinds.serving.monitor import Monitor, metrics_url
from benchloom.tasks.kinds.serving.prompts import Ask, Prompts
from benchloom.tasks.kinds.serving.tally import Tally, merged

_PREPARED_BYTES, _MOST_PREPARED, _PREPARED_IF_UNKNOWN = 2**27, 50_000, 2000
_PROGRESS_SECONDS = 0.5

_Result = TypeVar("_Result")
Tallied = Generator[Row, None, Tally]


class Driver(ExitStack):
    def __init__(self, trial: Trial, config: Serving, url: str, prompts: Prompts) -> None:
        super().__init__()
        self._trial, self._config, self._url, self._prompts = trial, config, url, prompts
        self._start = time.monotonic()  # The ranks have just met.
        self.bodies = Bodies(config)
        self._payloads: Iterator[Payload] = iter(())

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

    def run(self, load: Load, asks: Iterator[Ask] | None = None) -> Tallied:
        """Yield this rank's rows, and return the tally of all ranks. Raise if no further load is worth sending."""
        offsets, share = self._offsets(load), load.share(self._trial.rank, self._trial.world_size)
        # A stage's later loads go on with its prompts and its salt, but a trace begins each lap afresh.
        if not load.batch or load.speed:
            self._payloads = self.bodies.payloads(asks or self._prompts.asks(load))
        self._payloads = payloads = _prepared(self._payloads, len(offsets) if load.rate else share)
        rows: SimpleQueue[Request | ServerMetric | None] = SimpleQueue()
        tally, think_time = Tally(self._config.limits), self._config.think_time or 0
        sender = Sender(self._client, self._prompts.habits, load, payloads, tally, rows.put, think_time)
        yield from self._server_metrics(load)
        gc.freeze()  # So that no collection goes through all imported modules.
        with collecting_afterwards():  # With 500 streams open, each collection would stop them for 3 to 30 ms.
            self._trial.barrier()
            sending = self._submit(self._monitor.watch(load.stage, sender.run(offsets, share), rows.put))
            sending.add_done_callback(lambda _: rows.put(None))
            yield from _with_progress(iter(rows.get, None), "requests" if load.stage else "warm-up", share)
            sending.result()
            whole = merged(self._trial.gather(tally.plain()))
            yield from self._monitor.energy(load.stage)
        if whole.fatal:
            raise ProgramError(whole.fatal)
        yield from self._server_metrics(load)
        return whole

    def check_reuse(self) -> bool:
        return self._submit(self._client.check_reuse()).result()

    def find_metrics(self) -> bool:
        """Whether the server has metrics, which only the first rank reads."""
        page = None if self._trial.rank else metrics_url(self._url, self._config)
        return bool(self._trial.gather(self._submit(self._monitor.find(page)).result())[0])

    def _offsets(self, load: Load) -> Sequence[float]:
        """When each of this rank's conversations begins, or in a closed loop each of its users."""
        rank, ranks = self._trial.rank, self._trial.world_size
        if not load.rate:
            return [load.ramp * user / load.concurrency for user in range(rank, load.concurrency, ranks)]
        seed = f"{self._config.seed} {self._trial.repeat}" + f" {load.batch}" * bool(load.batch)
        return self._prompts.offsets(load.requests or 1, load.rate, seed)[rank::ranks]

    def _server_metrics(self, load: Load) -> list[ServerMetric]:
        return self._submit(self._monitor.read(load.stage)).result() if load.stage else []

    def _submit(self, work: Coroutine[Any, Any, _Result]) -> Future[_Result]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _keep_open(self, opened: Future[None]) -> None:
        try:
            self._client = Client(self._url, self._config, self._start)
            self._monitor = Monitor(
                self._url, self._config, self._client.now, energy_counter(self._trial, self._config)
            )
        except Exception as error:
            return opened.set_exception(error)
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        opened.set_result(None)
        await self._closing.wait()
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await self._monitor.close()
        return await self._client.close()


def _prepared(payloads: Iterator[Payload], count: int | None) -> Iterator[Payload]:
    """As many as memory allows are made before the clock starts."""
    ready, size = [], 0
    for payload in islice(payloads, _PREPARED_IF_UNKNOWN if count is None else min(count, _MOST_PREPARED)):
        ready.append(payload)
        if (size := size + len(payload.body)) > _PREPARED_BYTES:
            break
    return chain(ready, payloads)


def _with_progress(rows: Iterator[Request | ServerMetric], name: str, total: int | None) -> Iterator[Row]:
    shown, done = time.monotonic(), 0
    for row in rows:
        yield row
        done += isinstance(row, Request)
        if done == total or time.monotonic() - shown > _PROGRESS_SECONDS:
            shown = time.monotonic()
            yield Stage(name, done, total and max(done, total))
