"""Checks the lengths, runs a strategy, and gives each sample a pack."""

from collections.abc import Iterator
from numbers import Integral
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from benchloom._core.errors import InputError, suggestion
from benchloom.tasks.packing.config import Strategy
from benchloom.tasks.packing.planning import exact
from benchloom.tasks.packing.planning.bound import lower_bound
from benchloom.tasks.packing.planning.fits import best_fit, greedy
from benchloom.tasks.packing.planning.patterns import (
    Histogram,
    Lengths,
    PackLimits,
    Pattern,
    assign,
    histogram,
    pack_count,
    sameness,
)

_WELL_MIXED = 0.25


def plan_packs(
    lengths: ArrayLike,
    max_length: int,
    *,
    strategy: Strategy = "optimal",
    window: int | None = None,
    max_samples_per_pack: int | None = None,
    seed: int = 0,
) -> Lengths:
    """Return the pack of each sample. Packs are numbered from 0 with no gaps, in an order that `seed` shuffles.

    `greedy` and `best-fit` plan each `window` samples apart, or else the whole set, as `optimal` always does.
    A length below 1 or above `max_length` is a ValueError.
    """
    _check_options(strategy, max_length=max_length, window=window, max_samples_per_pack=max_samples_per_pack)
    lengths = _checked(lengths, max_length)
    if not len(lengths):
        return lengths
    limits, rng = PackLimits(int(max_length), int(max_samples_per_pack or len(lengths))), np.random.default_rng(seed)
    if strategy == "optimal":
        packs = _optimal(lengths, limits, rng)
    else:
        packs = _in_windows(lengths, limits, rng, strategy, window or len(lengths))
    return rng.permutation(int(packs.max()) + 1)[packs]


def _optimal(lengths: Lengths, limits: PackLimits, rng: np.random.Generator) -> Lengths:
    """Among the plans with the fewest packs, take the one that mixes lengths best."""
    counts = histogram(lengths)
    bound = lower_bound(counts, limits)
    best: tuple[int, float, list[Pattern]] = len(lengths) + 1, 0, []
    for patterns in _candidates(counts, limits, rng):
        best = min(best, (pack_count(patterns), sameness(patterns, counts), patterns))
        if best[0] == bound and best[1] <= _WELL_MIXED:
            break
    if best[0] > bound and len(sizes := greedy(lengths, limits)) < best[0]:  # The rows may come in a lucky order.
        return _numbered(sizes)
    return assign(best[2], lengths, rng)


def _candidates(counts: Histogram, limits: PackLimits, rng: np.random.Generator) -> Iterator[list[Pattern]]:
    """Yield each planner's plan, starting with the planners that mix lengths best."""
    for margin, lead in ((0.5, True), (2, True), (2, False), (1, False)):
        yield exact.mixed(counts, limits, rng, margin, lead)
    yield exact.shortest_first(counts, limits)
    yield best_fit(counts, limits)
    if limits.samples < min(sum(counts.values()), limits.tokens // min(counts)):
        yield exact.evenly(counts, limits)


def _in_windows(
    lengths: Lengths, limits: PackLimits, rng: np.random.Generator, strategy: Strategy, window: int
) -> Lengths:
    packs, used = np.empty_like(lengths), 0
    for first in range(0, len(lengths), window):
        part = lengths[first : first + window]
        if strategy == "greedy":
            own = _numbered(greedy(part, limits))
        else:
            own = assign(best_fit(histogram(part), limits), part, rng)
        packs[first : first + window] = used + own
        used += int(own.max()) + 1
    return packs


def _numbered(sizes: Lengths) -> Lengths:
    return np.repeat(np.arange(len(sizes)), sizes)


def _check_options(strategy: str, **counts: int | None) -> None:
    if strategy not in (known := get_args(Strategy)):
        raise InputError(f"Unknown strategy {strategy!r}. {suggestion(str(strategy), known)}")
    for name, value in counts.items():
        if (value is not None or name == "max_length") and not (isinstance(value, Integral) and 0 < int(value) < 2**32):
            raise InputError(f"{name} must be a whole number from 1 and below 2**32, not {value!r}.")


def _checked(given: ArrayLike, max_length: int) -> Lengths:
    lengths = np.asarray(given)
    if lengths.ndim != 1 or (len(lengths) and lengths.dtype.kind not in "iu"):
        raise InputError(f"lengths must be a sequence of integers, not {lengths.dtype} in the shape {lengths.shape}.")
    if len(wrong := np.flatnonzero((lengths < 1) | (lengths > max_length))):
        raise InputError(
            f"Sample {wrong[0]} has length {lengths[wrong[0]]}, which is not from 1 to max_length {max_length}. "
            "Drop or cut such samples first."
        )
    return lengths.astype(np.int64, copy=False)
