"""The two classic planners, which the peers use."""

from bisect import bisect_left, insort

import numpy as np

from benchloom.tasks.packing.planning.patterns import Histogram, Lengths, PackLimits, Pattern


def greedy(lengths: Lengths, limits: PackLimits) -> Lengths:
    """Fill packs in arrival order, starting a new one when a sample does not fit. Return each pack's sample count."""
    tokens_before = np.append(0, np.cumsum(lengths))
    sizes, first = [], 0
    while first < len(lengths):
        fitting = int(tokens_before.searchsorted(tokens_before[first] + limits.tokens, "right")) - 1 - first
        sizes.append(min(fitting, limits.samples))
        first += sizes[-1]
    return np.array(sizes, np.int64)


def best_fit(counts: Histogram, limits: PackLimits) -> list[Pattern]:
    """Put each sample, longest first, into the fullest pack that has room for it. Equal packs are filled together."""
    closed: list[Pattern] = []
    rooms = [(limits.tokens, Pattern([], sum(counts.values())))]  # Sorted by room. The last are the unused packs.
    for length, left in reversed(counts.items()):
        while left:
            room, (held, packs) = rooms.pop(bisect_left(rooms, length, key=_room))
            each = min(room // length, limits.samples - len(held), left)
            used = min(packs, left // each)
            left -= used * each
            if used < packs:
                insort(rooms, (room, Pattern(held, packs - used)), key=_room)
            filled = Pattern(held + [length] * each, used)
            if len(filled.lengths) == limits.samples:
                closed.append(filled)
            else:
                insort(rooms, (room - length * each, filled), key=_room)
    return closed + [pattern for _, pattern in rooms if pattern.lengths]


def _room(entry: tuple[int, Pattern]) -> int:
    return entry[0]
