"""Finds packs in a Trainer's data set, for when its batches no longer say where their samples start."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import torch

from benchloom._callback.probes import Place
from benchloom._callback.samples import BOUNDARIES

_ROWS_SEARCHED = 100


def hidden_pack(loader: Any, inputs: Mapping[str, Any]) -> tuple[dict[str, Any], Place] | None:
    """Collate one of the data set's packs, and return it with its second sample, if it is still one row.

    `inputs` are those of a real pass. The Trainer drops the columns that a model does not take, as may a collator.
    """
    if "input_ids" not in inputs or not inputs.keys().isdisjoint(BOUNDARIES):
        return None
    dataset: Any = getattr(loader, "dataset", None)
    rows = _stored_rows(dataset)
    if not (row := next((row for row in rows if len(row.get("seq_lengths") or ()) > 1), None)):
        return None
    with torch.random.fork_rng([]):
        batch = dict(loader.collate_fn([{name: row[name] for name in dataset.column_names if name in row}]))
    if torch.as_tensor(batch["input_ids"]).tolist() != [row["input_ids"]]:
        return None
    device, (first, second, *_) = inputs["input_ids"].device, row["seq_lengths"]
    moved = {name: each.to(device) if torch.is_tensor(each) else each for name, each in batch.items()}
    switches = {name: each for name, each in inputs.items() if isinstance(each, bool)}
    return switches | moved, Place(0, first, first + second)


def _stored_rows(dataset: Any) -> list[dict[str, Any]]:
    """The first rows of a `datasets.Dataset`. Its file still has the columns that were removed from it."""
    if not hasattr(dataset, "cache_files") or dataset.format["type"] == "custom":
        return []
    table = dataset.data
    if "seq_lengths" not in table.column_names and dataset.cache_files:
        try:
            table = pa.ipc.open_stream(pa.memory_map(dataset.cache_files[0]["filename"])).read_next_batch()
        except (OSError, pa.ArrowException, StopIteration):
            return []
    has_packs = {"input_ids", "seq_lengths"} <= set(table.column_names)
    return list(table.slice(0, _ROWS_SEARCHED).to_pylist()) if has_packs else []
