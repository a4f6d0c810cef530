"""Planners that fill one pack to the last token, and repeat its pattern while the samples last."""

from bisect import bisect_right
from collections.abc import Callable, Iterator

import numpy as np

from benchloom.tasks.packing.planning.patterns import Histogram, PackLimits, Pattern, Stock

_PAIRS_TRIED = 256
_SUBSET_OF = 64
_SUBSET_BITS = 2**18
_DRAWS = 2**14
_MIXED_PATTERNS = 2_000


class _Pack:
    """The pack being filled."""

    def __init__(self, stock: Stock, limits: PackLimits) -> None:
        self.stock, self.lengths = stock, list[int]()
        self.room, self.slots = limits

    def add(self, *lengths: int) -> None:
        for length in lengths:
            self.stock.take(length)
            self.lengths.append(length)
            self.room -= length
            self.slots -= 1

    def is_open(self) -> bool:
        return bool(self.slots and self.stock.lengths and self.stock.lengths[0] <= self.room)

    def close(self) -> None:
        """Fill the room as nearly as can be: with one sample, a pair, or the best subset of a few."""
        while self.is_open():
            longest = self.stock.longest(self.room)
            self.add(*([longest] if longest == self.room else self._pair() or self._subset(longest) or [longest]))

    def _pair(self) -> list[int]:
        """Find the most even pair that fills the room. An even pair spares the short samples for other packs."""
        lengths, counts, room = self.stock.lengths, self.stock.counts, self.room
        if self.slots < 2 or room > 2 * lengths[-1]:
            return []
        middle = bisect_right(lengths, room // 2)
        for short in reversed(lengths[max(0, middle - _PAIRS_TRIED) : middle]):
            if counts.get(room - short, 0) > (2 * short == room):
                return [short, room - short]
        return []

    def _subset(self, longest: int) -> list[int]:
        lengths, room = self.stock.lengths, self.room
        if room > min(3 * longest, _SUBSET_BITS) or room < 2 * lengths[0]:
            return []
        end = bisect_right(lengths, room - lengths[0])
        spread = [longest, *reversed(lengths[: end : 1 + end // _SUBSET_OF])]
        items = [each for each in dict.fromkeys(spread) for _ in range(min(self.stock.counts[each], room // each, 3))]
        subset = _best_subset(items, room)
        return subset if len(subset) <= self.slots else []


def _best_subset(items: list[int], room: int) -> list[int]:
    """Find the subset that best fills the room. Bit s of `sums[i]` says whether some of the first i items sum to s."""
    sums, mask = [1], (2 << room) - 1
    for item in items:
        sums.append((sums[-1] | sums[-1] << item) & mask)
        if sums[-1] >> room:
            break
    total, subset = sums[-1].bit_length() - 1, []
    for index in reversed(range(len(sums) - 1)):
        if not sums[index] >> total & 1:
            subset.append(items[index])
            total -= items[index]
    return subset


def _fill(stock: Stock, limits: PackLimits, start: Callable[[_Pack], None], repeats: int = 2**62) -> list[Pattern]:
    patterns = []
    while stock.lengths:
        start(pack := _Pack(stock, limits))
        pack.close()
        patterns.append(stock.repeat(pack.lengths, repeats))
    return patterns


def _shortest(pack: _Pack) -> None:
    pack.add(pack.stock.lengths[0])


def _even(pack: _Pack) -> None:
    pack.add(pack.stock.lengths[-1])
    while pack.is_open() and pack.slots > 2:
        pack.add(pack.stock.longest(pack.room // pack.slots) or pack.stock.lengths[0])


def shortest_first(counts: Histogram, limits: PackLimits) -> list[Pattern]:
    """Start each pack with the shortest samples. This wins where only they are short enough to go three to a pack."""
    return _fill(Stock(counts), limits, _shortest)


def evenly(counts: Histogram, limits: PackLimits) -> list[Pattern]:
    """Share each pack's room evenly among its places. This wins where the cap on samples binds."""
    return _fill(Stock(counts), limits, _even)


def mixed(counts: Histogram, limits: PackLimits, rng: np.random.Generator, margin: float, lead: bool) -> list[Pattern]:
    """Add random samples until `margin` mean lengths of room are left. With `lead`, the longest goes in first."""
    stock = Stock(counts)
    draws = _draws(stock, rng)
    tokens = sum(length * count for length, count in counts.items())
    to_close = margin * tokens / sum(counts.values())

    def start(pack: _Pack) -> None:
        pack.add(stock.lengths[-1] if lead else next(draws))
        while pack.is_open() and pack.slots > 2 and pack.room - (length := next(draws)) >= to_close:
            pack.add(length)

    return _fill(stock, limits, start, repeats=1 + tokens // limits.tokens // _MIXED_PATTERNS)


def _draws(stock: Stock, rng: np.random.Generator) -> Iterator[int]:
    """Yield random lengths from the stock, each in proportion to its number of samples."""
    while True:
        lengths, counts = (np.fromiter(each, np.int64) for each in (stock.counts.keys(), stock.counts.values()))
        drawn = rng.choice(lengths, min(_DRAWS, 1 + counts.sum() // 4), p=counts / counts.sum())
        yield from (length for length in drawn.tolist() if length in stock.counts)
