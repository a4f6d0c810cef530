"""How much of each prompt a prefix cache with no limit would hold."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise


def shared_lengths(keys: Sequence[str] | Sequence[bytes]) -> "array[int]":
    """For each key, the length of the longest start that it shares with an earlier key.

    That key is its neighbour in sorted order, once all later keys are taken out. A trie would need far more memory.
    """
    none = len(keys)
    before, after, lengths = (array("I", [value]) * (none + 1) for value in (none, none, 0))
    for one, other in pairwise(sorted(range(none), key=keys.__getitem__)):
        after[one], before[other] = other, one
    for place in reversed(range(none)):
        one, other = before[place], after[place]
        lengths[place] = max((_common(keys[place], keys[each]) for each in (one, other) if each != none), default=0)
        after[one], before[other] = other, one
    return lengths[:none]


def estimated_tokens(text: str) -> float:
    """In proportion to the text's tokens: its words, and its characters in scripts that have no spaces."""
    return len(text.split()) + (len(text.encode(errors="replace")) - len(text)) / 2


def _common(one: str | bytes, other: str | bytes) -> int:
    return bisect_left(range(min(len(one), len(other))), True, key=lambda end: one[: end + 1] != other[: end + 1])
