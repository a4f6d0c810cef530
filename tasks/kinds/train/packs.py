"""Tokenized text as a data set, whose rows are packs or single samples."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from benchloom.tasks.kinds.train.attention import pack_arguments, takes_one_row
from benchloom.tasks.kinds.train.tokens import TokenFiles
from benchloom.tasks.models.batch import IGNORE, Array, Batch, Shape, TokenRow, count_targets, pad
from benchloom.tasks.models.blueprint import Blueprint


class Samples:
    costs: Array | None = None

    def __init__(self, tokens: TokenFiles, blueprint: Blueprint) -> None:
        self.tokens, self._blueprint = tokens, blueprint
        self.rows = self.samples = len(tokens.lengths)
        self.largest = blueprint.largest(int(tokens.lengths.max()))

    def batch(self, rows: Array) -> Batch:
        return self._blueprint.collate([self.tokens.samples(row, row + 1) for row in rows.tolist()])

    def held_out(self) -> list[Batch]:
        return [self._blueprint.collate([sample]) for sample in self.tokens.held_out]

    def worst(self, size: int) -> Batch:
        """No batch of this size needs more memory. One row is padded, since a mask takes some too."""
        lengths = [sum(self.largest)] * (size - 1) + [max(2, sum(self.largest) - (size > 1))]
        texts = [_all_targets([length]) for length in lengths]
        for text in texts:
            text.labels[: -self.largest[-1]] = IGNORE  # This is the source, if the model has one.
        return self._blueprint.collate(texts)


class PackedSamples:
    attention: str  # That of the model, once it is built.

    def __init__(self, tokens: TokenFiles) -> None:
        self.tokens = tokens
        self.rows, self.samples = len(tokens.pack_starts) - 1, len(tokens.lengths)
        self.largest: Shape = (int(tokens.lengths.max()),)
        self.costs: Array | None = np.add.reduceat(tokens.lengths.astype(np.int64) ** 2, tokens.pack_starts[:-1])

    def batch(self, rows: Array) -> Batch:
        starts = self.tokens.pack_starts
        return pack_batch([self.tokens.samples(starts[row], starts[row + 1]) for row in rows], self.attention)

    def held_out(self) -> list[Batch]:
        """The held-out samples in packs. Only one of a single sample can be fuller than any that is trained on."""
        packs, room, fullest = list[list[TokenRow]](), 0, self._fullest()
        for sample in self.tokens.held_out:
            if len(sample.input_ids) > room:
                packs.append([])
                room = fullest
            packs[-1].append(sample)
            room -= len(sample.input_ids)
        return [pack_batch([_joined(pack)], self.attention) for pack in packs]

    def worst(self, size: int) -> Batch:
        """No batch of this size needs more memory: the fullest pack, of the longest samples, but at least two."""
        tokens = self._fullest()
        longest = max(2, min(self.largest[0], tokens - 1))
        lengths = [min(longest, tokens - start) for start in range(0, tokens, longest)]
        return pack_batch([_all_targets(lengths)] * size, self.attention)

    def whole(self) -> Batch:
        """The counts of a batch of every pack, with no inputs."""
        lengths, counts = (each.tolist() for each in np.unique(self.tokens.lengths, return_counts=True))
        tokens = int(self.tokens.lengths.sum())
        shapes: dict[Shape, int] = {(length,): count for length, count in zip(lengths, counts, strict=True)}
        return Batch({}, shapes, tokens, tokens, self.tokens.targets)

    def _fullest(self) -> int:
        return int(np.add.reduceat(self.tokens.lengths, self.tokens.pack_starts[:-1]).max())


def _joined(rows: Sequence[TokenRow]) -> TokenRow:
    input_ids, labels, lengths = zip(*rows, strict=True)
    return TokenRow(np.concatenate(input_ids), np.concatenate(labels), [n for own in lengths for n in own])


def _all_targets(lengths: list[int]) -> TokenRow:
    tokens = np.ones(sum(lengths), int)
    return TokenRow(tokens, tokens.copy(), lengths)


def pack_batch(packs: Sequence[TokenRow], attention: str) -> Batch:
    """Make a batch of packs.

    It has no attention mask, because with one, positions that restart would no longer keep the samples apart.
    """
    lengths = [length for pack in packs for length in pack.lengths]
    if takes_one_row(attention) and len(packs) > 1:
        packs = [_joined(packs)]
    # Each slot of padding is a sample of its own, which nothing attends to.
    positions = pad([np.concatenate([np.arange(length) for length in pack.lengths]) for pack in packs], 0)
    inputs = {
        "input_ids": pad([pack.input_ids for pack in packs], 0),
        "labels": pad([pack.labels for pack in packs], IGNORE),
        "position_ids": positions,
    }
    inputs["labels"].numpy()[positions.numpy() == 0] = IGNORE  # The end of one sample does not predict the next.
    return Batch(
        inputs | pack_arguments(attention, lengths),
        Counter((length,) for length in lengths),
        tokens=sum(lengths),
        padded_tokens=positions.numel(),
        target_tokens=count_targets(inputs["labels"]),
    )
