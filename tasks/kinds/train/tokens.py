"""The tokens of a packed folder, copied to flat files, so that any row is a slice and none need stay in memory."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchloom._core.documents import read_json
from benchloom._core.errors import InputError
from benchloom.tasks.models.batch import IGNORE, Array, TokenRow
from benchloom.tasks.packing.folder import FORMAT_VERSION

_COLUMNS = ["input_ids", "labels", "seq_lengths"]


def unpack(folder: Path, limit: int | None, flat: Path) -> None:
    """Write the first `limit` packs of `folder` into the folder `flat`."""
    stats = _stats(folder)
    highest_token = targets = packs = 0
    for group in _row_groups(folder):
        group = group.slice(0, limit and limit - packs)
        columns = {name: pc.list_flatten(group[name]).to_numpy() for name in _COLUMNS}
        columns["pack_sizes"] = pc.list_value_length(group["seq_lengths"]).to_numpy()
        for name, values in columns.items():
            with (flat / name).open("ab") as file:
                file.write(values.astype(np.int32, copy=False).data)
        highest_token = max(highest_token, int(columns["input_ids"].max(initial=0)))
        targets += int(np.count_nonzero(columns["labels"] != IGNORE))
        if (packs := packs + len(group)) == limit:
            break
    if not packs:
        raise InputError(f"There are no packs in {folder / 'data'}. Pack the data again.")
    (flat / "facts").write_text(json.dumps([highest_token, targets, _left_out_share(stats)]))


def _stats(folder: Path) -> dict[str, int]:
    stats = read_json(path := folder / "stats.json", "a pack's stats")
    if not isinstance(stats, dict) or not isinstance(version := stats.get("format_version", 1), int):
        raise InputError(f"{path} was not written by pack. Pack the data again.")
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} was packed in format {version}, by a newer Benchloom. Upgrade to read it.")
    return stats


def _left_out_share(stats: dict[str, int]) -> float | None:
    """The share of the data's tokens that packing dropped or cut, if it touched any sample."""
    if not (stats.get("samples_dropped") or stats.get("samples_cut")):
        return None
    return (stats["tokens_dropped"] + stats["tokens_cut"]) / stats["tokens_in"]


def _row_groups(folder: Path) -> Iterator[pa.Table]:
    path = folder
    try:
        for path in sorted(folder.glob("data/*.parquet")):
            with pq.ParquetFile(path) as shard:
                for index in range(shard.num_row_groups):
                    yield shard.read_row_group(index, _COLUMNS)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read: {error}. Pack the data again.") from None


class TokenFiles:
    """The files that `unpack` wrote, mapped into memory. The mapping stays valid after the files are deleted."""

    def __init__(self, flat: Path) -> None:
        self._input_ids, self._labels = (np.asarray(np.memmap(flat / name, np.int32, "r")) for name in _COLUMNS[:2])
        self.highest_token, self.targets, self.left_out_share = json.loads((flat / "facts").read_text())
        self.lengths = np.fromfile(flat / "seq_lengths", np.int32)
        self.pack_starts = _starts(np.fromfile(flat / "pack_sizes", np.int32))  # In samples, and the end of the last.
        self._sample_starts = _starts(self.lengths)

    def samples(self, first: int, stop: int) -> TokenRow:
        span = slice(self._sample_starts[first], self._sample_starts[stop])
        return TokenRow(self._input_ids[span], self._labels[span], self.lengths[first:stop].tolist())


def _starts(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
