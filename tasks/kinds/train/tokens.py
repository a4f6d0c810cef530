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
from benchloom.tasks.kinds.train.split import Pool
from benchloom.tasks.models.batch import IGNORE, Array, TokenRow
from benchloom.tasks.packing.folder import FORMAT_VERSION

_COLUMNS = ["input_ids", "labels", "seq_lengths"]


def unpack(folder: Path, limit: int | None, flat: Path) -> None:
    """Write the first `limit` packs of `folder` into the folder `flat`."""
    stats = _stats(folder)
    highest_token = targets = packs = 0
    for group in _row_groups(folder, _COLUMNS):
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


def unpacked(flat: Path, folder: Path) -> Pool:
    """The samples that `unpack` copied from `folder`. If that does not name their rows, their order stands in."""
    lengths = np.fromfile(flat / "seq_lengths", np.int32)
    ids = [pc.list_flatten(group[0]).to_numpy() for group in _row_groups(folder, ["sample_ids"]) if group.num_columns]
    rows = np.concatenate(ids)[: len(lengths)] if ids else np.arange(len(lengths))
    return Pool(_mapped(flat / "input_ids"), _mapped(flat / "labels"), lengths, rows)


def set_aside(flat: Path, held_out: dict[int, TokenRow], copies: list[int]) -> None:
    """Store the held-out samples by their rows, and the numbers of the unpacked samples to leave out."""
    samples = [(row, sample.input_ids.tolist(), sample.labels.tolist()) for row, sample in held_out.items()]
    (flat / "held_out").write_text(json.dumps([samples, copies]))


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


def _row_groups(folder: Path, columns: list[str]) -> Iterator[pa.Table]:
    path = folder
    try:
        for path in sorted(folder.glob("data/*.parquet")):
            with pq.ParquetFile(path) as shard:
                for index in range(shard.num_row_groups):
                    yield shard.read_row_group(index, columns)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read: {error}. Pack the data again.") from None


class TokenFiles:
    """The files that `unpack` wrote, mapped into memory. The mapping stays valid after the files are deleted.

    Samples that were set aside are in `held_out`, and in no pack.
    """

    def __init__(self, flat: Path) -> None:
        self._input_ids, self._labels = _mapped(flat / "input_ids"), _mapped(flat / "labels")
        self.highest_token, self.targets, self.left_out_share = json.loads((flat / "facts").read_text())
        self.lengths = np.fromfile(flat / "seq_lengths", np.int32)
        self.pack_starts = _starts(np.fromfile(flat / "pack_sizes", np.int32))  # In samples, and the end of the last.
        self._sample_starts = _starts(self.lengths)[:-1]
        self.held_out: list[TokenRow] = []
        self.held_out_rows: list[int] = []
        if (flat / "held_out").exists():
            self._hold_out(*json.loads((flat / "held_out").read_text()))

    def samples(self, first: int, stop: int) -> TokenRow:
        starts, lengths = self._sample_starts[first:stop], self.lengths[first:stop].tolist()
        places: slice | Array = slice(starts[0], starts[-1] + lengths[-1])
        if starts[-1] - starts[0] > sum(lengths[:-1]):  # A held-out sample lay between them.
            places = np.concatenate([start + np.arange(length) for start, length in zip(starts, lengths, strict=True)])
        return TokenRow(self._input_ids[places], self._labels[places], lengths)

    def _hold_out(self, samples: list[tuple[int, list[int], list[int]]], copies: list[int]) -> None:
        for row, input_ids, labels in samples:
            self.held_out.append(TokenRow(np.array(input_ids, np.int32), np.array(labels, np.int32), [len(labels)]))
            self.held_out_rows.append(row)
            self.highest_token = max(self.highest_token, *input_ids)
        self.targets -= sum(int(np.count_nonzero(self.samples(n, n + 1).labels != IGNORE)) for n in copies)
        self.pack_starts = np.unique(self.pack_starts - np.searchsorted(copies, self.pack_starts))
        self.lengths, self._sample_starts = np.delete(self.lengths, copies), np.delete(self._sample_starts, copies)


def _mapped(path: Path) -> Array:
    return np.asarray(np.memmap(path, np.int32, "r"))


def _starts(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
