"""Computes the fewest packs that any plan could need. All arithmetic is in integers, so nothing is rounded."""

import numpy as np

from benchloom.tasks.packing.planning.patterns import Histogram, Lengths, PackLimits

_MOST_PER_PACK = 32  # Past this many to a pack, counting samples says no more than counting tokens.


def lower_bound(counts: Histogram, limits: PackLimits) -> int:
    lengths, numbers = np.array(list(counts), np.int64), np.array(list(counts.values()), np.int64)
    bounds = [_martello_toth(lengths, numbers, limits.tokens), _by_count(lengths, numbers, limits)]
    for most in range(2, min(_MOST_PER_PACK, limits.samples)):
        long = lengths > limits.tokens // (most + 1)  # No pack has room for more than `most` of these.
        bounds.append(_by_count(lengths[long], numbers[long], PackLimits(limits.tokens, most)))
    return max(bounds)


def _martello_toth(lengths: Lengths, numbers: Lengths, capacity: int) -> int:
    """Compute Martello and Toth's L2.

    For any k up to half a pack, a sample of k tokens or more cannot use the room beside one above capacity - k.
    """
    tokens_below, samples_below = (np.append(0, np.cumsum(each)) for each in (lengths * numbers, numbers))
    k = np.append(0, lengths[lengths <= capacity // 2])
    first, alone = np.searchsorted(lengths, k), np.searchsorted(lengths, capacity - k, side="right")
    bounds = samples_below[-1] - samples_below[alone] - (tokens_below[first] - tokens_below[alone]) // capacity
    return int(max(bounds.max(), numbers[lengths > capacity // 2].sum()))


def _by_count(lengths: Lengths, numbers: Lengths, limits: PackLimits) -> int:
    """Compute a bound by counting samples.

    Only so many packs can hold `limits.samples` each, even of the shortest. The others hold at least one fewer.
    """
    capacity, most = limits
    samples, before = int(numbers.sum()), np.cumsum(numbers) - numbers
    full, too_many = 0, samples // most + 1
    while too_many - full > 1:
        packs = (full + too_many) // 2
        if np.clip(packs * most - before, 0, numbers) @ lengths <= packs * capacity:
            full = packs
        else:
            too_many = packs
    return full - (full * most - samples) // max(1, most - 1)
