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


class _Layout(NamedTuple):
    arrays: Mapping[str, Array]
    real: Array  # Marks the slots that are not padding.
    samples: list[list[Array]] | None  # The slots of each row's samples, if the inputs settle them.
    has_tokens: bool  # Whether they settle `real`.


def find_samples(inputs: Mapping[str, Any], shape: tuple[int, ...], pad_token: int | None) -> SampleCounts:
    """Count from the keywords of a forward pass, whose rows of tokens have this shape."""
    _, real, samples, has_tokens = _layout(inputs, shape, pad_token)
    return SampleCounts(None if samples is None else sum(map(len, samples)), int(real.sum()) if has_tokens else None)


def later_sample(inputs: Mapping[str, Any], pad_token: int | None) -> tuple[int, int, int] | None:
    """The row, start and end of the first sample that follows another in its row.

    Positions that fall back only part of the way mark a second answer to one prompt, which is meant to see the prompt.
    """
    shape = text_shape(inputs)
    if not shape or len(shape) != 2:
        return None
    arrays, _, samples, _ = _layout(inputs, shape, pad_token)
    for row, pieces in enumerate(samples or ()):
        for piece in pieces[1:]:
            if (positions := arrays.get("position_ids")) is not None:
                plain = np.broadcast_to(positions[0] if positions.ndim == 3 else positions, shape)[row]
                if plain[pieces[0][0]] < plain[piece[0]] <= plain[piece[0] - 1] and plain[piece[0]]:
                    break
            return row, int(piece[0]), int(piece[-1]) + 1
    return None


def text_shape(inputs: Mapping[str, Any]) -> tuple[int, ...] | None:
    if isinstance(tokens := inputs.get("input_ids"), Tensor):
        return tuple(tokens.shape)
    return tuple(vectors.shape[:-1]) if isinstance(vectors := inputs.get("inputs_embeds"), Tensor) else None


def _layout(inputs: Mapping[str, Any], shape: tuple[int, ...], pad_token: int | None) -> _Layout:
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
        return _Layout(arrays, real, None, not is_opaque)
    labels, tokens = arrays.get("shift_labels", arrays.get("labels")), arrays.get("input_ids")
    samples = []
    for row in range(shape[0]):
        pieces = _pieces(starts[row], real[row])
        for piece, token in () if tokens is None else _blank_ends(pieces, tokens[row]):
            if token == pad_token or (labels is not None and (labels[row, piece] == IGNORE).all()):
                real[row, piece] = False
            elif labels is None:
                return _Layout(arrays, real, None, False)
        samples.append([piece for piece in pieces if real[row, piece[0]]])
    return _Layout(arrays, real, samples, not is_opaque)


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
