"""Decides which samples share a pack."""

from bisect import bisect_left, insort
from collections.abc import Mapping


def best_fit(lengths: Mapping[int, int], capacity: int) -> list[list[int]]:
    """Group the keys of `lengths` into packs: longest first, each into the fullest pack that has room for it."""
    packs: list[list[int]] = []
    rooms: list[tuple[int, int]] = []  # Free tokens and index of each pack that is not full, sorted.
    for sample in sorted(lengths, key=lambda sample: -lengths[sample]):
        position = bisect_left(rooms, (lengths[sample], 0))
        if position < len(rooms):
            room, index = rooms.pop(position)
        else:
            room, index = capacity, len(packs)
            packs.append([])
        packs[index].append(sample)
        if room > lengths[sample]:
            insort(rooms, (room - lengths[sample], index))
    return packs
