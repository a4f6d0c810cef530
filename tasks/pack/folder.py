"""The packed folder: Parquet shards in `data/`, and `stats.json`, which is written last."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchloom.tasks.pack.labels import Tokens

FORMAT_VERSION = 1
_TOKENS_PER_SHARD = 2**24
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


def save_packs(folder: Path, packs: Sequence[list[int]], samples: Sequence[Tokens], stats: Mapping[str, float]) -> None:
    (folder / "data").mkdir(parents=True)
    per_shard = max(1, _TOKENS_PER_SHARD // int(stats["max_length"]))
    for shard, first in enumerate(range(0, len(packs), per_shard)):
        rows = [_row(pack, samples) for pack in packs[first : first + per_shard]]
        pq.write_table(pa.Table.from_pylist(rows, _SCHEMA), folder / "data" / f"train-{shard:05d}.parquet")
    (folder / "stats.json").write_text(json.dumps({"format_version": FORMAT_VERSION, **stats}, indent=2) + "\n")


def _row(pack: list[int], samples: Sequence[Tokens]) -> dict[str, object]:
    lengths = [len(samples[index].input_ids) for index in pack]
    return {
        "input_ids": np.concatenate([samples[index].input_ids for index in pack]),
        "labels": np.concatenate([samples[index].labels for index in pack]),
        "position_ids": np.concatenate([np.arange(length, dtype=np.int32) for length in lengths]),
        "seq_lengths": lengths,
        "sample_ids": pack,
    }
