"""Plans on the histogram of lengths, where the work does not grow with the number of samples."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Lengths = NDArray[np.int64]
Histogram = dict[int, int]  # The number of samples of each length, shortest first.


class PackLimits(NamedTuple):
    """What one pack holds at most."""

    tokens: int
    samples: int


class Pattern(NamedTuple):
    """`packs` packs, each with samples of these `lengths`."""

    lengths: list[int]
    packs: int


def histogram(lengths: Lengths) -> Histogram:
    values, counts = np.unique(lengths, return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def pack_count(patterns: list[Pattern]) -> int:
    return sum(pattern.packs for pattern in patterns)


def sameness(patterns: list[Pattern], counts: Histogram) -> float:
    """Return the share of the variance in log length that lies between packs: 1 if each pack holds one length only."""
    logs, weights = np.log(list(counts)), np.array(list(counts.values()))
    mean = float(np.average(logs, weights=weights))
    between = sum(
        packs * len(lengths) * (sum(map(math.log, lengths)) / len(lengths) - mean) ** 2 for lengths, packs in patterns
    )
    return between / float(weights @ (logs - mean) ** 2) if len(counts) > 1 else 0


def assign(patterns: list[Pattern], lengths: Lengths, rng: np.random.Generator) -> Lengths:
    """Return the pack of each sample. Samples of one length take that length's places at random."""
    narrow = np.min_scalar_type(int(lengths.max()))  # NumPy sorts 16 bits by radix.
    places = np.concatenate([np.tile(np.array(pattern.lengths, narrow), pattern.packs) for pattern in patterns])
    sizes = np.repeat([len(pattern.lengths) for pattern in patterns], [pattern.packs for pattern in patterns])
    pack_of_place = np.repeat(np.arange(len(sizes)), sizes)[np.argsort(places, kind="stable")]
    samples = rng.permutation(len(lengths))
    samples = samples[np.argsort(lengths.astype(narrow)[samples], kind="stable")]
    packs = np.empty_like(pack_of_place)
    packs[samples] = pack_of_place
    return packs


class Stock:
    """The samples that have no pack yet."""

    def __init__(self, counts: Histogram) -> None:
        self.counts, self.lengths = dict(counts), list(counts)

    def longest(self, at_most: int) -> int:
        """Return the longest length in stock that fits, or 0 if none does."""
        index = bisect_right(self.lengths, at_most)
        return self.lengths[index - 1] if index else 0

    def take(self, length: int, count: int = 1) -> None:
        if left := self.counts[length] - count:
            self.counts[length] = left
        else:
            del self.counts[length], self.lengths[bisect_left(self.lengths, length)]

    def repeat(self, pack: list[int], at_most: int) -> Pattern:
        """Repeat a pack whose samples are already taken, as often as the remaining samples allow."""
        needs = Counter(pack)
        if more := min(at_most - 1, *(self.counts.get(length, 0) // count for length, count in needs.items())):
            for length, count in needs.items():
                self.take(length, count * more)
        return Pattern(pack, 1 + more)
