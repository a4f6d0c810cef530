"""Writes the packed folder: first the Parquet shards in `data/`, then a README, and last `stats.json`."""

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchloom._core.pack_readme import README, README_TEXT
from benchloom.tasks.packing.labels import IGNORE
from benchloom.tasks.packing.planning.patterns import Lengths
from benchloom.tasks.packing.selection import Selection
from benchloom.tasks.packing.store import Store

FORMAT_VERSION = 1
_TOKENS_PER_SHARD = 2**23
_TOKENS_PER_ROW_GROUP = 2**19
_MOST_THREADS = 16
# Token ids barely compress, and a dictionary or statistics of them only cost time.
_ENCODING = {
    "compression": {"labels.list.element": "snappy", "position_ids.list.element": "snappy"},
    "use_dictionary": False,
    "write_statistics": False,
    "write_batch_size": 2**16,
}
_SCHEMA = pa.schema(
    {
        "input_ids": pa.list_(pa.int32()),
        "labels": pa.list_(pa.int32()),
        "position_ids": pa.list_(pa.int32()),
        "seq_lengths": pa.list_(pa.int32()),
        "sample_ids": pa.list_(pa.int64()),
    }
)
pa.array([])  # Arrow imports pandas for its first array. That must not count as time spent saving.


class Packs:
    """A plan, with the tokens to fill it. Within a pack, samples keep the input's order."""

    def __init__(self, store: Store, selection: Selection, pack_of: Lengths) -> None:
        order = np.argsort(pack_of, kind="stable")
        self._store, self._samples, self._lengths = store, selection.samples[order], selection.lengths[order]
        self._firsts = np.append(0, np.cumsum(np.bincount(pack_of)))

    def __len__(self) -> int:
        return len(self._firsts) - 1

    def table(self, packs: range) -> Any:
        firsts = self._firsts[packs.start : packs.stop + 1]
        samples, lengths = self._samples[firsts[0] : firsts[-1]], self._lengths[firsts[0] : firsts[-1]]
        offsets, starts = np.append(0, np.cumsum(lengths)), self._store.starts[samples]
        input_ids, labels = (_slices(each, starts, lengths) for each in (self._store.input_ids, self._store.labels))
        labels[offsets[:-1]] = IGNORE  # Or the end of one sample would be trained to predict the start of the next.
        positions = _slices(np.arange(lengths.max(), dtype=np.int32), np.zeros_like(starts), lengths)
        by_sample = firsts - firsts[0]
        columns = [_lists(offsets[by_sample], each) for each in (input_ids, labels, positions)]
        return pa.table(
            [*columns, _lists(by_sample, lengths.astype(np.int32)), _lists(by_sample, samples)], _SCHEMA.names
        )


def save_packs(folder: Path, packs: Packs, max_length: int, threads: int) -> Iterator[int]:
    """Write the shards, and after each one yield the number of packs saved so far."""
    (folder / "data").mkdir(parents=True)
    shards = _split(range(len(packs)), _TOKENS_PER_SHARD // max_length)

    def save(number: int) -> int:
        path = folder / "data" / f"train-{number:05d}.parquet"
        with pq.ParquetWriter(path, _SCHEMA, **_ENCODING) as writer:
            for group in _split(shards[number], _TOKENS_PER_ROW_GROUP // max_length):
                writer.write_table(packs.table(group))
        return shards[number].stop

    with ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool:
        saved = pool.map(save, range(len(shards)))
        try:
            yield from saved
        finally:
            pool.shutdown(cancel_futures=True)


def save_readme(folder: Path) -> None:
    (folder / README).write_text(README_TEXT)


def save_stats(folder: Path, stats: Mapping[str, object]) -> None:
    (folder / "stats.json").write_text(json.dumps({"format_version": FORMAT_VERSION, **stats}, indent=2) + "\n")


def _split(packs: range, size: int) -> list[range]:
    size = max(1, size)
    return [packs[first : first + size] for first in range(0, len(packs), size)]


def _slices(values: Any, starts: Lengths, lengths: Lengths) -> Any:
    return np.concatenate(
        [values[start:end] for start, end in zip(starts.tolist(), (starts + lengths).tolist(), strict=True)]
    )


def _lists(offsets: Lengths, values: Any) -> Any:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values)
