"""`PackCollator`, and its check of the model that gets its batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DataParallel, DistributedDataParallel

from benchloom._callback.next_model import NextModel
from benchloom._callback.probes import (
    Place,
    distance,
    hidden_states,
    in_eval_mode,
    inner_model,
    is_half,
    sees_neighbours,
)
from benchloom._core.errors import InputError
from benchloom.tasks.models.batch import IGNORE, Array, TokenRow, pad

_NEIGHBOUR, _SAMPLE = [3, 4, 5, 6, 7, 8], [11, 12, 13, 14]
# At another place in a row, the sums run in another order, and in half precision a deep model magnifies that.
_MOVED, _HALF_MOVED = 2e-3, 0.1
_UNPACK = "Use PackCollator(unpack=True), which gives each sample a row of its own."


class PackCollator:
    """A `data_collator` for packed rows, with which a causal language model has the loss of the samples alone.

    A row has `input_ids`, `labels`, and `seq_lengths` or `position_ids`. The first batch that a model gets raises
    `ValueError` if that model cannot keep packed samples apart. With `unpack`, each sample gets a padded row of its
    own, which suits every model.
    """

    def __init__(self, *, unpack: bool = False) -> None:
        self._unpack = unpack
        if not unpack:
            _NEXT_MODEL.expect()  # The batches may be made in other processes, which never see the model.

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        packs = [_pack(row) for row in rows]
        if self._unpack:
            return _sample_batch(packs)
        _NEXT_MODEL.expect()
        return _pack_batch(packs)


def _pack(row: Mapping[str, Any]) -> TokenRow:
    tokens = np.asarray(row["input_ids"], np.int64)
    labels, lengths = np.array(row.get("labels", tokens), np.int64), _lengths(row)
    if not len(tokens) == len(labels) == lengths.sum() or not len(lengths) or lengths.min() < 1:
        raise InputError(
            f"A row has {len(tokens)} input_ids and {len(labels)} labels, but its samples have the lengths "
            f"{lengths.tolist()}. Give the rows as they were packed, without cutting or padding them."
        )
    labels[lengths.cumsum() - lengths] = IGNORE  # The end of one sample does not predict the start of the next.
    return TokenRow(tokens, labels, lengths.tolist())


def _lengths(row: Mapping[str, Any]) -> Array:
    if "seq_lengths" in row:
        return np.asarray(row["seq_lengths"], np.int64)
    if "position_ids" in row:
        positions = np.asarray(row["position_ids"])
        return np.diff([*np.flatnonzero(positions == 0), len(positions)])
    raise InputError(
        "A row has neither seq_lengths nor position_ids, so its samples cannot be told apart. The Trainer removes "
        "both if the model takes no position_ids. For such a model, set remove_unused_columns=False and use "
        "PackCollator(unpack=True)."
    )


def _pack_batch(packs: Sequence[TokenRow]) -> dict[str, Any]:
    """A row for each pack, whose padding is a further sample with no labels.

    transformers finds the samples by their positions only if there is no attention mask and no cache. Flash attention
    needs their offsets instead, and convolutions their numbers.
    """
    width = max(len(pack.input_ids) for pack in packs)
    lengths = np.array([length for pack in packs for length in (*pack.lengths, width - len(pack.input_ids)) if length])
    offsets = torch.tensor([0, *lengths.cumsum()], dtype=torch.int32)
    numbers = torch.arange(len(lengths), dtype=torch.int32).repeat_interleave(offsets.diff())
    return {
        "input_ids": pad([pack.input_ids for pack in packs], 0),
        "labels": pad([pack.labels for pack in packs], IGNORE),
        "position_ids": (torch.arange(len(numbers)) - offsets[numbers]).view(-1, width),
        "seq_idx": numbers.view(-1, width),
        **dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), offsets),
        **dict.fromkeys(("max_length_q", "max_length_k"), int(lengths.max())),
        "use_cache": False,
    }


def _sample_batch(packs: Sequence[TokenRow]) -> dict[str, Any]:
    tokens, labels = (
        [sample for pack in packs for sample in np.split(getattr(pack, name), np.cumsum(pack.lengths)[:-1])]
        for name in ("input_ids", "labels")
    )
    mask = pad([np.ones_like(sample) for sample in tokens], 0)
    return {"input_ids": pad(tokens, 0), "labels": pad(labels, IGNORE), "attention_mask": mask}


def _is_pack_batch(inputs: Mapping[str, Any]) -> bool:
    return {"input_ids", "seq_idx", "cu_seq_lens_q", "use_cache"} <= inputs.keys()


def _check(wrapped: nn.Module, inputs: Mapping[str, Any]) -> None:
    """Refuse a model in which a packed sample differs from the same sample alone. Every rank makes the same passes."""
    model = getattr(wrapped, "_orig_mod", wrapped)
    is_split = isinstance(model, DataParallel)
    model = model.module if isinstance(model, DataParallel | DistributedDataParallel) else model
    if not (inner := inner_model(model)) or inner.config.is_encoder_decoder:
        raise InputError(f"Packs are for a causal language model of transformers, which {type(model).__name__} is not.")
    is_split |= int(inputs["cu_seq_lens_q"][-1]) != inputs["input_ids"].numel()
    if is_split and "flash" in inner.config._attn_implementation:
        raise InputError(
            "The Trainer has split the batch, which spoils the offsets that flash attention needs. For several GPUs, "
            'use torchrun. For a streamed data set, set accelerator_config={"dispatch_batches": False}.'
        )

    def batch(*samples: list[int]) -> dict[str, Any]:
        tokens = np.concatenate(samples) % inner.config.get_text_config().vocab_size
        made = _pack_batch([TokenRow(tokens, tokens, list(map(len, samples)))] * rows)
        return {name: each.to(device) if torch.is_tensor(each) else each for name, each in made.items()}

    rows, device = min(2, len(inputs["input_ids"])), inputs["input_ids"].device
    pack, place = batch(_NEIGHBOUR, _SAMPLE), Place(rows - 1, len(_NEIGHBOUR), len(_NEIGHBOUR + _SAMPLE))
    with in_eval_mode(model.modules()):
        sees = sees_neighbours(model, pack, place)
        alone = hidden_states(model, batch(_SAMPLE), Place(0, 0, len(_SAMPLE)))
        moved = distance(alone, hidden_states(model, pack, place)) > (_HALF_MOVED if is_half(model) else _MOVED)
    if sees or moved:
        what = "each other" if sees else "their place in the pack"
        raise InputError(f"In {type(inner).__name__}, packed samples see {what}, so the loss is wrong. {_UNPACK}")


_NEXT_MODEL = NextModel(_is_pack_batch, _check)
