"""Finds the samples in a batch of text, whose rows may be packs and may have padding."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from benchloom.tasks.models.batch import IGNORE, Array

_OFFSETS = ("cu_seq_lens_q", "cu_seqlens")
BOUNDARIES = (*_OFFSETS, "seq_idx", "position_ids")


class SampleCounts(NamedTuple):
    """None stands for a count that the inputs do not settle."""

    samples: int | None
    tokens: int | None


def find_samples(inputs: Mapping[str, Any], shape: tuple[int, ...], pad_token: int | None) -> SampleCounts:
    """Count from the keywords of a forward pass, whose rows of tokens have this shape."""
    arrays = {
        name: value.cpu().long().numpy()
        for name, value in inputs.items()
        if isinstance(value, Tensor) and (name in BOUNDARIES or value.shape == shape)
    }
    real = arrays.get("attention_mask", np.ones(shape)) != 0
    # A mask over pairs of tokens may hide both padding and packs.
    is_opaque = "attention_mask" in inputs and "attention_mask" not in arrays
    starts = None if is_opaque and arrays.keys().isdisjoint(BOUNDARIES) else _starts(arrays, real)
    if starts is None:
        return SampleCounts(None, None if is_opaque else int(real.sum()))
    labels, tokens = arrays.get("shift_labels", arrays.get("labels")), arrays.get("input_ids")
    samples = 0
    for row in range(shape[0]):
        pieces = _pieces(starts[row], real[row])
        for piece, token in () if tokens is None else _blank_ends(pieces, tokens[row]):
            if token == pad_token or (labels is not None and (labels[row, piece] == IGNORE).all()):
                real[row, piece] = False
            elif labels is None:
                return SampleCounts(None, None)
        samples += sum(bool(real[row, piece[0]]) for piece in pieces)
    return SampleCounts(samples, None if is_opaque else int(real.sum()))


def _starts(arrays: Mapping[str, Array], real: Array) -> Array | None:
    """Mark each slot at which some input says that a new sample starts. Return None if one does not fit the rows."""
    starts = np.zeros_like(real)
    for name, values in arrays.items():
        if name in _OFFSETS:  # They count either all slots, or those that the mask leaves.
            slots = np.arange(real.size) if values.max() == real.size else np.flatnonzero(real)
            if values.max() != len(slots):
                return None
            starts.flat[slots[values[values < len(slots)]]] = True
        elif name in ("attention_mask", "seq_idx", "position_ids"):
            if values.shape[-2:] not in (real.shape, (1, real.shape[1])) or values.ndim > 3:
                return None
            starts[:, 1:] |= _restarts(values) if name == "position_ids" else _renumbered(values)
    return starts


def _restarts(positions: Array) -> Array:
    """Multimodal models give a token 3 positions, which may fall within an image, or 4, of which the first is plain."""
    if positions.ndim == 3 and len(positions) != 4:
        return np.asarray((positions[..., 1:] == 0).all(axis=0))
    return np.diff(positions[0] if positions.ndim == 3 else positions) <= 0


def _renumbered(numbers: Array) -> Array:
    """Some collators number a pack's samples, as in 1 1 2 2 2 0. A hole in a mask of ones starts no sample."""
    return np.diff(np.maximum.accumulate(numbers, axis=-1)) > 0


def _pieces(starts: Array, real: Array) -> list[Array]:
    """Return the slots of each stretch of a row from one start to the next, without those that are masked."""
    slots = np.flatnonzero(real)
    return np.split(slots, np.flatnonzero(starts[slots[1:]]) + 1) if len(slots) else []


def _blank_ends(pieces: list[Array], tokens: Array) -> Iterator[tuple[Array, int]]:
    """Yield each piece at either end of a pack that only repeats one token, as padding does, with that token."""
    for inward in (pieces, pieces[::-1]) if len(pieces) > 1 else ():
        token = int(tokens[inward[0][0]])
        for piece in inward:
            if (tokens[piece] != token).any():
                break
            yield piece, token
