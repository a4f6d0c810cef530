"""The first stage turns the user's data into a store of tokens, or finds that store in the cache."""

import secrets
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from transformers import AutoTokenizer

from benchloom._core.cache import Cache, draft_of, hold, publish
from benchloom._core.errors import InputError, writing_to
from benchloom._core.paths import disk_of
from benchloom._core.rows import Details, Flag, Iteration, Row, Stage
from benchloom.tasks.data.reader import Reader
from benchloom.tasks.packing import cache
from benchloom.tasks.packing.config import COLUMNS, Pack
from benchloom.tasks.packing.shards import Tokenizer
from benchloom.tasks.packing.store import Store, writing
from benchloom.tasks.packing.workers import workers

Now = Callable[[], float]


def open_reader(config: Pack) -> Reader:
    return Reader(config.data, [*COLUMNS, *config.columns.values()])


def tokenized(config: Pack, scratch: Path, now: Now) -> Generator[Row, None, Store]:
    reader, tokenizer = open_reader(config), _load_tokenizer(config)
    entry = None
    if config.cache:
        start = now()
        entry = cache.entry_for([reader.digest(), tokenizer.digest(), config.limit, config.skip_broken_rows])
        store = cache.load(entry)
        yield Iteration(now() - start, series="cache")
        if store:
            yield Flag("cached-tokens")
            return store
    with _cached(entry) if entry else _uncached(scratch) as folder:
        return (yield from _tokenize(reader, tokenizer, config, folder, now))


def _tokenize(
    reader: Reader, tokenizer: Tokenizer, config: Pack, folder: Path, now: Now
) -> Generator[Row, None, Store]:
    """Tokenize the data into `folder`. The time includes reading and storing, but not starting the workers."""
    start, samples, chunks = now(), 0, reader.chunks(config.limit)
    first = list(islice(chunks, config.workers or config.threads or 1))
    count = 1 if not first or tokenizer.is_copied(first[0].rows) else len(first)
    seconds = now() - start
    with workers(tokenizer, count) as tokenize:
        start = now()
        with writing(folder) as writer:
            for chunk, shard in tokenize(chain(first, chunks)):
                if shard.notes.broken and not config.skip_broken_rows:
                    raise InputError(f"{shard.notes.faults[0]} To leave such rows out, set skip_broken_rows.")
                writer.append(shard)
                samples += len(chunk.rows)
                expected = round(samples / chunk.share)
                yield Stage("tokenize", samples, min(expected, config.limit or expected))
        seconds += now() - start
    store = Store(folder)
    yield Stage("tokenize", samples, samples)
    yield Iteration(seconds, series="tokenize", samples=samples, tokens=store.tokens)
    yield Details({"workers": count})
    return store


def _load_tokenizer(config: Pack) -> Tokenizer:
    try:
        loaded = AutoTokenizer.from_pretrained(config.tokenizer)
    except (OSError, ValueError) as error:
        raise InputError(f"The tokenizer {config.tokenizer} did not load: {error}") from None
    return Tokenizer(loaded, config.chat_template, config.columns)


@contextmanager
def _cached(entry: Path) -> Iterator[Path]:
    """Yield a folder that becomes the entry if the block succeeds."""
    draft = draft_of(entry, secrets.token_hex(8))
    try:
        lock = hold(draft)
    except OSError as error:
        raise InputError(f"Tokens cannot be stored in {entry.parent}: {error.strerror}. Set BENCHLOOM_CACHE.") from None
    try:
        with lock, writing_to(entry.parent, "Free some space, or move the cache with BENCHLOOM_CACHE"):
            yield draft
            publish(draft, entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    Cache().make_room()


@contextmanager
def _uncached(scratch: Path) -> Iterator[Path]:
    with writing_to(disk_of(scratch)):
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
