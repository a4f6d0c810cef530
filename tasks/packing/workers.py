"""Tokenizes chunks in this process, in forked processes or, in a campaign, as Ray tasks on the trial's node."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from benchloom.tasks.data.rows import Chunk, DataRow
from benchloom.tasks.packing.shards import Shard, Tokenizer
from benchloom.tasks.processes.ray_driver import is_invited, options_for_this_node

Tokenize = Callable[[Iterable[Chunk]], Iterator[tuple[Chunk, Shard]]]

_WORKER_ENVIRONMENT = {"TOKENIZERS_PARALLELISM": "false"}  # One thread per worker.
_forked: Tokenizer


@contextmanager
def workers(tokenizer: Tokenizer, count: int) -> Iterator[Tokenize]:
    """Yield, once the workers are up, a function that gives each chunk with its shard, in order."""
    if count <= 1:
        yield lambda chunks: ((chunk, tokenizer(chunk.rows)) for chunk in chunks)
    elif is_invited():
        submit = _ray_tasks(tokenizer, count)
        yield lambda chunks: _in_order(submit, chunks, ahead=count)  # Ray starts a process for each task in flight.
    else:
        # A forked worker has the tokenizer at once. Any other would spend seconds importing transformers.
        pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start_forked, (tokenizer,))
        try:
            pool.submit(int).result()
            yield lambda chunks: _in_order(lambda rows: pool.submit(_tokenize_forked, rows), chunks, ahead=2 * count)
        finally:
            pool.shutdown(cancel_futures=True)


def _in_order(
    submit: Callable[[Sequence[DataRow]], Future[Shard]], chunks: Iterable[Chunk], ahead: int
) -> Iterator[tuple[Chunk, Shard]]:
    pending: deque[tuple[Chunk, Future[Shard]]] = deque()
    for chunk in chunks:
        if len(pending) == ahead:
            oldest, future = pending.popleft()
            yield oldest, future.result()
        pending.append((chunk, submit(chunk.rows)))
    yield from ((chunk, future.result()) for chunk, future in pending)


def _start_forked(tokenizer: Tokenizer) -> None:
    global _forked
    _forked = tokenizer
    gc.freeze()  # Or each full collection would walk, and so copy, all that the parent has imported.
    os.environ.update(_WORKER_ENVIRONMENT)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and ends the pool.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with, args=[multiprocessing.parent_process()], daemon=True).start()


def _exit_with(parent: Any) -> None:
    parent.join()
    os._exit(1)


def _tokenize_forked(rows: Sequence[DataRow]) -> Shard:
    return _forked(rows)


def _ray_tasks(tokenizer: Tokenizer, count: int) -> Callable[[Sequence[DataRow]], Future[Shard]]:
    import ray

    task: Any = ray.remote(_tokenize_remotely)
    task = task.options(name="tokenize", max_retries=0, **options_for_this_node(**_WORKER_ENVIRONMENT))
    stored = [ray.put(tokenizer)]  # In a list, Ray hands on the reference, and each worker loads it only once.
    ray.get([task.remote(stored, None) for _ in range(count)])
    return lambda rows: task.remote(stored, rows).future()


def _tokenize_remotely(stored: list[Any], rows: Sequence[DataRow] | None) -> Shard | None:
    tokenizer = _loaded(stored[0])
    return tokenizer(rows) if rows else None


@lru_cache(maxsize=1)
def _loaded(reference: Any) -> Tokenizer:
    import ray

    tokenizer: Tokenizer = ray.get(reference)
    return tokenizer
