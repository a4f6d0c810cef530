"""Turns a packed folder into an endless, seeded stream of batches."""

import glob
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow.compute as pc
import torch

from benchloom._errors import InputError
from benchloom.tasks.pack.folder import FORMAT_VERSION
from benchloom.tasks.pack.labels import IGNORE


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, torch.Tensor]
    samples: int
    tokens: int
    padded_tokens: int
    target_tokens: int


class Packs:
    """The first `limit` packs of a folder, memory-mapped from `cache`."""

    def __init__(self, folder: Path, cache: str, limit: int | None = None) -> None:
        if (version := json.loads((folder / "stats.json").read_text()).get("format_version", 1)) > FORMAT_VERSION:
            raise InputError(f"{folder} was packed in format {version}, by a newer Benchloom. Upgrade to read it.")
        datasets.disable_progress_bars()
        # Unlike load_dataset, from_parquet reports no download to the hub.
        shards = datasets.Dataset.from_parquet(f"{glob.escape(str(folder))}/data/*.parquet", cache_dir=cache)
        table = shards.data.table.slice(0, limit)
        self._table = table
        self._lengths: list[list[int]] = table["seq_lengths"].to_pylist()
        self.longest_sample = max(map(max, self._lengths))
        self.highest_token: int = pc.max(pc.list_flatten(table["input_ids"])).as_py()

    def batches(self, *, packed: bool, batch_size: int, seed: int, rank: int, world_size: int) -> Iterator[Batch]:
        """A row is a pack if `packed`, else a sample. Each step's rows are dealt out, so all batches are full."""
        spans = self._pack_spans() if packed else self._sample_spans()
        order = _epochs(len(spans), seed)
        while True:
            step = list(islice(order, batch_size * world_size))
            yield collate([self._row(*spans[index]) for index in step[rank::world_size]], packed=packed)

    def _pack_spans(self) -> list[tuple[int, int, int]]:
        return [(pack, 0, sum(lengths)) for pack, lengths in enumerate(self._lengths)]

    def _sample_spans(self) -> list[tuple[int, int, int]]:
        return [
            (pack, end - length, end)
            for pack, lengths in enumerate(self._lengths)
            for length, end in zip(lengths, np.cumsum(lengths).tolist(), strict=True)
        ]

    def _row(self, pack: int, start: int, end: int) -> dict[str, Any]:
        names = ("input_ids", "labels", "position_ids")
        return {name: self._table[name][pack].values.to_numpy()[start:end] for name in names}


def _epochs(rows: int, seed: int) -> Iterator[int]:
    generator = np.random.default_rng(seed)
    while True:
        yield from generator.permutation(rows).tolist()


def collate(rows: list[dict[str, Any]], *, packed: bool) -> Batch:
    """Pad to the longest row. Padding is known by length, never by id, which the end of a text may share."""
    lengths = np.array([len(row["input_ids"]) for row in rows])
    positions = np.arange(lengths.max())
    real = positions < lengths[:, None]
    arrays = {
        "input_ids": np.zeros(real.shape, np.int64),
        "labels": np.full(real.shape, IGNORE, np.int64),
        "position_ids": np.zeros(real.shape, np.int64),  # Each slot of padding is a sample that nothing attends to.
    }
    for name, array in arrays.items():
        array[real] = np.concatenate([row[name] for row in rows])
    samples = int((arrays["position_ids"][real] == 0).sum())
    if not packed:  # Packs get no mask: with one, restarted positions no longer keep samples apart.
        del arrays["position_ids"]
        arrays["attention_mask"] = real.astype(np.int64)
    return Batch(
        inputs={name: torch.from_numpy(array) for name, array in arrays.items()},
        samples=samples,
        tokens=int(lengths.sum()),
        padded_tokens=real.size,
        target_tokens=int((arrays["labels"][:, 1:] != IGNORE).sum()),
    )
